import numpy as np
import pyarrow as pa
import pytest
import torch

from tests.partitioning.graphs import OtherHosts
from tests.training.problems import CLASSES, gsan, predictions, store_of, trained
from tests.training.test_views import dense_gsan
from wavescale.common.errors import UserError
from wavescale.common.memory import Budget
from wavescale.inference import halo, outputs
from wavescale.models.config import MODELS
from wavescale.partitioning import StoreConfig, missing_rows


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return trained(store, tmp_path_factory.mktemp("run"), gsan(0.5, 0.2), epochs=8)


def chances(table):
    table = table.sort_by("id")
    return np.stack([table[f"probability_{name}"] for name in CLASSES.names], 1)


def test_every_node_comes_back_under_its_own_id_and_label(source, store, run, monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_NODES_A_TASK", 70)
    table = predictions(run, store, OtherHosts())
    weights = {name: tensor.double() for name, tensor in run.model.weights.items()}
    expected = dense_gsan(source, weights, 0.5).softmax(1).numpy()
    assert table["id"].num_chunks == 5
    assert sorted(table["id"].to_pylist()) == source.names
    np.testing.assert_allclose(chances(table), expected, atol=1e-5)
    names = np.array(CLASSES.names)[expected.argmax(1)]
    assert table.sort_by("id")["prediction"].to_pylist() == names.tolist()


def test_projections_that_do_not_fit_in_memory_are_made_in_parts(store, run, monkeypatch):
    whole = predictions(run, store, embeddings=True)
    monkeypatch.setattr(outputs, "_FEWEST_RESULT_BYTES", 3000)
    monkeypatch.setitem(halo.ENTRIES_AT_ONCE, "cpu", 50)
    monkeypatch.setattr(Budget, "free", lambda *_: 0)
    with pytest.raises(UserError, match=r"work of predicting .* Use memory="):
        predictions(run, store, config=StoreConfig(memory="1MB"))
    monkeypatch.setattr(Budget, "require", lambda *_: None)
    parts = predictions(run, store, embeddings=True)
    assert parts["id"] == whole["id"]
    np.testing.assert_allclose(chances(parts), chances(whole), atol=1e-6)
    np.testing.assert_allclose(*(t["embedding"].to_pylist() for t in (parts, whole)), atol=1e-6)


def test_given_nodes_keep_their_order_and_top_k_ranks_them(store, run):
    ids = ["0290", "0007", "0150", "0007"]
    table = predictions(run, store, nodes=store.find(ids), top_k=2)
    expected = np.sort(chances(predictions(run, store))[list(map(int, ids))])
    assert table["id"].to_pylist() == ids
    assert table["top1"] == table["prediction"]
    assert table.column_names[2:] == ["top1", "top1_probability", "top2", "top2_probability"]
    np.testing.assert_allclose(table["top2_probability"], expected[:, 1], atol=1e-6)


@pytest.mark.parametrize("model", [gsan(), gsan(layers=2)], ids=["stored", "whole graph"])
def test_embeddings_and_attention_belong_to_their_rows(store, tmp_path, model):
    run = trained(store, tmp_path, model)
    table = predictions(run, store, embeddings=True, attention=True).sort_by("id")
    embedded, weights = torch.tensor(table["embedding"].to_pylist()), run.model.weights
    scores = embedded @ weights["output.weight"].T + weights["output.bias"]
    np.testing.assert_allclose(chances(table), scores.softmax(1), atol=1e-5)
    shares = [table[name] for name in table.column_names if name.startswith("attention_")]
    assert len(shares) == 6
    np.testing.assert_allclose(np.sum(shares, 0), 1, atol=1e-5)


def test_nodes_that_the_store_lacks_are_computed_on_the_way(
    source, store, run, tmp_path, monkeypatch
):
    bare = store_of(source, tmp_path / "bare", keep="labelled", halo=0)
    with pytest.raises(UserError, match="lacks rows"):
        predictions(run, bare)
    monkeypatch.setattr(missing_rows, "SLICE_BYTES", 250 * 9 * 6 * 4)
    table = predictions(run, bare, source=source, config=StoreConfig(scratch=str(tmp_path)))
    assert table["id"].num_chunks > 1
    np.testing.assert_allclose(chances(table), chances(predictions(run, store)), atol=1e-5)


def test_a_snapshot_without_labels_is_predicted_if_it_is_encoded_alike(
    source, store, run, tmp_path
):
    shuffle = np.random.default_rng(0).permutation(len(source.x))
    place = np.argsort(shuffle)
    names = pa.array(source.names).take(shuffle).to_pylist()
    snapshot = source.but(
        src=place[source.src], dst=place[source.dst], x=source.x[shuffle], names=names, classes=None
    )
    table = predictions(run, store_of(snapshot, tmp_path / "new", like=run.encoding))
    np.testing.assert_allclose(chances(table), chances(predictions(run, store)), atol=1e-5)
    with pytest.raises(UserError, match="not encoded as"):
        predictions(run, store_of(snapshot.but(normalize="standard"), tmp_path / "other"))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_and_predicts_what_it_scored(source, store, tmp_path, name):
    run = trained(store, tmp_path, MODELS[name], epochs=3, lr=0.005)
    found = predictions(run, store).sort_by("id")["prediction"].to_numpy()
    correct = found == np.array(CLASSES.names)[source.classes]
    assert run.metrics["test"] == pytest.approx(correct[source.split == 3].mean())
    if not run.model.build().attended:
        with pytest.raises(UserError, match="no attention"):
            predictions(run, store, attention=True)
