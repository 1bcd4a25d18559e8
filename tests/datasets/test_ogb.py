import gzip
import os
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.datafiles import generated, write_ogb_csv, write_ogb_npz
from tests.datasets.graphs import (
    MEMORY,
    assert_same,
    read_whole,
    write_csv,
    write_named,
    write_papers,
    write_plain,
)
from wavescale.common.errors import UserError
from wavescale.datasets import TEST, TRAIN, VALID, fingerprints, open_source
from wavescale.datasets.config import OGB_DATASETS, NamedConfig, OgbFolderConfig
from wavescale.datasets.ogb import matrices
from wavescale.datasets.ogb.source import OGB_URL


@pytest.fixture(scope="module")
def ogb_reader():
    sys.modules.setdefault("outdated", None)  # Or importing ogb would look for a newer version.
    from ogb.io import read_graph_raw

    return read_graph_raw


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrices, "BLOCK_BYTES", 256)
    monkeypatch.setattr(matrices, "KERNEL_FROM_BYTES", 0)


def open_folder(folder, memory=MEMORY):
    return open_source(OgbFolderConfig("ogb", path=str(folder)), folder / "scratch", memory)


def read_named(name, root, memory=MEMORY, encoding=None):
    source = open_source(NamedConfig(name, root=str(root)), root / "scratch", memory, encoding)
    return read_whole(pickle.loads(pickle.dumps(source)), chunk=17)


def assert_split(labels, parts):
    for code, part in zip((TRAIN, VALID, TEST), parts, strict=True):
        np.testing.assert_array_equal(labels.nodes[labels.splits[0] == code], np.sort(part))


def mean_by(targets, values, count):
    return np.stack(
        [values[targets == t].sum(0) / max(1, (targets == t).sum()) for t in range(count)]
    )


def test_metadata_is_that_of_ogb(ogb_reader):
    master = pd.read_csv(
        Path(ogb_reader.__file__).parents[1] / "nodeproppred/master.csv", index_col=0
    )
    assert set(master) == set(OGB_DATASETS)
    for name, known in OGB_DATASETS.items():
        assert master[name]["url"].replace("http:", "https:") == f"{OGB_URL}/{known.archive}.zip"
        assert master[name]["split"] == known.split
        assert int(master[name]["num classes"]) == (known.classes or 2)


@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-products"])
def test_csv_datasets_equal_ogbs_reader(name, tmp_path, ogb_reader):
    folder, parts = write_named(name, tmp_path)
    (expected,) = ogb_reader.read_csv_graph_raw(folder / "raw")
    graph = read_named(name, tmp_path)
    np.testing.assert_array_equal(graph.edges, expected["edge_index"])
    np.testing.assert_array_equal(graph.features, expected["node_feat"])
    labels = pd.read_csv(folder / "raw/node-label.csv.gz", header=None)[0]
    np.testing.assert_array_equal(graph.labels.values, labels)
    assert_split(graph.labels, parts)
    task = graph.labels.task
    assert (task.outputs, task.evaluator) == (OGB_DATASETS[name].classes, name)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_papers_equals_ogbs_reader(save, order, tmp_path, ogb_reader):
    raw = tmp_path / "ogbn_papers100M/raw"
    parts = write_papers(raw.parent, save=save, order=order)
    (expected,) = ogb_reader.read_binary_graph_raw(raw)
    graph = read_named("ogbn-papers100M", tmp_path)
    np.testing.assert_array_equal(graph.edges, expected["edge_index"])
    np.testing.assert_array_equal(graph.features, expected["node_feat"])
    labels = np.load(raw / "node-label.npz")["node_label"][:, 0]
    np.testing.assert_array_equal(graph.labels.nodes, np.flatnonzero(~np.isnan(labels)))
    np.testing.assert_array_equal(graph.labels.values, labels[graph.labels.nodes])
    assert_split(graph.labels, parts)


@pytest.mark.parametrize("memory", [MEMORY, 25_000])
def test_proteins_average_their_edges(memory, tmp_path, ogb_reader):
    folder, parts = write_named("ogbn-proteins", tmp_path)
    (expected,) = ogb_reader.read_csv_graph_raw(folder / "raw", add_inverse_edge=True)
    graph = read_named("ogbn-proteins", tmp_path, memory)
    means = mean_by(expected["edge_index"][0], expected["edge_feat"], 60)
    np.testing.assert_allclose(graph.features, means, atol=1e-6)
    np.testing.assert_array_equal(graph.edges, expected["edge_index"][:, ::2])
    labels = pd.read_csv(folder / "raw/node-label.csv.gz", header=None)
    np.testing.assert_array_equal(graph.labels.values, labels)
    task = graph.labels.task
    assert (task.kind, task.outputs, task.metric) == ("multilabel", 112, "rocauc")
    assert_split(graph.labels, parts)


