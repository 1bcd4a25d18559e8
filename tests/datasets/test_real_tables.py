"""Columns, labels and files as people really have them."""

import json
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from tests.datasets.graphs import MEMORY, read_whole
from tests.datasets.test_table_columns import features, wrap
from wavescale.common.errors import UserError
from wavescale.datasets import from_memory, open_source, spread
from wavescale.datasets.config import ColumnsConfig, TablesConfig
from wavescale.datasets.tables import reading

RANDOM = np.random.default_rng(0)
Z = RANDOM.standard_normal(400)
CLASSES = np.arange(400) % 3


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=60), st.floats(-1e300, 1e300))
def test_any_numbers_keep_their_order_within_bounds(values, later):
    source = wrap({"x": sorted(values)})
    again = features({"x": sorted([*values, later])}, encoding=source.encoding())
    for scaled in (read_whole(source).features[:, 0], again[:, 0]):
        assert (np.diff(scaled) >= -1e-5).all() and abs(scaled).max() <= 8.01


@pytest.mark.parametrize("column", [np.exp(3 * Z), 1e300 * Z, np.append(Z[1:], 1e9)[::-1]])
def test_tails_are_tamed(column):
    assert np.subtract(*np.quantile(features({"x": column}), [0.75, 0.25])) > 1


def test_the_encoding_does_not_depend_on_batches(monkeypatch):
    monkeypatch.setattr(spread, "_MOST_ROWS", 100)
    nodes = {
        "x": np.exp(3 * Z),
        "v": np.stack([Z, 1e6 + Z], 1).tolist(),
        "at": (1e9 * Z).astype("M8[s]"),
    }
    found = set()
    for rows in (7, 64, 1000):
        monkeypatch.setattr(reading, "MAX_BATCH_ROWS", rows)
        found.add((json.dumps(wrap(nodes).encoding()), wrap(nodes).graph_fingerprint()))
    assert len(found) == 1


TIMES = [datetime(2024, 1, 31, 6), datetime(2024, 2, 3, 18), None, datetime(2024, 2, 7, 6)]


@pytest.mark.parametrize(
    "written",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%MZ",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %H:%M",
        "%d %b %Y %H:%M",
        "%Y-%m-%d %H:%M:%S UTC",
        "%m/%d/%y %H:%M",
        "%Y%m%dT%H%M%SZ",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y-%m-%d %H:%M:%S,000",
    ],
)
def test_written_times_equal_typed_ones(written):
    typed = features({"at": TIMES})
    np.testing.assert_array_equal(
        features({"at": [t and t.strftime(written) for t in TIMES]}), typed
    )
    assert typed.shape == (4, 6) and typed[:, -1].tolist() == [0, 0, 1, 0]
    assert typed[0, 0] < typed[1, 0] < typed[3, 0]
    np.testing.assert_allclose(typed[0, 1:5], typed[3, 1:5], atol=1e-6)  # Wednesdays at six.


@pytest.mark.parametrize(
    "cells",
    [
        ["May 01, 2023", "Jun 01, 2023", "Jul 15, 2023"],
        ["1 May 2023", "1 June 2023", "15 July 2023"],
        ["01/05/2023 00:00", "01/06/2023", "15/07/2023 00:00"],
        ["01-May-23", "01-Jun-23", "15-Jul-23"],
    ],
)
def test_dates_in_uneven_forms(cells):
    expected = features({"on": [date(2023, 5, 1), date(2023, 6, 1), date(2023, 7, 15)]})
    np.testing.assert_array_equal(features({"on": cells}), expected)


def test_a_snapshots_whole_numbers_keep_their_categories():
    source = wrap({"zip": [1005, 2000]}, categorical_columns=["zip"])
    later = features({"zip": ["2000.0", "", "1005.0"]}, encoding=source.encoding())
    assert later.tolist() == [[0, 1], [0, 0], [1, 0]]


