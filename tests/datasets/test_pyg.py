import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch_geometric import datasets
from torch_geometric.data import Data, HeteroData

from tests.datasets.graphs import MEMORY, read_whole
from wavescale.common.errors import UserError
from wavescale.datasets import TEST, TRAIN, VALID, from_memory, named_pyg, open_source
from wavescale.datasets.config import PYG_DATASETS, ColumnsConfig, NamedConfig
from wavescale.datasets.pyg import DataSource


def open_named(name, root):
    return open_source(NamedConfig(name, root=str(root)), root, MEMORY)


def wrap(settings=None, **attributes):
    graph = {"x": torch.eye(10), "edge_index": torch.tensor([[0, 1, 2], [1, 2, 9]])} | attributes
    return from_memory(Data(**graph), ColumnsConfig("memory", **(settings or {})), Path(), MEMORY)


@pytest.mark.parametrize(
    "name", ["cora", "citeseer", "pubmed", "texas", "actor", "minesweeper", "tolokers"]
)
def test_named_datasets_equal_pygs(name, real_graphs, tmp_path):
    known = PYG_DATASETS[name]
    folder = known.name or name
    shutil.copytree(real_graphs / "pyg" / folder / "raw", tmp_path / folder / "raw")
    graph = read_whole(open_named(name, tmp_path))
    assert [path.name for path in (tmp_path / folder).iterdir()] == ["raw"]
    arguments = [str(tmp_path), known.name] if known.name else [str(tmp_path / name)]
    data = getattr(datasets, known.loader)(*arguments)[0]
    np.testing.assert_array_equal(graph.edges, data.edge_index)
    np.testing.assert_array_equal(graph.features, data.x)
    np.testing.assert_array_equal(graph.labels.values, data.y)
    for code, mask in ((TRAIN, data.train_mask), (VALID, data.val_mask), (TEST, data.test_mask)):
        np.testing.assert_array_equal(code == graph.labels.splits.T, mask.view(len(mask), -1))
    assert graph.labels.task.metric == (known.metric or "accuracy")
    assert_same_fingerprints(name, tmp_path, data)


def assert_same_fingerprints(name, root, data):
    ours = open_named(name, root)
    theirs = DataSource(data, NamedConfig(name), metric=PYG_DATASETS[name].metric)
    assert ours.graph_fingerprint() == theirs.graph_fingerprint()
    assert ours.label_fingerprint() == theirs.label_fingerprint()


