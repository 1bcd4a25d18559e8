import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.training.problems import (
    Processes,
    assert_same_training,
    gsan,
    problem,
    store_of,
    trained,
)
from wavescale.common import memory
from wavescale.common.errors import UserError
from wavescale.inference import scorers
from wavescale.models.config import MODELS
from wavescale.training.loading.sampler import Sampler, share


@given(st.integers(1, 5000), st.integers(1, 2000), st.integers(1, 9), st.booleans())
def test_an_epoch_takes_each_row_once_in_batches_that_ignore_the_workers(
    rows, batch_size, workers, regroup
):
    sampler = Sampler.plan(rows, batch_size, 3, regroup)
    grids = [sampler.deal(share(sampler.strata, rank, workers)) for rank in range(workers)]
    np.testing.assert_array_equal(np.hstack(grids), sampler.deal(slice(None)))
    batches = np.hstack(grids)[sampler.order(1)].reshape(sampler.steps, -1)
    np.testing.assert_array_equal(np.sort(batches[batches < rows]), np.arange(rows))
    assert batches.shape[1] < batch_size + sampler.microbatches_a_step
    # A worker's rows are neighbours in the store.
    assert all(np.ptp(grid) == grid.size - 1 for grid in grids if grid.size)


def test_batches_mix_a_sorted_store_evenly_and_change_every_epoch():
    sampler = Sampler.plan(40_960, 1024, 0, regroup=True)
    first, second = (sampler.deal(slice(None))[sampler.order(e)].reshape(40, -1) for e in (1, 2))
    for batch in first:
        assert np.bincount(batch // 10_240).tolist() == [256] * 4
        assert max(np.isin(batch, other).mean() for other in second) < 0.7


@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_streaming_gives_exactly_the_resident_model(tmp_path, monkeypatch, alpha):
    store = store_of(problem(1500), tmp_path / "store", "float16")
    model, keys = gsan(alpha, dropout=0.2), {"batch_size": 200, "epochs": 2}
    resident = trained(store, tmp_path / "resident", model, **keys)
    monkeypatch.setattr(memory, "_MOST_READ_BYTES", 5000)
    assert_same_training(trained(store, tmp_path / "disk", model, feed="disk", **keys), resident)


def test_neighbours_that_are_read_again_every_epoch_give_the_same_model(
    store, tmp_path, monkeypatch
):
    monkeypatch.setitem(scorers.ENTRIES_AT_ONCE, "cpu", 100)
    kept = trained(store, tmp_path / "kept", gsan(0.5))
    plan = scorers.HaloScorer.plan
    monkeypatch.setattr(scorers.HaloScorer, "plan", lambda *arguments: plan(*arguments) and None)
    assert_same_training(trained(store, tmp_path / "read", gsan(0.5)), kept)


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (gsan(), {}),
        (gsan(), {"feed": "disk", "average": 0.5}),
        (gsan(), {"batch_size": 2, "epochs": 1, "lr": 0.001}),
        (gsan(0.5), {}),
        (gsan(0.5), {"fanout": 3}),
        (gsan(0.5, layers=2), {}),
    ],
    ids=["rows", "streamed", "fewer rows than workers", "halo", "fanout", "whole graph"],
)
def test_one_two_and_three_workers_train_the_same_model(store, pool, tmp_path, model, keys):
    alone = trained(store, tmp_path / "1", model, **keys)
    for workers in (2, 3):
        run = trained(store, tmp_path / str(workers), model, Processes(pool, workers), **keys)
        assert_same_training(run, alone, 1e-4)


def test_a_worker_may_have_no_validation_rows(source, pool, tmp_path):
    split = np.where(source.split == 2, 3, source.split)
    split[[5, 200]] = 2
    store = store_of(source.but(split=split), tmp_path / "store")
    run = trained(store, tmp_path / "3", gsan(0.5), Processes(pool, 3))
    assert_same_training(run, trained(store, tmp_path / "1", gsan(0.5)), 1e-4)


def test_too_little_memory_is_refused_with_the_size_that_would_do(store, tmp_path):
    with pytest.raises(UserError, match=r"only 50.0MB may be used. Use memory=\d+MB"):
        trained(store, tmp_path, memory="50MB")


def test_a_store_of_labelled_rows_trains_only_what_it_holds_the_rows_for(source, store, tmp_path):
    bare = store_of(source, tmp_path / "bare", keep="labelled", halo=0)
    with pytest.raises(UserError, match="halo=1"):
        trained(bare, tmp_path / "refused", gsan(0.5))
    with pytest.raises(UserError, match="keep=all"):
        trained(bare, tmp_path / "refused", MODELS["gcn"])
    with_halo = store_of(source, tmp_path / "halo", keep="labelled", halo=1)
    run = trained(with_halo, tmp_path / "part", gsan(0.5))
    assert_same_training(run, trained(store, tmp_path / "whole", gsan(0.5)), 1e-5)
