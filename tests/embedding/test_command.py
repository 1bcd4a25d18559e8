"""What `embed` reads, writes and refuses."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import csv, parquet
from torch_geometric.data import Data, HeteroData

import wavescale
from tests.datasets.graphs import write_named
from tests.embedding.graphs import communities, embed, vectors
from tests.typed.shop import save, shop, with_column
from wavescale.common.folders import Folder
from wavescale.executor import InProcess
from wavescale.jobs.cli import main


def test_labels_and_splits_make_no_difference(tmp_path):
    edges, nodes = communities(features=3)
    bare = nodes.drop_columns(["label", "split"])
    masked = with_column(bare, "train_mask", np.arange(len(bare)) % 2 == 0)
    expected = embed(tmp_path, (edges, bare))
    assert embed(tmp_path, (edges, nodes)).equals(expected)
    assert embed(tmp_path, (edges, masked)).equals(expected)
    renamed = edges, nodes.rename_columns({"label": "topic"})
    assert embed(tmp_path, renamed, "data.label_column=topic").equals(expected)
    with pytest.raises(wavescale.UserError, match="topc"):
        embed(tmp_path, renamed, "data.label_column=topc")


def test_a_typed_graphs_labels_make_no_difference(tmp_path):
    edges, nodes = shop(60)
    bare = nodes | {"user": nodes["user"].drop_columns(["label", "split"])}
    keys = save(tmp_path / "in", (edges, nodes))
    assert embed(tmp_path, **keys).equals(embed(tmp_path, (edges, bare)))


def test_pyg_objects_equal_tables(tmp_path):
    edges, nodes = communities(features=3, weighted=True)
    src, dst, weight = (torch.tensor(column.to_numpy()) for column in edges.columns)
    x, y = torch.tensor(nodes["x"].to_pylist()), torch.full((len(nodes),), torch.nan)
    data = Data(x=x, y=y, edge_index=torch.stack([src, dst]), edge_weight=weight)
    expected = vectors(embed(tmp_path, (edges, nodes)))
    np.testing.assert_allclose(vectors(embed(tmp_path, data)), expected, atol=1e-4)
    typed = HeteroData()
    typed["page"].x, typed["page"].y = x, y
    typed["page", "cites", "page"].update({"edge_index": data.edge_index, "edge_weight": weight})
    table = embed(tmp_path, typed)
    assert set(table["type"].to_pylist()) == {"page"}
    np.testing.assert_allclose(vectors(table), expected, atol=1e-4)


def test_relations_in_one_table_are_overlaid(tmp_path):
    edges, _ = communities(60)
    mixed = with_column(edges, "relation", np.array(["a", "b", "c"])[np.arange(len(edges)) % 3])
    assert embed(tmp_path, (mixed, None)).equals(embed(tmp_path, (edges, None)))


def test_ids_of_different_types_become_text(tmp_path):
    pairs = pa.table({"src": ["ann", "bo", "bo"], "dst": pa.array([7, 7, 2**63 + 1], pa.uint64())})
    table = embed(tmp_path, ({("user", "buys", "item"): pairs}, None))
    assert table["id"].to_pylist() == ["7", str(2**63 + 1), "ann", "bo"]
    assert table["type"].to_pylist() == ["item", "item", "user", "user"]


def test_command_line_writes_csv_and_keeps_other_contents(tmp_path, capsys):
    (tmp_path / "edges.csv").write_text("src,dst\na,b\nb,c\nc,d\n")
    out, scratch = tmp_path / "out.csv", tmp_path / "scratch"
    words = ["embed", "data=tables", f"data.path={tmp_path}", f"out={out}", f"scratch={scratch}"]
    assert main([*words, "dimensions=2"]) == main([*words, "dimensions=2"]) == 0
    assert main([*words, "dimensions=3"]) == 2 and "overwrite=true" in capsys.readouterr().err
    assert csv.read_csv(out).column_names == ["id", "embedding_0", "embedding_1"]
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("word", "remedy"),
    [
        ("dimensions=0", "from 2 to"),
        ("detail=nan", "from 0 to"),
        ("seed=-1", "from 0 to"),
        ("out=vectors.npy", r"\.parquet"),
        ("memory=10MB", "Use memory="),
        ("data.task=link", "remove the edges"),
    ],
)
def test_bad_settings_name_a_remedy(tmp_path, word, remedy):
    out = [f"out={tmp_path / 'out.parquet'}"] * (not word.startswith("out="))
    with pytest.raises(wavescale.UserError, match=remedy):
        wavescale.embed(word, *out, data=communities(30))
    assert not list(tmp_path.iterdir())


def test_a_graph_needs_edges_or_features(tmp_path):
    no_edges = torch.empty(2, 0, dtype=torch.int64)
    with pytest.raises(wavescale.UserError, match="neither edges nor features"):
        embed(tmp_path, Data(edge_index=no_edges, num_nodes=3))
    assert vectors(embed(tmp_path, Data(edge_index=no_edges, x=torch.eye(3)))).any(1).all()


def test_the_file_is_a_node_table_for_train(tmp_path):
    edges, nodes = communities()
    embed(tmp_path, (edges, nodes), name="nodes.parquet")
    parquet.write_table(edges, tmp_path / "edges.parquet")
    parquet.write_table(nodes, labels := tmp_path / "labels.parquet")
    words = "data=tables", f"data.path={tmp_path}", f"data.labels={labels}", "recipe.select=false"
    assert wavescale.train(*words, "train.epochs=20", run=tmp_path / "run")["test"] > 0.85


def test_other_hosts_share_a_folder_beside_the_file(tmp_path, monkeypatch, object_store):
    expected = embed(tmp_path, graph := communities(40, features=2))
    monkeypatch.setattr(InProcess, "local", False)
    wavescale.embed(data=graph, out=object_store.format("embedded/v.parquet"), dimensions=8)
    folder = Folder(object_store.format("embedded"))
    assert parquet.read_table(pa.BufferReader(folder.read_bytes("v.parquet"))).equals(expected)
    assert [*folder.sizes()] == ["v.parquet"]


def test_typed_ogb_folder(tmp_path):
    write_named("ogbn-mag", tmp_path)
    table = embed(tmp_path, "ogbn-mag", f"data.root={tmp_path}")
    assert len(table["type"].unique()) == 4 and np.isfinite(vectors(table)).all()
