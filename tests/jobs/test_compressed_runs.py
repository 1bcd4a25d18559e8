"""The commands on wide features: in the cache, in a named store, and on snapshots."""

import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data

import wavescale
from tests.jobs.tables import edges_within, graph, predict, thirds, train
from wavescale.common.errors import UserError
from wavescale.runs.run import open_run
from wavescale.store.copies import copies
from wavescale.store.files import from_matrix

NODES, COLUMNS = 600, 300
CLASSES = np.arange(NODES) % 3
EDGES = edges_within(CLASSES, 6, share=0.7)
_OWN = np.arange(COLUMNS) % 3 == CLASSES[:, None]
X = (np.random.default_rng(0).random(_OWN.shape) < 0.02 + 0.04 * _OWN).astype(np.float32)
SPLIT = np.where(np.arange(NODES) < 500, thirds(NODES), "")
DATA = graph(EDGES, x=from_matrix(X), label=CLASSES, split=SPLIT)
PLAIN = "recipe.select=false"


def scores(folder, *more):
    columns = predict(folder, *more)
    return np.stack([values for name, values in columns.items() if name.startswith("prob")], 1)


def own_store(folder):
    return wavescale.open_store(open_run(folder / "run").store)


def responses(store):
    return store.true_values(store.bank.channels, store.find(np.arange(500))).numpy()


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cached")
    assert train(folder, DATA, PLAIN)["test"] > 0.8
    return folder


def test_the_cache_holds_the_exact_responses_times_the_projection(cached, tmp_path):
    wavescale.precompute("bank.dtype=float32", data=DATA, store=tmp_path / "exact")
    exact, store = wavescale.open_store(tmp_path / "exact"), own_store(cached)
    assert (exact.compressed, exact.width("x")) == (False, COLUMNS)
    assert (store.compressed, store.width("phi")) == (True, 128)
    np.testing.assert_array_equal(open_run(cached / "run").projection, store.projection)
    expected = responses(exact) @ store.projection
    np.testing.assert_allclose(responses(store), expected, rtol=1e-3, atol=1e-5)
    assert wavescale.inspect(store.location)["compressed_from"] == COLUMNS


@pytest.mark.parametrize(
    ("words", "width"),
    [
        (["model=sign"], COLUMNS),
        (["data.components=0"], COLUMNS),
        (["model=sign", "data.components=20"], 20),
    ],
)
def test_only_the_default_model_compresses_unasked(tmp_path, words, width):
    keys = {"data": DATA, "run": tmp_path / "run", "cache": tmp_path / "cache"}
    wavescale.train(*words, PLAIN, "train.epochs=1", **keys)
    assert own_store(tmp_path).width("x") == width
    assert not copies(own_store(tmp_path))


def test_an_exact_store_trains_the_same_model(cached, tmp_path):
    train(tmp_path, DATA, PLAIN, f"store={tmp_path}/store")
    store = own_store(tmp_path)
    assert not store.compressed
    np.testing.assert_array_equal(scores(tmp_path), scores(cached))
    wavescale.report(run=tmp_path / "run")
    assert wavescale.inspect(store.location)["compressed_copies"] == [128]
    # The copy is only a cache, and goes with the responses that it was made from.
    shutil.rmtree(copies(store)[0].location)
    np.testing.assert_array_equal(scores(tmp_path, None, f"store={store.location}"), scores(cached))
    wavescale.precompute("overwrite=true", "bank.scales=2", data=DATA, store=store.location)
    assert not list((tmp_path / "store").glob("compressed-*"))


def test_a_store_of_some_rows_is_projected_and_covers_the_others(tmp_path):
    wavescale.precompute("keep=labelled", data=DATA, store=tmp_path / "store")
    assert train(tmp_path, None, f"store={tmp_path}/store", "data.components=24")["test"] > 0.8
    (copy,) = copies(store := own_store(tmp_path))
    expected = responses(store) @ copy.projection
    np.testing.assert_allclose(responses(copy), expected, rtol=1e-3, atol=1e-5)
    everyone = scores(tmp_path, DATA)
    assert len(everyone) == NODES
    np.testing.assert_allclose(everyone[:500], scores(tmp_path), atol=0.01)


