"""The same two tables, saved in every way that people save them."""

import bz2
import contextlib
import gzip
import lzma
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.datasets.graphs import MEMORY, assert_same, open_tables, read_whole
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.datasets import SOURCES, from_memory, open_source
from wavescale.datasets.config import TablesConfig
from wavescale.datasets.tables import reading
from wavescale.datasets.tables.files import find_files

NODES = """id,label,split,age,city
007,cat,train,1.5,Paris
7,dog,valid,20,Zürich
a-1,cat,test,,Paris
#b,,,1250.25,Oslo
9,dog,train,-3,Oslo
"""
EDGES = "src,dst,weight\n007,7,0.5\n7,a-1,2\n#b,007,1.25\n"
PAIRS = "007,7\n7,a-1\n#b,007\n"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 2)


def read(folder, edges=EDGES, nodes=NODES, **settings):
    for name, content in (("edges.csv", edges), ("nodes.csv", nodes)):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_whole(open_tables(folder / "edges.csv", folder / "nodes.csv", settings=settings))


@pytest.fixture
def clean(tmp_path):
    return read(tmp_path)


def frames(folder):
    text = dict.fromkeys(("id", "src", "dst"), str)
    return [pd.read_csv(folder / f"{name}.csv", dtype=text) for name in ("edges", "nodes")]


def test_the_clean_files(clean):
    assert clean.ids == ["007", "7", "a-1", "#b", "9"]
    assert clean.edges.tolist() == [[0, 1, 3], [1, 2, 0]]
    assert clean.weights.tolist() == [0.5, 2, 1.25]
    ages = np.array([1.5, 20, np.nan, 1250.25, -3])
    standard = (np.nan_to_num(ages, nan=np.nanmedian(ages)) - np.nanmean(ages)) / np.nanstd(ages)
    np.testing.assert_allclose(clean.features[:, :2].T, [standard, np.isnan(ages)], atol=1e-6)
    np.testing.assert_array_equal(clean.features[:, 2:], np.eye(3)[[1, 2, 1, 0, 0]])
    labels = clean.labels
    assert (labels.task.names, labels.nodes.tolist()) == (["cat", "dog"], [0, 1, 2, 4])
    assert (labels.values.tolist(), labels.splits.tolist()) == ([0, 1, 0, 1], [[1, 2, 3, 1]])


def after_header(text, extra):
    return text.replace("\n", f"\n{extra}", 1)