@pytest.mark.parametrize("name", ["amazon-photo", "coauthor-cs", "coauthor-physics", "dblp"])
def test_sparse_npz_files_are_read_as_pyg_reads_them(name, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    arrays = {"labels": random.integers(3, size=50)}
    for key, width in (("attr", 20), ("adj", 50)):  # With repeats, loops, zeros and negatives.
        arrays[f"{key}_data"] = random.integers(-1, 3, 400) * 0.5
        arrays[f"{key}_indices"] = random.integers(width, size=400, dtype=np.int32)
        arrays[f"{key}_indptr"] = np.r_[0, np.sort(random.integers(400, size=49)), 400]
        arrays[f"{key}_shape"] = np.array([50, width])

    def write(url, path):
        path.parent.mkdir(parents=True)
        np.savez(path, **arrays)

    monkeypatch.setattr(named_pyg, "fetch_file", write)
    open_named(name, tmp_path)
    known = PYG_DATASETS[name]
    loader = getattr(datasets, known.loader)
    monkeypatch.setattr(loader, "download", mock.Mock(side_effect=AssertionError))
    assert_same_fingerprints(name, tmp_path, loader(str(tmp_path), known.name)[0])


def test_wikipedia_files_are_found_where_pyg_keeps_them(real_graphs, tmp_path, monkeypatch):
    raw = tmp_path / "squirrel/geom_gcn/raw"
    raw.mkdir(parents=True)
    for file in (real_graphs / "pyg/texas/raw").iterdir():
        shutil.copyfile(file, raw / file.name.replace("texas", "squirrel"))
    refuse = mock.Mock(side_effect=AssertionError)
    monkeypatch.setattr(named_pyg, "fetch_file", refuse)
    monkeypatch.setattr(datasets.WikipediaNetwork, "download", refuse)
    data = datasets.WikipediaNetwork(str(tmp_path), "squirrel")[0]
    assert_same_fingerprints("squirrel", tmp_path, data)


def test_planetoids_pickles_run_no_code(real_graphs, tmp_path):
    raw = tmp_path / "Cora/raw"
    shutil.copytree(real_graphs / "pyg/Cora/raw", raw, copy_function=shutil.copyfile)
    (raw / "ind.cora.y").write_bytes(pickle.dumps(print))
    with pytest.raises(UserError, match=r"damaged .*asks for builtins\.print"):
        open_named("cora", tmp_path)


def test_raw_files_decide_and_not_the_processed_cache(real_graphs, tmp_path):
    raw = tmp_path / "texas/raw"
    shutil.copytree(real_graphs / "pyg/texas/raw", raw, copy_function=shutil.copyfile)
    before = open_named("texas", tmp_path)
    datasets.WebKB(str(tmp_path), "texas")
    with (raw / "out1_graph_edges.txt").open("a") as file:
        file.write("0\t1\n")
    after = open_named("texas", tmp_path)
    assert after.shape.edges == before.shape.edges + 1
    assert after.graph_fingerprint() != before.graph_fingerprint()
    assert after.label_fingerprint() == before.label_fingerprint()
    (raw / "texas_split_0.6_0.2_3.npz").write_bytes(b"PK\3\4")
    with pytest.raises(UserError, match="are damaged"):
        open_named("texas", tmp_path)


def test_a_data_object_keeps_its_weights_and_may_lack_features():
    graph = read_whole(wrap(x=None, num_nodes=12, edge_weight=torch.tensor([1, 2.5, 3])))
    assert (graph.weights.tolist(), graph.features.shape, graph.labels) == (
        [1, 2.5, 3],
        (12, 0),
        None,
    )
    sparse = torch.eye(10, dtype=torch.bfloat16).to_sparse()
    np.testing.assert_array_equal(read_whole(wrap(x=sparse)).features, np.eye(10))


TWO, NAN = torch.arange(10) % 2, float("nan")


@pytest.mark.parametrize(
    ("y", "settings", "task", "labelled"),
    [
        (torch.tensor([5, 7, 9, -1, 5] * 2), {}, ("multiclass", "accuracy", [5, 7, 9]), 8),
        (torch.tensor([1, NAN] * 4 + [2, 2]), {}, ("multiclass", "accuracy", [1, 2]), 6),
        (TWO.bool(), {"task": "binary"}, ("multiclass", "rocauc", [0, 1]), 10),
        (TWO, {"metric": "rocauc"}, ("multiclass", "rocauc", [0, 1]), 10),
        (torch.tensor([[0, NAN], [1, 1]] * 5), {}, ("multilabel", "rocauc", [0, 1]), 10),
        (torch.arange(10) / 2 - 1, {}, ("regression", "rmse", [0]), 10),
        (torch.arange(10) - 1, {"task": "regression"}, ("regression", "rmse", [0]), 10),
    ],
)
def test_the_task_follows_from_the_labels(y, settings, task, labelled):
    labels = wrap(settings, y=y).labels()
    assert (labels.task.kind, labels.task.metric, labels.task.names) == task
    assert len(labels.nodes) == labelled
    given = np.take(task[2], labels.values) if task[0] == "multiclass" else labels.values
    np.testing.assert_array_equal(given.ravel(), y[labels.nodes].ravel())


def test_a_missing_split_is_drawn_from_the_seed():
    first, again, other = (wrap({"seed": seed}, y=TWO) for seed in (0, 0, 1))
    assert np.bincount(first.labels().splits[0]).tolist() == [0, 6, 2, 2]
    assert first.label_fingerprint() == again.label_fingerprint() != other.label_fingerprint()
    assert first.graph_fingerprint() == other.graph_fingerprint()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"edge_index": torch.tensor([[0, 1], [1, 10]])}, "Edge 1 .* unknown node 10"),
        ({"edge_index": torch.zeros(3, 2, dtype=int)}, r"shape \[2, edges\]"),
        ({"x": torch.eye(10).log()}, "Row 0 of x, column 1, has the value -inf"),
        ({"edge_weight": torch.tensor([1, 0, 2.0])}, "Edge 1 .* weight 0.0.*positive"),
        ({"edge_weight": torch.ones(2)}, "edge_weight has the shape"),
        ({"y": torch.tensor([1])}, "y has the shape"),
        ({"y": 1 / TWO}, "infinite label"),
        (
            {"y": TWO, "train_mask": TWO == 1, "test_mask": TWO < 2},
            "node 1 is in both train and test",
        ),
        ({"y": TWO, "train_mask": torch.arange(10)}, "must be boolean"),
        ({"y": torch.arange(10) % 3, "settings": {"metric": "rocauc"}}, "must be accuracy"),
        ({"y": torch.arange(10), "settings": {"task": "binary"}}, "needs two classes"),
        ({"y": torch.arange(10), "settings": {"task": "multilabel"}}, "0, 1 or empty"),
        ({"y": torch.arange(2000), "x": torch.ones(2000)}, "data.task=regression"),
    ],
)
def test_mistakes_are_named(attributes, message):
    with pytest.raises(UserError, match=message):
        wrap(**attributes)


def test_other_objects_are_refused():
    with pytest.raises(UserError, match="A str is not a graph"):
        from_memory("edges", ColumnsConfig("memory"), Path(), MEMORY)
    with pytest.raises(UserError, match="no edge types"):
        from_memory(HeteroData(), ColumnsConfig("memory"), Path(), MEMORY)