@pytest.mark.parametrize("memory", [MEMORY, 30_000])
def test_for_a_run_without_a_schema_mag_is_one_graph(memory, tmp_path, ogb_reader):
    folder, parts = write_named("ogbn-mag", tmp_path)
    (expected,) = ogb_reader.read_csv_heterograph_raw(folder / "raw")
    graph = read_named("ogbn-mag", tmp_path, memory, encoding={})
    start = {"paper": 0, "author": 60, "field_of_study": 100, "institution": 109}
    ends = {key[1]: pair for key, pair in expected["edge_index_dict"].items()}
    shifted = [
        pair + [[start[head]], [start[tail]]]  # noqa: RUF005
        for (head, _, tail), pair in expected["edge_index_dict"].items()
    ]
    np.testing.assert_array_equal(graph.edges, np.hstack(shifted))
    papers = expected["node_feat_dict"]["paper"]
    authors = mean_by(ends["writes"][0], papers[ends["writes"][1]], 40)
    fields = mean_by(ends["has_topic"][1], papers[ends["has_topic"][0]], 9)
    places = mean_by(ends["affiliated_with"][1], authors[ends["affiliated_with"][0]], 7)
    np.testing.assert_allclose(
        graph.features, np.vstack([papers, authors, fields, places]), atol=1e-6
    )
    labels = ogb_reader.read_node_label_hetero(folder / "raw")["paper"][:, 0]
    np.testing.assert_array_equal(graph.labels.values, labels)
    assert_split(graph.labels, parts)
    assert not any((tmp_path / "scratch").iterdir())


def test_the_real_arxiv_graph(real_graphs, monkeypatch):
    monkeypatch.undo()
    source = open_folder(real_graphs / "ogb/arxiv_structure")
    graph = read_whole(source, chunk=2**18)
    expected = pd.read_csv(source.folder / "raw/edge.csv.gz", header=None)
    np.testing.assert_array_equal(graph.edges, expected.to_numpy().T)
    assert graph.features.shape == (169_343, 0)
    assert np.bincount(graph.labels.splits[0]).tolist() == [0, 90_941, 29_799, 48_603]


@pytest.mark.parametrize("write", [write_ogb_csv, write_ogb_npz])
def test_a_large_folder_is_streamed(write, tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "BLOCK_BYTES", 2**14)
    original = generated("products", 0.004)
    write(original, tmp_path)
    assert_same(read_whole(open_folder(tmp_path), 2**14), read_whole(original, 2**14))
    source = open_folder(tmp_path, memory=2**20)
    for stream in (source.features(50), source.edges(2000)):
        tracemalloc.start()
        sum(1 for _ in stream)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 3e6  # The features, and the edges as int64, are 3.9 MB each.


def replace_row(path, row, text):
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    lines[row - 1 : row] = [text] if text else []
    path.write_bytes(gzip.compress("\n".join(lines).encode()))


@pytest.mark.parametrize(
    ("file", "row", "text", "message"),
    [
        ("raw/edge", 201, "3,60", r"Row 201 of .*edge.csv.gz refers to the unknown node 60"),
        ("raw/edge", 7, "-1,2", "Row 7 .* unknown node -1"),
        ("raw/edge", 7, "4294967297,2", "Row 7 .* unknown node 4294967297"),
        ("raw/edge", 250, "1,2,3", "row 250: Expected 2 columns"),
        ("raw/edge", 1, "src,dst", "no header.*row 1"),
        ("raw/edge", 9, "", "has 299 rows, but .* 300 edges"),
        ("raw/node-feat", 41, "1,2,inf,4,5", "Row 41 of .*node-feat.csv.gz, column 3"),
        ("raw/node-feat", 41, "1,2,3,1e39,5", "Row 41 .*column 4.*finite"),
        ("raw/node-feat", 41, "1,,3,4,5", "Row 41 .*column 2.*nan"),
        ("raw/node-feat", 60, "1,2,3,4,5\n1,2,3,4,5", "has 61 rows, but .* 60 nodes"),
        ("raw/num-node-list", 1, "30\n30", "lists 2 graphs"),
        ("raw/num-node-list", 1, "2147483648", "a graph must have 1 to 2,147,483,647"),
        ("split/time/test", 2, "60", "Row 2 of .*test.csv.gz .* unknown node 60"),
        (
            "split/time/test",
            1,
            "\n".join(map(str, range(60))),
            "overlap: node 1 is in both valid and test",
        ),
    ],
)
def test_bad_content_is_named(file, row, text, message, tmp_path):
    write_plain(tmp_path)
    replace_row(tmp_path / f"{file}.csv.gz", row, text)
    with pytest.raises(UserError, match=message):
        read_whole(open_folder(tmp_path))


