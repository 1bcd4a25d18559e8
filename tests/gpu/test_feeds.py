"""The GPU's feeds and captured steps against the CPU's."""

import numpy as np
import pytest

from tests.training.problems import gsan, predictions, problem, store_of, trained
from wavescale.executor import InProcess
from wavescale.models.config import MODELS
from wavescale.training import replica

pytestmark = pytest.mark.gpu
GPU = InProcess("cuda")


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    return store_of(problem(6001), tmp_path_factory.mktemp("larger") / "store", "float16")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(problem(), tmp_path_factory.mktemp("small") / "store")


def losses(run):
    return [record["loss"] for record in run.history]


@pytest.mark.parametrize("feed", ["resident", "host", "disk"])
@pytest.mark.parametrize(("alpha", "fanout", "chunk"), [(0, 0, 0), (0.5, 0, 0), (0.5, 3, 700)])
def test_every_feed_follows_the_cpu(larger, tmp_path, monkeypatch, feed, alpha, fanout, chunk):
    if chunk:
        monkeypatch.setattr(replica, "_LARGEST_GPU_CHUNK", chunk)
    keys = {"batch_size": 512, "epochs": 5, "lr": 0.005, "fanout": fanout}
    run = trained(larger, tmp_path / "gpu", gsan(alpha), GPU, feed=feed, **keys)
    plain = trained(larger, tmp_path / "cpu", gsan(alpha), **keys)
    np.testing.assert_allclose(losses(run), losses(plain), rtol=0.02)
    assert run.metrics["valid"] == pytest.approx(max(r["valid"] for r in run.history), abs=0.005)
    on_gpu, on_cpu = (predictions(run, larger, each)["probability_ant"] for each in (GPU, None))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-4)


def test_streamed_batches_are_the_resident_ones(larger, tmp_path):
    keys = {"model": gsan(dropout=0.3), "executor": GPU, "batch_size": 128, "epochs": 3}
    resident, *streamed = (
        trained(larger, tmp_path / feed, feed=feed, **keys) for feed in ("resident", "host", "disk")
    )
    for run in streamed:
        np.testing.assert_allclose(losses(run), losses(resident), rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_and_is_extended(store, tmp_path, name):
    trained(store, tmp_path, MODELS[name], GPU, epochs=8, lr=0.005)
    run = trained(store, tmp_path, MODELS[name], GPU, epochs=16, lr=0.005)
    assert losses(run)[-1] < losses(run)[0]
    assert len(predictions(run, store, GPU, embeddings=True)) == store.num_nodes
