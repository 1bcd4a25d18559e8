"""What becomes of a table's ids, features and labels."""

import json
import logging
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.datafiles import generated, write_tables
from tests.datasets.graphs import MEMORY, open_tables, read_whole
from wavescale.common.errors import UserError
from wavescale.datasets import fingerprints, from_memory
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.tables import id_kernels, reading, survey


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 3)


@pytest.fixture
def notes(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("wavescale"), "handlers", [caplog.handler])
    return caplog


def wrap(nodes, edges=None, encoding=None, memory=MEMORY, **settings):
    count = len(next(iter(nodes.values())))
    nodes = {"id": range(count), "label": [1] * count} | nodes
    tables = pa.table(edges or {"src": [0], "dst": [1]}), pa.table(nodes)
    return from_memory(tables, ColumnsConfig("memory", **settings), Path(), memory, encoding)


def features(*arguments, **settings):
    return read_whole(wrap(*arguments, **settings)).features


IDS = st.one_of(
    st.lists(st.text("ab0é", min_size=1, max_size=20), min_size=1, unique=True).map(pa.array),
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, unique=True).map(pa.array),
    st.sets(st.integers(0, 2**64 - 1), min_size=1).map(lambda ids: pa.array(ids, pa.uint64())),
)


@given(IDS, st.randoms(), st.booleans())
@pytest.mark.usefixtures("either_path")
def test_ids_come_back_exactly(ids, random, edges_as_text):
    src, dst = (random.choices(range(len(ids)), k=20) for _ in range(2))
    ends = ids.cast(pa.string()) if edges_as_text else ids
    graph = read_whole(wrap({"id": ids}, {"src": ends.take(src), "dst": ends.take(dst)}))
    assert (graph.ids or list(range(len(ids)))) == ids.to_pylist()
    assert graph.edges.tolist() == [src, dst]


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        ("0 1", None),
        ("9007199254740993 -5", [2**53 + 1, -5]),
        ("007 7", ["007", "7"]),
        ("1.0 1e0", ["1.0", "1e0"]),
        ("NA null", ["NA", "null"]),
        ("0x10 16", ["0x10", "16"]),
    ],
)
def test_text_ids_become_integers_only_if_nothing_is_lost(cells, ids, tmp_path):
    (tmp_path / "nodes").write_text("\n".join(["id", *cells.split()]))
    (tmp_path / "edges").write_text(cells)
    graph = read_whole(open_tables(tmp_path / "edges", tmp_path / "nodes"))
    assert (graph.ids, graph.edges.tolist()) == (ids, [[0], [1]])


@pytest.mark.parametrize("ids", [[0, 1], [1, 0], ["0", "1"]])
@pytest.mark.parametrize("end", [2, -1, 2**32, "01", "x", "", None, 0.5])
@pytest.mark.usefixtures("either_path")
def test_no_other_id_passes_for_a_node(ids, end):
    with pytest.raises(UserError, match="Row 1 of the edge table"):
        read_whole(wrap({"id": ids}, {"src": [0], "dst": [end]}))


def test_ids_that_cannot_fit_are_refused_with_what_would():
    with pytest.raises(UserError, match=r"must fit in memory.*memory=88\.0kB"):
        wrap({"id": range(1000)}, memory=1000).graph_fingerprint()


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=20), st.sampled_from([0, 1e12]))
def test_numbers_without_long_tails_are_standardised_in_double_precision(cells, offset):
    values = np.array([*cells, 0, 1], float) + offset
    expected = (values - values.mean()) / values.std()
    np.testing.assert_allclose(features({"x": values})[:, 0], expected, atol=2e-3)


def test_each_kind_of_column(notes):
    nodes = {
        "constant": [0.1] * 6,
        "flag": [True, False, None] * 2,
        "price": [Decimal("1.5"), Decimal("2.5")] * 3,
        "colour": ["red", "Blue", "", "RED", None, "blue"],
        "postcode": [75, 10] * 3,
        "vector": [[1, 10], [3, None], None, [], [2, 20], [2, 30]],
        "vector_text": ["[1, 2]", "[3 4.5]"] * 3,
        "comment": [f"remark {n}" for n in range(6)],
        "customer_id": range(100, 106),
        "nothing": [None] * 6,
        "nested": [{"a": 1}] * 6,
        "unwanted": range(6),
    }
    got = features(nodes, categorical_columns=["postcode"], ignored_columns=["unw*"])
    expected = [
        [0] * 6,
        [1, -1, 0] * 2,
        [0, 0, 1] * 2,
        [-1, 1] * 3,
        [0, 1, 0, 0, 0, 1],
        [1, 0, 0, 1, 0, 0],
        [0, 0, 1, 0, 1, 0],
        [0, 1] * 3,
        [1, 0] * 3,
        [1, 3, 2, 2, 2, 2],
        [10, 20, 20, 20, 20, 30],
        [0, 0, 1, 1, 0, 0],
        [1, 3] * 3,
        [2, 4.5] * 3,
    ]
    np.testing.assert_allclose(got.T, expected, atol=1e-6)
    assert "(free text or unique ids): comment, customer_id" in notes.text
    assert "(empty): nothing" in notes.text and "text): nested" in notes.text
    assert "imputed: 2 in flag, 2 in colour, 3 in vector" in notes.text