def test_one_bad_vector_is_named_and_phone_numbers_are_none():
    assert features({"v": ["[1, 2]", "[3, nan]", "[5, 4]"]})[1, :2].tolist() == [3, 3]
    with pytest.raises(UserError, match=r"Row 9 .*has 2 values"):
        features({"v": ["0.1, 2, 3"] * 8 + ["1, 2"]})
    assert not features({"v": [f"+44 1234 56789{n}" for n in range(9)]}).size


def test_dates_have_no_hour_and_later_ones_are_later():
    source = wrap({"on": [date(2024, 1, day) for day in (1, 10, 20)]})
    later = features({"on": ["2024-01-20", "2024-02-01", "2025-01-01"]}, encoding=source.encoding())
    assert later.shape == (3, 3) and (np.diff(later[:, 0]) > 0).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day or the month first"),
        (["2024-01-01", "2024-01-02", "soon"], "Row 3 .*not a date"),
    ],
)
def test_doubtful_dates_are_named(cells, message):
    with pytest.raises(UserError, match=message):
        features({"on": cells})


@given(
    st.lists(st.from_regex(r"[-0-9/.:;, T\[\]Za]{0,20}", fullmatch=True), min_size=2, max_size=5)
)
def test_any_text_gives_finite_features_or_a_message(cells):
    try:
        assert np.isfinite(features({"x": cells})).all()
    except UserError as error:
        assert "column x" in str(error)


@pytest.mark.parametrize("form", ["{}, {}", "{};{}", "{} {}", "({},{})", "{}|{}"])
def test_vectors_need_no_brackets(form):
    cells = [form.format(0.25, 0.125), "NA", form.format(-1.5, 3)]
    assert features({"v": cells}).tolist() == [[0.25, 0.125, 0], [-0.625, 1.5625, 1], [-1.5, 3, 0]]


@pytest.mark.parametrize("cells", [["a;b", "c;d", "e;f"], [None] * 3, ["1;2", "3;4;5", "6;7"]])
def test_a_named_column_is_used_or_refused(cells):
    assert features({"x": cells}).shape == (3, 0)
    with pytest.raises(UserError, match="feature_columns names x, but"):
        features({"x": cells}, feature_columns=["x"])


SPLIT = np.array(["train", "valid", "test", "train"])[np.arange(400) % 4]
RARE = np.arange(400) % 20 == 0


@pytest.mark.parametrize(
    ("label", "column", "copied"),
    [
        (CLASSES, np.array(["x", "y", "z"])[CLASSES], "label"),
        (CLASSES, np.append(7, 10 - CLASSES[1:]), "label"),
        (RARE, pa.array(Z, mask=~RARE), "label"),
        (Z, Z.round(2), "label"),
        (Z, 100 * Z, "label"),
        (CLASSES, CLASSES == 1, "label"),
        (CLASSES, np.eye(3)[CLASSES].tolist(), "label"),
        (CLASSES, SPLIT == "test", "split"),
        (CLASSES, np.char.upper(SPLIT), "split"),
    ],
)
def test_a_copy_of_the_label_or_the_split_is_refused_unless_named(label, column, copied):
    nodes = {"label": label, "split": SPLIT, "x": column}
    with pytest.raises(UserError, match=rf"copies the {copied}.*ignored_columns=..x..'"):
        features(nodes)
    assert (
        features(nodes, feature_columns=["x"]).size
        and not features(nodes, ignored_columns=["x"]).size
    )


@pytest.mark.parametrize(
    ("label", "column"),
    [(Z > 0, Z), (RARE, np.arange(400) == 7), (Z, 2 * Z), (CLASSES, np.where(Z > 1, 0, CLASSES))],
)
def test_a_strong_feature_is_no_copy(label, column):
    assert features({"label": label, "split": SPLIT, "x": column}).size


