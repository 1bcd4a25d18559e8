"""Sources read by fragments, and how often a table is parsed for that."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv
from torch_geometric.data import Data

import wavescale
from benchmarks.datafiles import generated
from tests.datasets.graphs import MEMORY, OGB_FIXTURES, open_tables, read_whole, write_named
from wavescale.common.errors import UserError
from wavescale.datasets import SOURCES, Fragment, fingerprints, from_memory, open_source
from wavescale.datasets.config import NamedConfig
from wavescale.datasets.fragments import read_rows
from wavescale.datasets.tables import parsed_copy, reading
from wavescale.datasets.tables.text import TextPart
from wavescale.store import open_store
from wavescale.store.manifest import listed_files

random = np.random.default_rng(0)
IDS = np.array([f"n{node}" for node in range(40)])
ENDS, X = random.integers(40, size=(2, 90)), random.standard_normal((40, 2), np.float32)
EDGES = pa.table({"src": IDS[ENDS[0]], "dst": IDS[ENDS[1]], "weight": np.arange(1, 91)})
NODES = pa.table(
    {
        "id": IDS,
        "label": ["a", "b"] * 20,
        "split": ["train", "train", "valid", "test"] * 10,
        "x": X[:, 0],
        "y": X[:, 1],
        "colour": ["red", "green", "blue", "blue"] * 10,
    }
)


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 4)
    monkeypatch.setattr(reading, "FRAGMENT_BATCHES", 2)


def write_tables(folder, suffix, edges=EDGES):
    """Each table as two files; those of Parquet have row groups of five."""
    for name, table in (("edges", edges), ("nodes", NODES)):
        (folder / name).mkdir()
        for index, part in enumerate((table[:23], table[23:])):
            if suffix == "parquet":
                pq.write_table(part, folder / name / f"{index}.parquet", row_group_size=5)
            else:
                csv.write_csv(part, folder / name / f"{index}.csv")
    return folder / "edges", folder / "nodes"


def backwards(fragments, total):
    """The batches of pickled copies of the fragments, read last one first."""
    assert [row for fragment in fragments for row in fragment.span] == [*range(total)]
    read = [[*pickle.loads(pickle.dumps(each)).read()] for each in reversed(fragments)]
    return [batch for batches in reversed(read) for batch in batches]


def read_backwards(source, counts, size=7):
    edges, features = source.edge_fragments(size), source.feature_fragments(size)
    assert (len(edges), len(features)) == counts
    ends = np.hstack([np.stack(batch[:2]) for batch in backwards(edges, source.shape.edges)])
    return ends, np.vstack(backwards(features, source.shape.nodes))


@pytest.mark.parametrize(
    ("kind", "counts"), [("parquet", (9, 4)), ("csv", (2, 2)), ("arrow", (1, 1)), ("pyg", (13, 6))]
)
def test_the_fragments_of_tables_and_arrays_give_the_graph(kind, counts, tmp_path):
    if kind in ("parquet", "csv"):
        source = open_tables(*write_tables(tmp_path, kind), normalize="none")
    else:
        data = Data(torch.from_numpy(X), torch.from_numpy(ENDS))
        graph = data if kind == "pyg" else (EDGES, NODES)
        config = type(SOURCES["memory"])("memory", normalize="none")
        source = from_memory(graph, config, tmp_path, MEMORY)
    ends, features = read_backwards(source, counts)
    np.testing.assert_array_equal(ends, ENDS)
    np.testing.assert_array_equal(features[:, :2], X)


@pytest.mark.parametrize("name", [*OGB_FIXTURES, "synthetic"])
def test_the_fragments_of_folders_and_the_generator_give_the_graph(name, tmp_path):
    if name == "synthetic":
        source = generated("arxiv", 0.002)
        counts = -(-source.shape.edges // 100), -(-source.shape.nodes // 100)
    else:
        write_named(name, tmp_path)
        source = open_source(NamedConfig(name, root=str(tmp_path)), tmp_path, MEMORY)
        counts = 1, 1
    ends, features = read_backwards(source, counts, size=100)
    whole = read_whole(source, chunk=10**6)
    np.testing.assert_array_equal(ends, whole.edges)
    np.testing.assert_array_equal(features, whole.features)


def test_a_mistake_in_a_late_row_group_is_named_by_its_row_in_the_file(tmp_path):
    wrong = EDGES.set_column(2, "weight", pa.array([1] * 80 + [-1] * 10))
    with pytest.raises(UserError, match=r"Row 58 of .*1\.parquet has the weight -1"):
        read_whole(open_tables(*write_tables(tmp_path, "parquet", wrong)), chunk=7)


@given(st.sets(st.integers(1, 29)), st.sets(st.integers(0, 30)), st.integers(1, 9))
def test_spans_are_read_from_only_the_fragments_that_have_them(cuts, ends, batch):
    bounds, ends, opened = [0, *sorted(cuts), 30], sorted(ends), []
    parts, spans = [*map(range, bounds, bounds[1:])], [*map(range, ends[::2], ends[1::2])]

    def fragment(span):
        def read():
            opened.append(span)
            return (np.array(span[at : at + batch]) for at in range(0, len(span), batch))

        return Fragment(span, read)

    found = [rows.tolist() for rows in read_rows([*map(fragment, parts)], spans)]
    assert found == [[*span] for span in spans]
    assert opened == [part for part in parts if any({*part} & {*span} for span in spans)]


@pytest.mark.parametrize("rows", [2, 4])
def test_a_fragment_of_another_length_than_announced_is_refused(rows):
    with pytest.raises(UserError, match="changed while they were read"):
        next(read_rows([Fragment(range(3), lambda: [np.zeros(rows)])], [range(3)]))


@pytest.fixture
def parses(monkeypatch):
    """How often each file of the node table has been parsed."""
    counts, parse = Counter(), TextPart._parse

    def counted(part, inside):
        if Path(part.name).parent.name == "nodes":
            counts[Path(part.name).name] += 1
        return parse(part, inside)

    monkeypatch.setattr(TextPart, "_parse", counted)
    return counts


def test_precompute_parses_the_node_table_once_if_there_is_room(parses, tmp_path, monkeypatch):
    edges, nodes = write_tables(tmp_path, "csv")

    def checksums(name):
        words = "data=tables", f"data.edges={edges}", f"data.nodes={nodes}"
        wavescale.precompute(*words, store=tmp_path / name)
        return [file["xxh3_128"] for file in listed_files(open_store(tmp_path / name).manifest)]

    kept = checksums("kept")
    assert parses == {"0.csv": 1, "1.csv": 1}
    monkeypatch.setattr(parsed_copy, "DISK_SHARE", 1e-15)
    assert checksums("parsed again") == kept
    assert parses["1.csv"] > 3


def test_a_remembered_table_is_cut_into_fragments_without_parsing(parses, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(fingerprints, "SETTLED_SECONDS", -1)
    tables = write_tables(tmp_path, "csv")
    open_tables(*tables).graph_fingerprint()
    parses.clear()
    spans = [fragment.span for fragment in open_tables(*tables).feature_fragments(1)]
    assert spans == [range(23), range(23, 40)] and not parses