def test_choosing_features():
    nodes = {"a1": [1, 2, 3], "b": [4, None, 6], "a2": [7, 8, 9], "split": ["train"] * 3}
    chosen = features(nodes, feature_columns=["B", "a*"], normalize="none")
    assert chosen.T.tolist() == [[4, 5, 6], [1, 2, 3], [7, 8, 9]]
    assert features(nodes, feature_columns=["*"]).shape == (3, 4)
    assert features(nodes, feature_columns=[]).shape == (3, 0)
    for columns, message in ((["c"], "no column c"), (["label"], "names the label")):
        with pytest.raises(UserError, match=message):
            features(nodes, feature_columns=columns)


def test_only_the_commonest_categories_get_a_column(monkeypatch, notes):
    monkeypatch.setattr(survey, "MAX_CATEGORIES", 2)
    assert features({"x": list("ccbbba")}).tolist() == [[0, 1]] * 2 + [[1, 0]] * 3 + [[0, 0]]
    assert "rare or new category: 1 in x" in notes.text


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([[1, 2]] * 4 + [[1]], "Row 5 .*has 1 values, but the others have 2"),
        ([[1, 2]] * 4 + [[1, np.inf]], "Row 5 .*finite"),
        ([1, 2, 3, 4, -np.inf], "Row 5 .*finite"),
        (["$1", "$2", "$1", "$3", "$1"], "Row 1 .*not a plain number"),
    ],
)
def test_bad_feature_cells_are_named(column, message):
    with pytest.raises(UserError, match=message):
        features({"x": column})


def test_a_new_snapshot_is_encoded_like_the_first(notes):
    first = wrap({"x": [0, 2, 0, 2], "kind": list("abab"), "v": [[1, 3]] * 4})
    encoding = json.loads(json.dumps(first.encoding()))
    later = {"v": [None, [5, 6]], "new": [1, 2], "Kind": ["c", "B"], "x": ["11", ""]}
    assert features(later, encoding=encoding).tolist() == [[3.25, 0, 0, 1, 3], [0, 0, 1, 5, 6]]
    assert "new category: 1 in kind" in notes.text
    with pytest.raises(UserError, match="lacks the feature columns kind, v"):
        features({"x": [1, 2]}, encoding=encoding)
    with pytest.raises(UserError, match=r"Row 2 .*column x"):
        features(later | {"x": ["1", "many"]}, encoding=encoding)


@pytest.mark.parametrize(
    ("cells", "settings", "kind", "names", "values"),
    [
        (["b", "", "a", None, "B", "b"], {}, "multiclass", ["a", "b"], [1, 0, 1, 1]),
        (["a", "A", "b"], {"match_case": True}, "multiclass", ["A", "a", "b"], [1, 0, 2]),
        (
            ["10", "9", "NA", "10.0", "-1"],
            {"missing_labels": []},
            "multiclass",
            [-1, 9, 10],
            [2, 1, 2, 0],
        ),
        (["007", "7", "007"], {}, "multiclass", ["007", "7"], [0, 1, 0]),
        (["1", "2", "other"], {}, "multiclass", ["1", "2", "other"], [0, 1, 2]),
        (["1.1", "1.10"], {"task": "multiclass"}, "multiclass", ["1.1", "1.10"], [0, 1]),
        ([True, None, False], {}, "multiclass", [False, True], [1, 0]),
        ([2**53 + 1, 2**53], {}, "multiclass", [2**53, 2**53 + 1], [1, 0]),
        (["0.5", "", "2"], {}, "regression", ["label"], [[0.5], [2]]),
        ([3, 4], {"task": "regression"}, "regression", ["label"], [[3], [4]]),
        ([[0, 1], None, [1, None]], {}, "multilabel", [0, 1], [[0, 1], [1, np.nan]]),
        ([["y", "x"], None, [], ["y"]], {}, "multilabel", ["x", "y"], [[1, 1], [0, 0], [0, 1]]),
    ],
)
def test_labels(cells, settings, kind, names, values):
    labels = wrap({"label": cells}, **settings).labels()
    assert (labels.task.kind, labels.task.names) == (kind, names)
    np.testing.assert_array_equal(labels.values, values)


def test_several_label_and_split_columns():
    nodes = {"t_a": [1, 0, None], "t_b": [None, True, None], "label": [1, 2, 3]}
    nodes |= {f"split_{k}": ["train", "test" if k == 10 else "val", ""] for k in range(10, -1, -1)}
    source = wrap(nodes, label_column="t_*")
    labels = source.labels()
    assert (labels.task.names, source.shape.features) == (["t_a", "t_b"], 1)
    np.testing.assert_array_equal(labels.values, [[1, np.nan], [0, 1]])
    assert labels.splits.tolist() == [[1, 2]] * 10 + [[1, 3]]