HABITS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "byte-order mark": lambda text: f"\ufeff{text}",
    "windows": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "title": lambda text: f"The id of each src and dst,,\nExported: today\n\n{text}",
    "excel's hint": lambda text: f"sep=,\n{text}",
    "comments": lambda text: "# made, by hand\n" + after_header(text, "# note\n") + "%end\n",
    "commented header": lambda text: f"# {text}",
    "empty rows": lambda text: after_header(text, "\n  \n,,\n,,,,\n") + "\n\n",
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "padding": lambda text: text.replace(",", " , "),
    "last separator": lambda text: text.replace("\n", ",\n"),
    "pandas' index": lambda text: re.sub(r"(?m)^(?=.)", lambda at: f"{at.start() or ''},", text),
    "header case": lambda text: re.sub(".*", lambda line: line[0].upper(), text, count=1),
    "other words": lambda text: text.replace("valid", "Validation").replace("train", "TRAIN"),
    "val": lambda text: text.replace("valid", "val").replace("src,dst", "Source,Target"),
    "value case": lambda text: text.replace("Oslo", "OSLO", 1),
    "decomposed accents": lambda text: text.replace("ü", "u\u0308"),
    "R's missing value": lambda text: text.replace("test,,", "test,NA,"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_give_the_clean_result(habit, clean, tmp_path):
    assert_same(read(tmp_path, HABITS[habit](EDGES), HABITS[habit](NODES)), clean)


@pytest.mark.parametrize(
    "edges",
    [
        PAIRS,
        f"customer,friend\n{PAIRS}",
        f"Friends of 2024\n\ncustomer,friend\n{PAIRS}",
        "# Directed graph: from a to b\n# FromNodeId\tToNodeId\n" + PAIRS.replace(",", "\t"),
        "% sym unweighted\n" + PAIRS.replace(",", " ").replace("\n", " \n"),
        "dst,src\n7,007\na-1,7\n007,#b\n",
    ],
)
def test_edge_lists_need_no_header(edges, clean, tmp_path):
    assert_same(read(tmp_path, edges), clean._replace(weights=None))


def test_settings_settle_what_a_file_cannot(clean, tmp_path):
    headerless = EDGES.split("\n", 1)[1]
    assert_same(read(tmp_path, headerless, weight_column="3"), clean)
    assert read(tmp_path, headerless, weight_column="").weights is None
    for encoding in ("utf-16", "cp1252"):
        files = EDGES.encode(encoding), NODES.encode(encoding)
        assert_same(read(tmp_path, *files, encoding=encoding), clean)
    grouped = NODES.replace("1250.25", '"1,250.25"')
    assert_same(read(tmp_path, nodes=grouped, decimal="point"), clean)
    edges, nodes = map(HABITS["decimal commas"], (EDGES, NODES))
    assert_same(read(tmp_path, edges, nodes.replace("1250", "1.250"), decimal="comma"), clean)
    names = {"id_column": "Key", "label_column": "pet", "src_column": "a", "dst_column": "b"}
    renamed = EDGES.replace("src,dst", "a,b"), NODES.replace("id,label", "key,Pet")
    assert_same(read(tmp_path, *renamed, **names), clean)


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        (
            EDGES + "\n# x\n7,7,1\n07,7,1\n7,zz,1\n",
            NODES,
            r"(?s)unknown.*Row 8 .*'07'.*Row 9 .*'zz'",
        ),
        ("70,71\n" + PAIRS, NODES, r"(?s)unknown.*Row 1 .*'70'"),
        (EDGES, NODES + "7,cat,test,1,Oslo\n", r"Row 7 of .*nodes.csv repeats '7' from row 3"),
        (EDGES, NODES + ",cat,test,1,Oslo\n", "Row 7 .*needs an id"),
        (EDGES, NODES + "Total,,,1268.75,\n", "row of totals"),
        (EDGES, NODES + "x,cat,test,1,Oslo,Norway\n", "Row 7 .*has 6 cell.*5 columns"),
        (EDGES, NODES.replace("20", "inf"), "Row 3 .*'inf' in the column age.*finite"),
        (EDGES, NODES.replace("20", "1e308"), "Row 3 .*column age.*finite"),
        (EDGES, NODES.replace("20", "#DIV/0!"), "Row 3 .*column age.*not a plain number"),
        (EDGES, NODES.replace("20", '"2,000"'), r"Row 3 .*data\.decimal"),
        (EDGES, "id;label;x\n007;a;1,234\n7;b;2,345\na-1;a;3,456\n#b;a;4\n", r"data\.decimal"),
        (EDGES, NODES.replace("test", "holdout"), "Row 4 .*train, valid, test or empty"),
        (EDGES, NODES.replace("id,", "key,"), r"no column id.* key, label.*data\.id_column"),
        (EDGES, NODES.replace("age", "City"), "two columns named city"),
        (EDGES, NODES.replace("split", "split_1"), "without a gap"),
        (EDGES, NODES.encode("cp1252"), r"data\.encoding"),
        (EDGES, NODES.encode("utf-16"), r"data\.encoding"),
        (EDGES, "", "nodes.csv is empty"),
        (EDGES, "id,label\n", "has 0 nodes"),
        (EDGES.replace(",2\n", ",0\n"), NODES, "Row 3 of .*edges.csv has the weight 0"),
        (EDGES.replace(",2\n", ",-2\n"), NODES, "Row 3 .*positive"),
        (EDGES.replace(",2\n", ",\n"), NODES, "Row 3 .*no weight"),
        (EDGES.replace("src,dst", "a,b"), NODES, r"data\.src_column"),
        (EDGES.split("\n", 1)[1], NODES, r"no header.*data\.weight_column=3"),
        ("007\n" + PAIRS, NODES, "Row 1 .*not like the rows below"),
    ],
)
def test_mistakes_are_named(edges, nodes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, edges, nodes)


def test_rows_are_counted_across_blocks_and_skipped_lines(tmp_path, monkeypatch):
    monkeypatch.undo()
    edges = "title\nsrc,dst\n" + ("007,7\n" * 50_000 + "# note\n\n") * 5 + "7,none\n"
    with pytest.raises(UserError, match="Row 250013 of"):
        read(tmp_path, edges)


@pytest.mark.parametrize("suffix", ["gz", "GZ", "bz2", "xz", "zst", "zip"])
def test_compressed_files(suffix, clean, tmp_path):
    path, content = tmp_path / f"nodes.csv.{suffix}", NODES.encode()
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("nodes.csv", content)
    elif suffix == "zst":
        path.write_bytes(pa.compress(content, "zstd"))
    else:
        path.write_bytes({"bz2": bz2, "xz": lzma}.get(suffix, gzip).compress(content))
    assert_same(read_whole(open_tables(tmp_path / "edges.csv", path)), clean)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="cannot be read"):
        read_whole(open_tables(tmp_path / "edges.csv", path))


def test_parquet_arrow_and_pandas_equal_csv(clean, tmp_path):
    edges, nodes = frames(tmp_path)
    nodes.astype({"city": "category"}).set_axis(list("abcde")).to_parquet(tmp_path / "n.parquet")
    edges.astype({"src": "category"}).to_parquet(tmp_path / "edges.data")
    source = open_tables(tmp_path / "edges.data", tmp_path / "n.parquet")
    assert_same(read_whole(pickle.loads(pickle.dumps(source))), clean)
    for pair in ((edges, nodes), (pa.table(edges), pa.table(nodes))):
        assert_same(read_whole(from_memory(pair, SOURCES["memory"], Path(), MEMORY)), clean)