@pytest.mark.parametrize(
    ("cells", "word"),
    [([0, 1, -1], "-1"), ([0.0, 1.0, -100.0], "-100"), (["0", "1", "Unknown"], "Unknown")],
)
def test_placeholders_are_never_guessed_at(cells, word):
    with pytest.raises(UserError, match=rf'data.missing_labels=\["{word}"\]'):
        wrap({"label": cells}).labels()
    assert wrap({"label": cells}, missing_labels=[word.lower()]).labels().task.names == [0, 1]
    assert wrap({"label": cells}, missing_labels=[]).labels().task.outputs == 3


def test_minus_and_plus_one_are_two_classes():
    assert wrap({"label": [-1, 1, 1]}).labels().task.names == [-1, 1]


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        ([f"name {n}" for n in range(10)], "data.label_column"),
        (RANDOM.poisson(np.exp(3 + Z)), "data.task=regression"),
        (18 + np.arange(400) % 60, "data.task=regression"),
    ],
)
def test_names_and_quantities_do_not_become_classes(cells, key):
    with pytest.raises(UserError, match=key):
        wrap({"label": cells}).labels()
    assert wrap({"label": cells}, task="multiclass").labels().task.outputs == len(set(cells))


def test_masks_are_the_split():
    masks = {"Train_Mask": [1, 1, 0, 0, 0], "val_mask": [False] * 2 + [True] + [False] * 2}
    source = wrap(masks | {"test_mask": ["", "no", "no", "yes", "no"], "x": range(5)})
    assert (source.labels().splits.tolist(), source.shape.features) == ([[1, 1, 2, 3, 0]], 1)
    with pytest.raises(UserError, match=r"Row 1 .*another mask"):
        wrap({"train_mask": [1, 0], "test_mask": [1, 1]}).labels()
    assert wrap({"is_valid": [1, 0], "in_training": [0, 1]}).shape.features == 2
    assert wrap({"train": [1, 0], "test": [0, 1]}).labels().splits.tolist() == [[1, 3]]
    several = {"train_mask_0": [1, 0], "val_mask_0": [0, 1], "train_mask_1": [0, 1]}
    assert wrap(several).labels().splits.tolist() == [[1, 2], [0, 1]]
    for doubtful in ({"is_test": [1, 0, 0]}, {"set": ["Train", "test", "train"]}):
        with pytest.raises(UserError, match="looks like a split"):
            features(doubtful)


@given(st.integers(2, 60), st.randoms())
def test_a_drawn_split_follows_the_ids(count, random):
    def parts(ids):
        labels = wrap({"id": ids}, {"src": ids[:1], "dst": ids[:1]}).labels()
        return dict(zip(ids, labels.splits[0].tolist(), strict=True))

    ids = [f"n{index}" for index in range(count)]
    first, more = parts(ids), parts(["new", *ids])
    assert parts(random.sample(ids, count)) == first and {1, 2} <= set(first.values())
    assert sum(first[name] != more[name] for name in ids) <= 2


@pytest.mark.parametrize("times", [[5, 4, 3, 2, 1], [f"2024-01-0{day}" for day in range(5, 0, -1)]])
def test_a_time_column_puts_the_earliest_in_training(times):
    assert wrap({"At": times}, time_column="at").labels().splits.tolist() == [[3, 2, 1, 1, 1]]
    with pytest.raises(UserError, match="1 labelled nodes have no at"):
        wrap({"at": [None, *times]}, time_column="at").labels()


def from_files(folder, settings=None, **files):
    for name, content in files.items():
        (folder / name).write_text(content)
    keys = {name: str(folder / name) for name in files} | (settings or {})
    return read_whole(open_source(TablesConfig("tables", **keys), folder, MEMORY))


@pytest.mark.parametrize(
    ("edges", "nodes"),
    [
        ("node_id\tnode_id\n1\t2\n2\t3\n", "id,label\n1,7\n2,8\n3,7\n"),
        ("src,dst\n1,2.0\n2.0,3.0\n", "id,label\n1,7\n2,8\n3,7\n"),
        ("1 2\n2 3\n", "1 7\n2 8\n3 7\n"),
        (
            "%%MatrixMarket matrix coordinate pattern general\n% a\n3 3 2\n1 2\n2 3\n",
            "1 7\n2 8\n3 7",
        ),
    ],
)
def test_other_files_give_the_clean_graph(tmp_path, edges, nodes):
    graph = from_files(tmp_path, edges=edges, nodes=nodes)
    assert (graph.ids, graph.edges.tolist()) == ([1, 2, 3], [[0, 1], [1, 2]])
    assert (graph.labels.task.names, graph.labels.values.tolist()) == ([7, 8], [0, 1, 0])