def test_a_stray_word_among_quantities_is_no_class():
    with pytest.raises(UserError, match=r"Row 3 .*'ca. 2'"):
        wrap({"label": ["0.5", "1.5", "ca. 2"]}).labels()


@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_each_fingerprint_follows_its_own_columns(save, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(fingerprints, "SETTLED_SECONDS", -1)
    nodes = {"id": list("abcd"), "label": [0, 1] * 2, "split": ["train", "val"] * 2}
    nodes |= {"x": [0.1, 0.2, 0.3, 0.4], "kind": list("uvuv")}

    def both(dst="b", encoding=None, **changes):
        save(pd.DataFrame(nodes | changes), tmp_path / "nodes")
        save(pd.DataFrame({"src": ["a"], "dst": [dst]}), tmp_path / "edges")
        source = open_tables(tmp_path / "edges", tmp_path / "nodes", encoding)
        return np.array([source.graph_fingerprint(), source.label_fingerprint()])

    first = both()
    encoding = open_tables(tmp_path / "edges", tmp_path / "nodes").encoding()
    for changes, changed in (
        ({}, [False, False]),
        ({"encoding": encoding}, [False, False]),
        ({"label": [0, 1, 1, 100]}, [False, True]),
        ({"split": ["train", "test"] * 2}, [False, True]),
        ({"x": [0.2, 0.1, 0.3, 0.4]}, [True, False]),
        ({"kind": list("vuvu")}, [True, False]),
        ({"id": list("bacd")}, [True, False]),
        ({"dst": "c"}, [True, False]),
    ):
        assert (both(**changes) != first).tolist() == changed, changes


@pytest.mark.parametrize("memory", [MEMORY, 10**7])
def test_a_large_table_equals_the_graph_it_was_written_from(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 2000)
    monkeypatch.setattr("wavescale.common.threads.threads", lambda: 3)
    original = generated("arxiv", 0.05)
    write_tables(original, tmp_path)
    source = open_tables(
        tmp_path / "edges.parquet", tmp_path / "nodes.parquet", None, memory, normalize="none"
    )
    graph, expected = read_whole(source, 3000), read_whole(original, 3000)
    np.testing.assert_array_equal(graph.edges, expected.edges)
    np.testing.assert_array_equal(graph.features, expected.features)
    np.testing.assert_equal(vars(graph.labels), vars(expected.labels))
    assert (tmp_path / "scratch").exists() == (memory < MEMORY)


def test_a_real_graph_with_a_list_column(real_graphs, monkeypatch):
    monkeypatch.undo()
    folder = real_graphs / "tables/chameleon_filtered"
    graph = read_whole(open_tables(folder / "edges.parquet", folder / "nodes.parquet"))
    nodes = pq.read_table(folder / "nodes.parquet")
    np.testing.assert_array_equal(graph.features, np.stack(nodes["features"].to_numpy()))
    np.testing.assert_array_equal(
        graph.labels.splits[9] == 1, nodes["split_9"].to_numpy() == "train"
    )


def test_ids_whose_hashes_collide_are_told_apart():
    offsets, text = np.array([0, 1, 2]), np.frombuffer(b"ab", np.uint8)
    offsets.flags.writeable, slots = False, np.zeros(101, np.uint64)
    id_kernels.insert(slots, offsets, text)
    (at,) = np.flatnonzero(slots % 2**32 == 2)
    slots[at], slots[at + 1] = slots[at] - 1, slots[at]  # `a` in front of `b`, with b's hash.
    assert id_kernels.look_up(slots, offsets, text, offsets, text).tolist() == [0, 1]


ODD_COLUMNS = [
    pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
    pa.array([[[1]], None]),
    pa.array([[b"a"], []]),
    pa.array([b"\xff", b"a"]),
    pa.array([1, 2], pa.time64("us")),
    pa.array([1, 2], pa.timestamp("us")),
    pa.array(["a", "b"], pa.string_view()),
    pa.nulls(2),
]


@pytest.mark.parametrize("name", ["id", "label", "split", "x", "src", "weight"])
def test_any_arrow_type_gives_a_graph_or_a_message(name):
    edges = {"src": [0, 1], "dst": [1, 0], "weight": [1, 1]}
    for column in ODD_COLUMNS:
        changed = ({"x": [1, 2]}, edges | {name: column}) if name in edges else ({name: column},)
        try:
            assert np.isfinite(features(*changed)).all()
        except UserError as error:
            assert "Row 1 of" in str(error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("filled", [0.02, 1, np.repeat([0.02, 1], 10)[:, None]])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_wide_list_is_filled_with_its_means(dtype, filled, has_gaps):
    random = np.random.default_rng(0)
    values = (random.lognormal(size=(20, 300)) * (random.random((20, 300)) < filled)).astype(dtype)
    values[4, :2] = np.nan if has_gaps else 0
    (column,) = wrap({"v": list(values)}).encoding()["columns"]
    # To the bit, since the encoding is part of a store's fingerprint.
    means, tolerance = np.nanmean(values.astype(float), 0), 1e-12 * has_gaps
    np.testing.assert_allclose(column["fill"], means, rtol=tolerance)
