"""The forms in which a typed graph arrives, and the mistakes in them."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from tests.datasets.graphs import write_named
from tests.typed.shop import (
    BUYS,
    FOLLOWS,
    MADE_BY,
    USES,
    assert_same,
    everything,
    precompute,
    save,
    shop,
    with_column,
)
from wavescale.common.errors import UserError
from wavescale.datasets.tables.edges import EdgeTable
from wavescale.datasets.typed import source

GRAPH = EDGES, NODES = shop(60)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return precompute(tmp_path_factory.mktemp("clean"), data=GRAPH)


def test_edges_that_fit_are_read_once_and_give_the_same(clean, tmp_path, monkeypatch):
    rows, plain = [], EdgeTable._edges_in

    def counted(table, batch):
        rows.append(len(batch[0].values))
        return plain(table, batch)

    monkeypatch.setattr(EdgeTable, "_edges_in", counted)
    precompute(tmp_path / "kept", data=GRAPH)
    assert sum(rows) == (edges := sum(map(len, EDGES.values())))
    monkeypatch.setattr(source, "_MOST_KEPT", 0)
    assert_same(precompute(tmp_path / "streamed", data=GRAPH), clean)
    assert sum(rows) >= 3 * edges


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_a_folder_gives_what_tables_in_memory_give(clean, tmp_path, suffix):
    assert_same(precompute(tmp_path / "store", **save(tmp_path / "in", GRAPH, suffix)), clean)


def test_a_folder_as_people_save_it(clean, tmp_path):
    renamed = EDGES[BUYS].rename_columns(["User_ID", "item_id", "weight"]).select([1, 2, 0])
    items = NODES["item"].rename_columns(["item_id", "v"])
    keys = save(folder := tmp_path / "in", (EDGES | {BUYS: renamed}, NODES | {"item": items}))
    (folder / "edges/user__uses__device.parquet").unlink()
    pairs = zip(*EDGES[USES].to_pydict().values(), strict=True)
    rows = "".join(f"{user};{device}\r\n" for user, device in pairs)
    (folder / "edges/USER__uses__device.CSV").write_text(f"Devices\n\nsource;target\n{rows}")
    (parts := folder / "edges/item__made_by__brand").mkdir()
    parts.with_suffix(".parquet").unlink()
    for at in (0, 1):
        parquet.write_table(EDGES[MADE_BY][15 * at :][:15], parts / f"part-{at}.parquet")
    for litter in ("edges/README.md", "nodes/.DS_Store", "edges/_SUCCESS"):
        (folder / litter).write_text("x")
    (folder / "nodes").rename(folder / "Nodes")
    assert_same(precompute(tmp_path / "store", **keys), clean)


def test_a_folder_of_two_tables_is_a_plain_graph(tmp_path):
    parquet.write_table(EDGES[FOLLOWS], tmp_path / "edges.parquet")
    parquet.write_table(NODES["user"], tmp_path / "nodes.parquet")
    store = precompute(tmp_path / "a", data="tables", **{"data.path": tmp_path})
    assert store.schema is None
    assert_same(store, precompute(tmp_path / "b", data=(EDGES[FOLLOWS], NODES["user"])))


def hetero_data():
    data, users = HeteroData(), NODES["user"]
    for kind, table in NODES.items():
        data[kind].x = torch.tensor(table["v"].to_pylist())
    data["user"].y = torch.tensor(users["label"].to_pylist())
    for name, part in (("train", "train"), ("val", "valid"), ("test", "test")):
        data["user"][f"{name}_mask"] = torch.tensor(np.array(users["split"]) == part)
    for triple in (BUYS, MADE_BY):
        src, dst = (torch.tensor(EDGES[triple][end].to_pylist()) for end in ("src", "dst"))
        data[triple].edge_index = torch.stack([src // (1 + (triple == BUYS)), dst])
    data[BUYS].edge_weight = torch.tensor(EDGES[BUYS]["weight"].to_pylist())
    return data


@pytest.mark.parametrize("mirrored", [False, True])
def test_hetero_data_gives_what_its_tables_give(tmp_path, mirrored):
    data = ToUndirected()(hetero_data()) if mirrored else hetero_data()
    tables = precompute(tmp_path / "a", data=({key: EDGES[key] for key in (BUYS, MADE_BY)}, NODES))
    store = precompute(tmp_path / "b", data=data)
    assert_same(store, tables)
    np.testing.assert_array_equal(store.labels().splits, tables.labels().splits)


def test_hetero_data_names_the_type_with_the_fault(tmp_path):
    data = hetero_data()
    data[MADE_BY].edge_index[1, 4] = 7
    with pytest.raises(UserError, match=r"made_by.*Edge 4 .* unknown node 7"):
        precompute(tmp_path, data=data)
    data["item"].x[3, 0] = torch.nan
    with pytest.raises(UserError, match="node type item: Row 3 of x"):
        precompute(tmp_path, data=data)


def test_mag_keeps_its_relations(tmp_path):
    folder, _ = write_named("ogbn-mag", tmp_path)
    store = precompute(tmp_path / "store", data="ogbn-mag", **{"data.root": tmp_path})
    assert store.counts == {"paper": 60, "author": 40, "field_of_study": 9, "institution": 7}
    x = np.loadtxt(folder / "raw/node-feat/paper/node-feat.csv.gz", delimiter=",")
    pairs = np.loadtxt(
        folder / "raw/relations/author___writes___paper/edge.csv.gz", int, delimiter=","
    )
    writes = np.zeros((40, 60))
    writes[tuple(pairs.T)] = 1
    by_author = writes @ x / writes.sum(1, keepdims=True).clip(1)
    expected = writes.T @ by_author / writes.sum(0).clip(1)[:, None]
    found = store.responses("paper-rev_writes-author-writes-paper", np.arange(60))
    np.testing.assert_allclose(found[:, :5], expected, atol=1e-5)
    assert store.labels().task.evaluator == "ogbn-mag"


def typed_edges(values, name="type"):
    edges = EDGES[FOLLOWS]
    return with_column(edges, name, [values[at % len(values)] for at in range(len(edges))])


def test_a_type_column_gives_what_separate_tables_give(tmp_path, caplog):
    edges, users = typed_edges(["Pays", "calls", " pays", None], "Relation"), NODES["user"]
    with caplog.at_level("INFO"):
        store = precompute(tmp_path / "a", data=(edges, users))
    assert "gives 3 relations: calls, pays, untyped" in caplog.text
    rows = {"pays": np.r_[0:60:2], "calls": np.r_[1:60:4], "untyped": np.r_[3:60:4]}
    apart = {("node", name, "node"): EDGES[FOLLOWS].take(own) for name, own in rows.items()}
    assert_same(store, precompute(tmp_path / "b", data=(apart, {"node": users})))
    plain = precompute(tmp_path / "c", "data.type_column=''", data=(edges, users))
    assert_same(plain, precompute(tmp_path / "d", data=(EDGES[FOLLOWS], users)))
    for key, values in everything(plain).items():  # The bank still runs on all edges.
        np.testing.assert_array_equal(everything(store)[key][:, :2], values)


def test_one_value_or_too_many_give_no_relations(tmp_path):
    assert (
        precompute(tmp_path / "a", data=(typed_edges(["Directed"]), NODES["user"])).width("x") == 2
    )
    many = pa.concat_tables([typed_edges(range(at, at + 60)) for at in (0, 5)]), NODES["user"]
    assert precompute(tmp_path / "b", data=many).schema is None
    with pytest.raises(UserError, match="over 64 values"):
        precompute(tmp_path / "c", "data.type_column=type", data=many)


def test_an_unknown_end_names_the_type_the_file_and_the_row(tmp_path):
    bought = EDGES[BUYS]["dst"].to_numpy().copy()
    bought[6] = 58  # A user has this id, but no item.
    keys = save(
        tmp_path / "in", (EDGES | {BUYS: with_column(EDGES[BUYS], "dst", bought)}, NODES), "csv"
    )
    with pytest.raises(
        UserError, match=r"type item.*item\.csv.*\n.*Row 8 of .*user__buys__item\.csv"
    ):
        precompute(tmp_path / "store", **keys)


@pytest.mark.parametrize(
    ("copy", "message"),
    [
        ("nodes/user.csv", r"more than once: user\.csv, user\.parquet"),
        ("edges/purchases.parquet", r"purchases\.parquet is not named SRC__RELATION__DST"),
    ],
)
def test_a_stray_table_is_refused(tmp_path, copy, message):
    keys = save(tmp_path / "in", GRAPH)
    shutil.copy(tmp_path / "in/nodes/user.parquet", tmp_path / "in" / copy)
    with pytest.raises(UserError, match=message):
        precompute(tmp_path / "store", **keys)


def test_the_target_is_the_type_with_labels(tmp_path):
    both = EDGES, NODES | {"item": with_column(NODES["item"], "label", np.arange(30) % 2)}
    with pytest.raises(UserError, match=r"item, user all have labels.*data\.target"):
        precompute(tmp_path, data=both)
    with pytest.raises(UserError, match="no node type shop"):
        precompute(tmp_path, "data.target=shop", data=both)
    store = precompute(tmp_path, "data.target=Item", data=both)
    assert store.num_nodes == 30 and "item-rev_buys-user" in store.channels
    assert [column["name"] for column in store.types["user"].encoding["source"]["columns"]] == ["v"]


def test_a_key_may_name_a_column_of_any_table(tmp_path):
    with pytest.raises(UserError, match="No table has the column colour"):
        precompute(tmp_path, "data.ignored_columns=[colour]", data=GRAPH)
    coloured = EDGES, NODES | {"brand": with_column(NODES["brand"], "colour", np.arange(7.0))}
    store = precompute(tmp_path, "data.ignored_columns=[colour]", data=coloured)
    assert len(store.types["brand"].encoding["source"]["columns"]) == 1


def test_an_edge_column_that_copies_a_label_is_refused(tmp_path):
    edges, nodes = shop(300)
    segment = nodes["user"]["label"].to_numpy()[edges[BUYS]["src"].to_numpy() // 2]
    graph = edges | {BUYS: with_column(edges[BUYS], "segment", segment)}, nodes
    with pytest.raises(UserError, match="segment copies the label"):
        precompute(tmp_path, data=graph)
    precompute(tmp_path, "data.ignored_columns=[segment]", data=graph)


@pytest.mark.parametrize("copy", ["class", "indicators", "quantity"])
def test_an_edge_attr_that_copies_a_label_is_refused(tmp_path, copy):
    torch.manual_seed(0)
    data, noise = HeteroData(), torch.randn(900, 1)
    data["user"].x = torch.randn(300, 2)
    y = data["user"].y = torch.randn(300) if copy == "quantity" else torch.randint(3, (300,))
    buyers, _ = data[BUYS].edge_index = torch.randint(300, (2, 900))
    data[BUYS].edge_attr = noise
    precompute(tmp_path / "innocent", data=data)
    columns = torch.eye(3)[y] if copy == "indicators" else y[:, None]
    data[BUYS].edge_attr = torch.hstack([noise, columns[buyers]])
    with pytest.raises(UserError, match=r"buys.edge_attr\[:, 1\] copies the label"):
        precompute(tmp_path / "refused", data=data)
    precompute(tmp_path / "vouched", "data.feature_columns=[edge_attr]", data=data)


def test_a_type_column_or_a_quantity_that_copies_a_label_is_refused(tmp_path):
    edges, nodes = shop(300)
    follows, users = edges[FOLLOWS], nodes["user"]
    senders = follows["src"].to_numpy() // 2
    typed = with_column(follows, "type", users["label"].to_numpy()[senders]), users
    with pytest.raises(UserError, match="type copies the label"):
        precompute(tmp_path, data=typed)
    assert precompute(tmp_path / "a", "data.ignored_columns=[type]", data=typed).schema is None
    income = np.random.default_rng(0).lognormal(size=300)
    graph = with_column(follows, "pay", income[senders]), with_column(users, "label", income)
    with pytest.raises(UserError, match="pay copies the label"):
        precompute(tmp_path / "b", data=graph)


def test_ids_times_and_splits_of_edges_are_no_features(tmp_path):
    never = "orderid order_no eid edge_ids created ts_ms date_added orderDate order_year time_step"
    never += " event_time createdAt edge_split is_train is_test edge_weight edge_label EdgeID"
    used = ["watch_time", "paid", "parcel_weight", "rating", "valid_coupons", "金额"]
    edges, random = EDGES[FOLLOWS], np.random.default_rng(0)
    for name in (*never.split(), *used):
        edges = with_column(edges, name, random.integers(5, size=len(edges)))
    edges = with_column(edges, "set", ["train", "test"] * 30)
    store = precompute(tmp_path, data=(edges, NODES["user"]))
    ((_, encoding),) = store.encoding["source"]["typed"]["links"]
    assert [column["name"] for column in encoding["columns"]] == used


def test_a_table_of_labels_needs_its_type_named(tmp_path):
    parquet.write_table(NODES["user"].select(["id", "label"])[:15], tmp_path / "labels.parquet")
    items = with_column(NODES["item"], "label", np.arange(30) % 2)
    graph = EDGES, NODES | {"user": NODES["user"].select(["id", "v"]), "item": items}
    words = [f"data.labels={tmp_path / 'labels.parquet'}"]
    with pytest.raises(UserError, match=r"data\.target"):
        precompute(tmp_path / "store", *words, data=graph)
    store = precompute(tmp_path / "store", *words, "data.target=user", data=graph)
    assert store.num_nodes == 60 and len(store.labels().nodes) == 15


def test_no_node_table_is_lost_in_silence(tmp_path):
    keys = save(
        tmp_path / "in", ({("user", "holds", "license"): EDGES[BUYS]}, {"user": NODES["user"]})
    )
    parquet.write_table(NODES["item"], path := tmp_path / "in/nodes/licenses.parquet")
    with pytest.raises(UserError, match="type licenses, and license has no node table"):
        precompute(tmp_path / "store", **keys)
    path.rename(path.with_stem("license"))
    assert precompute(tmp_path / "store", **keys).types["license"].encoding["source"]["columns"]


def test_a_weight_column_need_not_be_in_every_table(clean, tmp_path):
    graph = EDGES | {BUYS: EDGES[BUYS].rename_columns(["src", "dst", "qty"])}, NODES
    assert_same(precompute(tmp_path, "data.weight_column=qty", data=graph), clean)