@pytest.mark.parametrize("normalize", ["row", "standard"])
def test_a_snapshot_is_projected_as_the_run_was(tmp_path, normalize):
    train(tmp_path, DATA, PLAIN, f"data.normalize={normalize}", "data.components=16")
    before = scores(tmp_path)
    shutil.rmtree(tmp_path / "cache")
    # Further, isolated nodes would change a projection or moments that were fitted again.
    later = graph(EDGES, x=from_matrix(np.vstack([X, 1 - X[:200]])))
    np.testing.assert_allclose(scores(tmp_path, later)[:NODES], before, atol=0.01)
    with pytest.raises(UserError, match="has 299 values, but the others have 300"):
        predict(tmp_path, graph(EDGES, x=from_matrix(X[:, 1:].copy())))


def test_other_components_are_refused(cached, tmp_path):
    with pytest.raises(UserError, match=r"data\.components=128, not 0"):
        train(cached, DATA, PLAIN, "data.components=0")
    store = tmp_path / "store"
    assert wavescale.precompute("data.components=8", data=DATA, store=store)["features"] == 8
    with pytest.raises(UserError, match=r"data\.components=8, not unset"):
        wavescale.precompute(data=DATA, store=store)
    with pytest.raises(UserError, match=r"add data\.components=8"):
        train(tmp_path, None, f"store={store}", "data.components=0")
    with pytest.raises(UserError, match="not encoded as those of"):
        predict(cached, None, f"store={store}")


def test_a_run_that_an_earlier_release_left_exact_continues_so(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("wavescale.datasets.compression.policy.COMPONENTS", 10**6)
        train(tmp_path, DATA, PLAIN)
    for epochs in (13, 14):
        train(tmp_path, DATA, PLAIN, f"train.epochs={epochs}")
    assert not open_run(tmp_path / "run").compressed


def test_a_leaderboard_shares_one_copy(tmp_path):
    keys = {"data": DATA, "store": tmp_path / "store", "run": tmp_path / "board"}
    wavescale.leaderboard(PLAIN, "train.epochs=2", "seeds=2", **keys)
    assert wavescale.inspect(tmp_path / "store")["compressed_copies"] == [128]
    assert open_run(tmp_path / "board" / "seed-1").compressed


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", ["coo", "csr", "table"])
def test_100000_sparse_columns_stay_sparse(tmp_path, form):
    nodes, random = 3000, np.random.default_rng(0)
    classes = np.arange(nodes) % 3
    columns = np.hstack(
        [random.integers(30, size=(nodes, 3)) * 3 + classes[:, None], np.full((nodes, 1), 99_999)]
    )
    columns[1:, -1] = random.integers(100_000, size=nodes - 1)
    edges, starts = edges_within(classes, 4), np.arange(nodes + 1) * 4
    if form == "table":
        cells = pa.MapArray.from_arrays(starts, columns.ravel(), np.ones(columns.size))
        data = graph(edges, x=cells, label=classes)
    else:
        places = np.stack([np.arange(nodes).repeat(4), columns.ravel()])
        x = torch.sparse_coo_tensor(places, torch.ones(columns.size), (nodes, 100_000))
        ends = torch.from_numpy(np.stack([edges["src"], edges["dst"]]))
        data = Data(x.to_sparse_csr() if form == "csr" else x, ends, y=torch.from_numpy(classes))
    tracemalloc.start()
    described = wavescale.precompute("data.components=16", data=data, store=tmp_path / "store")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert described["compressed_from"] == 100_000
    assert peak < 4 * nodes * 100_000 / 20
    assert train(tmp_path, data, PLAIN)["test"] > 0.9