@pytest.mark.parametrize("file", ["edge", "num-node-list", "node-feat", "node-label", "valid"])
def test_a_missing_file_is_named_at_once(file, tmp_path):
    write_named("ogbn-arxiv", tmp_path)
    next(tmp_path.rglob(f"{file}.csv.gz")).unlink()
    with pytest.raises(UserError, match=f"{file}.* is missing"):
        open_source(NamedConfig("ogbn-arxiv", root=str(tmp_path)), tmp_path, MEMORY)


@pytest.mark.parametrize(
    ("write", "file"), [(write_plain, "node-feat.csv.gz"), (write_papers, "data.npz")]
)
def test_damage_is_never_read_as_data(write, file, tmp_path):
    write(tmp_path)
    path, expected = tmp_path / "raw" / file, read_whole(open_folder(tmp_path))
    content, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for attempt, at in enumerate(random.integers(len(content), size=80)):
        flipped = content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        path.write_bytes(flipped if attempt % 4 else content[:at])
        try:
            assert_same(read_whole(open_folder(tmp_path)), expected)
        except UserError as error:
            assert file in str(error)
            refused += 1
    assert refused > 40


def test_a_folder_gives_all_its_splits(tmp_path):
    first = write_plain(tmp_path, "a")
    for name, part in zip(("train", "valid", "test"), first[::-1], strict=True):
        write_csv(tmp_path / "split/b" / f"{name}.csv", part)
    splits = open_folder(tmp_path).labels().splits
    np.testing.assert_array_equal(splits[1], TRAIN + TEST - splits[0])


def test_fingerprints_follow_content_and_not_time_stamps(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(fingerprints, "SETTLED_SECONDS", -1)

    def both():
        return open_folder(tmp_path).graph_fingerprint(), open_folder(tmp_path).label_fingerprint()

    write_plain(tmp_path)
    edges = tmp_path / "raw/edge.csv"
    edges.write_bytes(gzip.decompress(edges.with_suffix(".csv.gz").read_bytes()))
    edges.with_suffix(".csv.gz").unlink()
    graph, labels = both()
    os.utime(edges, (0, 0))
    assert both() == (graph, labels)
    replace_row(tmp_path / "raw/node-label.csv.gz", 1, "17")
    assert both()[0] == graph and both()[1] != labels
    edges.write_bytes(edges.read_bytes().replace(b"1", b"2", 1))
    os.utime(edges, (0, 0))
    assert both()[0] != graph


def test_an_untouched_large_file_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "REMEMBER_FROM_BYTES", 0)
    (tmp_path / "file").write_text("content")
    files, answers = [fingerprints.File.local(tmp_path / "file")], iter(range(9))

    def ask():
        return fingerprints.remembered(files, "question", lambda: next(answers))

    assert [ask(), ask()] == [0, 1], "a file that has only just changed may change again unseen"
    monkeypatch.setattr(fingerprints, "SETTLED_SECONDS", -1)
    assert [ask(), ask()] == [2, 2]


def test_a_named_dataset_of_another_release_is_refused(tmp_path):
    write_named("ogbn-mag", tmp_path)
    (folder,) = tmp_path.iterdir()
    (folder / "RELEASE_v1.txt").touch()
    with pytest.raises(UserError, match=r"release of ogbn-mag \(RELEASE_v1.txt\).* v2\."):
        read_named("ogbn-mag", tmp_path)
    as_it_is = open_folder(folder).shape
    (folder / "RELEASE_v2.txt").touch()
    assert len(read_named("ogbn-mag", tmp_path).features) == as_it_is.nodes