@pytest.mark.parametrize("location", ["{}", "{}/*.parquet", "{}/**/part-?.parquet", "file://{}"])
def test_folders_and_globs(location, clean, tmp_path):
    folder, (_, nodes) = tmp_path / "nodes[old]", frames(tmp_path)
    folder.mkdir()
    nodes[:3].to_parquet(folder / "part-0.parquet")
    nodes[3:][nodes.columns[::-1]].to_parquet(folder / "part-1.parquet")
    for litter in ("_SUCCESS", ".part-0.parquet.crc"):
        (folder / litter).write_text("not a table")
    (folder / "part-2.parquet").touch()
    name = folder.as_uri()[7:] if "://" in location else folder
    assert_same(read_whole(open_tables(tmp_path / "edges.csv", location.format(name))), clean)


def test_folders_named_by_a_column_give_that_column(clean, tmp_path):
    pq.write_to_dataset(pa.table(frames(tmp_path)[1]), tmp_path / "parts", ["split"])
    graph = read_whole(open_tables(tmp_path / "edges.csv", tmp_path / "parts"))
    splits = dict(zip(np.take(graph.ids, graph.labels.nodes), graph.labels.splits[0], strict=True))
    assert splits == {"007": 1, "7": 2, "a-1": 3, "9": 1}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("absent.csv", r"data\.nodes=.*absent.csv is missing"),
        ("*.tsv", "is missing"),
        ("*.csv", "differ in the columns"),
        ("book.xlsx", "not CSV, TSV or plain Parquet"),
        ("cut.parquet", "cut.parquet cannot be read"),
    ],
)
def test_wrong_files_are_named(nodes, message, clean, tmp_path):
    (tmp_path / "book.xlsx").write_bytes(b"PK\3\4")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(UserError, match=message):
        open_tables(tmp_path / "edges.csv", tmp_path / nodes)


PIECES = [*',;\t "\n\r#.-0e[]\0é', "inf", "1e999", "id", "true", "[1,2]", "99999999999999999999"]
EDITS = st.lists(
    st.tuples(st.integers(0, 130), st.integers(0, 6), st.sampled_from(PIECES)), max_size=4
)


def edited(text, edits):
    for at, length, piece in edits:
        text = text[: at % len(text)] + piece + text[at % len(text) + length :]
    return text


@settings(max_examples=150)
@given(st.sampled_from([EDGES, PAIRS]), EDITS, EDITS)
def test_any_edit_gives_a_valid_graph_or_a_message(tmp_path_factory, edges, edge_edits, node_edits):
    folder = tmp_path_factory.getbasetemp()
    with contextlib.suppress(UserError):
        graph = read(folder, edited(edges, edge_edits), edited(NODES, node_edits))
        assert np.isfinite(graph.features).all()
        assert np.isin(graph.edges, range(len(graph.features))).all()
        assert graph.ids is None or len(set(graph.ids)) == len(graph.ids)


def test_tables_on_an_object_store(clean, object_store, tmp_path):
    bucket, (_, nodes) = Folder(object_store.format("tables")), frames(tmp_path)
    bucket.write_bytes("edges.csv.gz", gzip.compress(EDGES.encode()))
    bucket.write_bytes("nodes/a.parquet", nodes[:3].to_parquet())
    bucket.write_bytes("nodes/b.parquet", nodes[3:].to_parquet())

    def open_at(name):
        config = TablesConfig(
            "tables",
            edges=object_store.format("tables/edges.csv.gz"),
            nodes=object_store.format(name),
        )
        return open_source(config, tmp_path, MEMORY)

    for name in ("tables/nodes", "tables/nodes/*.parquet"):
        assert_same(read_whole(pickle.loads(pickle.dumps(open_at(name)))), clean)
    before = open_at("tables/nodes").graph_fingerprint()
    bucket.write_bytes("edges.csv.gz", gzip.compress(EDGES.replace("0.5", "0.6").encode()))
    assert open_at("tables/nodes").graph_fingerprint() != before
    with pytest.raises(UserError, match="stores/tables/absent is missing"):
        open_at("tables/absent")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["a.csv", "b/c.csv", "b/d.csv/e", "bb/f.txt"]),
        ("**", ["a.csv", "b/c.csv", "b/d.csv/e", "bb/f.txt"]),
        ("**/*.csv", ["a.csv", "b/c.csv", "b/d.csv/e"]),
        ("b**/?.*", ["b/c.csv", "b/d.csv/e", "bb/f.txt"]),
        ("[a-b]/**.csv", ["b/c.csv", "b/d.csv/e"]),
        ("_work/*", ["_work/g.csv"]),
    ],
)
def test_what_a_pattern_matches(pattern, expected, tmp_path):
    folder = Folder(tmp_path / "data [old]")
    for name in ("a.csv", "b/c.csv", "b/d.csv/e", "bb/f.txt", "_work/g.csv", "b/.h.csv"):
        folder.write_bytes(name, b"")
    found = find_files("data.nodes", folder.path(pattern))
    assert [file.path for file, _ in found] == [*map(folder.path, expected)]