@pytest.mark.parametrize("header", ["", "src,dst\n", "user,friend\n"])
def test_an_edge_file_alone_is_a_graph(tmp_path, header):
    graph = from_files(tmp_path, edges=f"{header}b,a\na,c\n")
    assert (graph.ids, graph.edges.tolist(), graph.labels) == (list("abc"), [[1, 0], [0, 2]], None)


@pytest.mark.parametrize("nodes", [{}, {"nodes": "id,x\na,1\nb,2\nc,3\nd,4\n"}])
def test_labels_in_a_table_of_their_own(tmp_path, nodes):
    labels = "id,kind,split\nd,y,train\nc,,\na,x,valid\n"
    found = from_files(tmp_path, edges="src,dst\na,b\nb,c\n", labels=labels, **nodes).labels
    assert [v.tolist() for v in (found.nodes, found.values, found.splits)] == [
        [0, 3],
        [0, 1],
        [[2, 1]],
    ]


@pytest.mark.parametrize(
    ("files", "message", "remedy"),
    [
        ({"nodes": "1,0,1,a\n2,1,1,b\n"}, "has no header", {"id_column": "1", "label_column": "4"}),
        ({"nodes": "id,user\n7,1\n8,2\n"}, "set data.id_column=user", {"id_column": "user"}),
        ({"nodes": "id\n1\n2\n", "labels": "id,label\n9,a\n"}, "such as 9", {"labels": None}),
    ],
)
def test_the_remedies_work(tmp_path, files, message, remedy):
    with pytest.raises(UserError, match=message):
        from_files(tmp_path, edges="1,2\n", **files)
    assert from_files(tmp_path, remedy, edges="1,2\n", **files).edges.tolist() == [[0], [1]]


def in_memory(graph):
    return read_whole(from_memory(graph, ColumnsConfig("memory"), Path(), MEMORY))


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 3, name="id"), pd.Index([2, 1])])
def test_a_frames_index_is_its_ids(index):
    edges, nodes = pd.DataFrame({"src": [1], "dst": [2]}), pd.DataFrame({"x": [0.5, 2]}, index)
    assert in_memory((edges, nodes)).ids == list(index)


def test_a_frames_own_types_are_read():
    columns = {
        "bin": pd.cut([1, 9, 9], 2),
        "mixed": [1, "a", "a"],
        "rare": pd.arrays.SparseArray([0, 0, 1]),
    }
    nodes = pd.DataFrame({"id": [1, 2, 3], **columns})
    assert in_memory((pd.DataFrame({"src": [1], "dst": [2]}), nodes)).features.shape == (3, 5)


def test_other_forms_of_a_data_object():
    ends, weights = torch.tensor([[0, 1, 1], [1, 2, 3]]), torch.tensor([2.0, 3, 4])
    adj_t = torch.sparse_coo_tensor(ends.flip(0), weights, (4, 4), check_invariants=True)
    for data in (
        Data(adj_t=adj_t, num_nodes=4),
        Data(edge_index=ends, weight=weights, num_nodes=4),
    ):
        graph = in_memory(data)
        assert (graph.edges.tolist(), graph.weights.tolist()) == (ends.tolist(), weights.tolist())
    y, train = torch.tensor([0, 1, -100, 1]), torch.tensor([True, True, True, False])
    labels = in_memory(
        Data(edge_index=ends, y=y, train_mask=train, test_mask=~train, num_nodes=4)
    ).labels
    assert labels.nodes.tolist() == [0, 1, 3] and sorted(labels.splits[0]) == [1, 2, 3]
