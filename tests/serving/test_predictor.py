"""A loaded run as a program and the command line use it."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import csv, parquet

import wavescale
from tests.serving.graphs import QUICK, assert_close, communities, held_out, predicted, train
from tests.typed.shop import save, shop, with_column
from wavescale import UserError
from wavescale.datasets.tables.encoder import Encoder
from wavescale.store.mapped_rows import MappedRows

REST, (NODES, EDGES) = held_out(communities(weighted=True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("served"), REST, "train.epochs=8", "recipe.labels=true")


@pytest.fixture(scope="module")
def predictor(run):
    return wavescale.load(run)


@pytest.mark.parametrize(
    "words",
    [("recipe.select=false",), ("recipe.smooth=true", "recipe.select=false"), ("model=gsan",), ()],
    ids=str,
)
def test_stored_nodes_get_the_answers_of_predict(tmp_path, words):
    run = train(tmp_path, REST, "train.epochs=3", *words)
    whole, ids = predicted(run), ["n7", "n0", "n7"]
    answer = wavescale.load(run).predict(ids)
    assert answer["id"].to_pylist() == ids and answer.schema == whole.schema
    assert_close(answer, whole, 1e-5)


def test_ids_come_in_any_form(predictor):
    table = pa.table({"other": [1, 2], "ID": ["n7", "n0"]})
    frame, expected = table.to_pandas(), predictor.predict(["n7", "n0"])
    for ids in (table, table["ID"], frame, frame.ID, frame.set_index("ID"), np.array(["n7", "n0"])):
        assert predictor.predict(ids) == expected
    assert predictor.predict("n7")["id"].to_pylist() == ["n7"]
    assert predictor.predict(["n7"], top_k=2).column_names[2:4] == ["top1", "top1_probability"]
    for ids, message in ((["n7", "x"], "'x'.*predict_new"), ([], "no ids"), ([1, "a"], "all text")):
        with pytest.raises(UserError, match=message):
            predictor.predict(ids)


def test_tables_come_in_any_form(predictor):
    expected, frame = predictor.predict_new(NODES, EDGES), NODES.to_pandas()
    upper = NODES.rename_columns([name.upper() for name in NODES.column_names])
    for nodes in (
        frame,
        frame.set_index("id"),
        NODES.to_pydict(),
        NODES.to_pylist(),
        upper,
        NODES.select([2, 1, 0]),
    ):
        assert_close(predictor.predict_new(nodes, EDGES.to_pandas()), expected, 1e-6)
    turned = EDGES.rename_columns(["target", "source", "weight"])
    assert_close(predictor.predict_new(NODES, pa.concat_tables([turned] * 2)), expected, 1e-6)


def test_a_new_nodes_label_is_not_read(predictor):
    labelled = with_column(with_column(NODES, "label", ["b"] * 4), "split", ["train"] * 4)
    assert predictor.predict_new(labelled, EDGES) == predictor.predict_new(NODES, EDGES)


def edge(src, dst, weight=1.0):
    return pa.table({"src": [src], "dst": [dst], "weight": [weight]})


NEW = NODES["id"][0].as_py()


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, edge(NEW, "x"), "Row 1 .* 'x' .* neither a stored node nor a new one. Add it"),
        (NODES, edge(None, NEW), "None in the column src"),
        (NODES, edge("n7", "n0"), "joins two stored nodes.*predict data="),
        (NODES, edge(NEW, "n0", -1.0), "weights must be positive"),
        (NODES, EDGES.drop_columns("weight"), "add a column weight"),
        (NODES, {("a", "b", "c"): EDGES}, "no table of edges a__b__c"),
        (NODES, 7, "edges must be an Arrow table"),
        (NODES.take([0, 1, 0]), None, "Row 3 .* repeats .* row 1"),
        (REST[1][5:6], None, "already has that node"),
        (with_column(NODES[:1], "id", [""]), None, "needs an id"),
        (NODES[:0], None, "no new nodes"),
        (NODES.drop_columns("colour"), None, "lacks the feature columns colour"),
        (with_column(NODES[:1], "v", [[1.0]]), None, "the list has 1 values"),
        (with_column(NODES[:1], "v", [[np.inf] * 4]), None, "must be finite"),
        (NODES.rename_columns({"id": "account"}).to_pandas(), None, "no column id"),
        ({"shop": NODES}, None, "no node type shop"),
    ],
)
def test_bad_requests_say_what_to_do(predictor, nodes, edges, message):
    with pytest.raises(UserError, match=message):
        predictor.predict_new(nodes, edges)


def test_a_neighbour_without_a_row_is_named_and_the_remedy_works(tmp_path):
    lost = next(each for each in EDGES["dst"].to_pylist() if each not in NODES["id"].to_pylist())
    splits = [None if row["id"] == lost else row["split"] for row in REST[1].to_pylist()]
    graph = REST[0], with_column(REST[1], "split", splits)
    run = train(tmp_path, graph, *QUICK, "keep=labelled")
    predictor = wavescale.load(run)
    with pytest.raises(UserError, match=f"no row for 1 of the .* '{lost}'.* keep=all store=DIR"):
        predictor.predict_new(NODES, EDGES)
    with pytest.raises(UserError, match=f"{lost}.*keep=all"):
        predictor.predict([lost])
    assert predictor.explain(["n7"])["neighbours"].null_count == 1
    predicted(run, data=graph, keep="all", store=tmp_path / "all")
    assert len(wavescale.load(run, store=tmp_path / "all").predict_new(NODES, EDGES)) == len(NODES)


def test_threads_share_a_predictor_from_its_first_call(run, predictor):
    def work(own, task):
        if task % 3 == 0:
            return own.predict_new(NODES, EDGES[: 3 + task])
        with torch.inference_mode():
            return (own.explain if task % 3 == 1 else own.predict)(REST[1]["id"][task : task + 2])

    fresh = wavescale.load(run)
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, [fresh] * 48, range(48)))
    assert together == [work(predictor, task) for task in range(48)]


def test_it_changes_no_file_and_starts_no_ray(run):
    def files():
        folders = run, Path(wavescale.open_run(run).store).parents[1]
        return {p: p.stat().st_mtime_ns for f in folders for p in f.rglob("*") if p.is_file()}

    before, script = files(), f"""
import sys, wavescale
predictor = wavescale.load({str(run)!r})
predictor.predict_new({NODES.to_pydict()}, {EDGES.to_pydict()}, explain=2)
predictor.explain(["n7"])
assert "ray" not in sys.modules
"""  # fmt: skip
    subprocess.run([sys.executable, "-c", script], check=True)
    assert files() == before


def test_files_give_the_same_answers(run, predictor, tmp_path):
    nodes = with_column(NODES, "v", [str(cell) for cell in NODES["v"].to_pylist()])
    csv.write_csv(nodes, tmp_path / "nodes.csv", csv.WriteOptions(delimiter=";"))
    parquet.write_table(EDGES, tmp_path / "edges.parquet")
    files = {"add_nodes": tmp_path / "nodes.csv", "add_edges": tmp_path / "edges.parquet"}
    assert_close(predicted(run, **files), predictor.predict_new(NODES, EDGES), 1e-6)
    more = predicted(run, **files, embeddings=True, attention=True, explain=2)
    assert {"embedding", "attention_x", "reasons"} < set(more.column_names)
    with pytest.raises(UserError, match="leave out data=, ids="):
        predicted(run, **files, split="test")
    with pytest.raises(UserError, match="add_nodes is missing"):
        predicted(run, add_edges=files["add_edges"])
    for key in files:
        with pytest.raises(UserError, match=rf"^{key}=\S*absent.csv is missing"):
            predicted(run, **files | {key: tmp_path / "absent.csv"})


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_folders_of_typed_files(tmp_path, suffix):
    rest, (users, links) = held_out(shop())
    run = train(tmp_path, rest, *QUICK)
    save(tmp_path, (links, {"user": users}), suffix)
    expected = wavescale.load(run).predict_new(users, links)
    for nodes in ("nodes", f"nodes/user.{suffix}"):
        answer = predicted(run, add_nodes=tmp_path / nodes, add_edges=tmp_path / "edges")
        assert answer.schema == expected.schema
        assert_close(answer, expected, 1e-5)
    with pytest.raises(UserError, match=r"^add_nodes=\S*absent is missing"):
        predicted(run, add_nodes=tmp_path / "absent")


def test_a_lost_store_is_rebuilt(tmp_path):
    for name, table in zip(("edges", "nodes"), REST, strict=True):
        parquet.write_table(table, tmp_path / f"{name}.parquet")
    run = train(tmp_path, "tables", *QUICK, f"data.path={tmp_path}", cache=tmp_path / "cache")
    expected = wavescale.load(run).predict_new(NODES, EDGES)
    shutil.rmtree(tmp_path / "cache")
    assert_close(wavescale.load(run).predict_new(NODES, EDGES), expected, 1e-6)


def test_it_outlives_its_store_and_its_run(tmp_path):
    words = *QUICK, "partition.parts=4", "recipe.labels=true", "recipe.smooth=true"
    run = train(tmp_path, REST, *words, "recipe.select=false", cache=tmp_path / "cache")

    def answers(own):
        return own.explain(REST[1]["id"][:50]), own.predict_new(NODES, EDGES)

    expected, untouched = answers(wavescale.load(run)), wavescale.load(run)
    shutil.rmtree(tmp_path)
    assert answers(untouched) == expected


def test_keys_say_how_other_tables_are_read(tmp_path):
    ids = np.arange(len(REST[1]), dtype=np.uint64) + np.uint64(2**63)
    random = np.random.default_rng(0)
    columns = {"age": random.random(len(ids)), "city": random.choice(["Köln", "Ulm"], len(ids))}
    nodes = pa.table({"account": ids, **columns, "label": REST[1]["label"]})
    edges = pa.table({"payer": ids, "payee": random.permutation(ids), "sum": columns["age"] + 1})
    keys = {
        "id_column": "account",
        "src_column": "payer",
        "dst_column": "payee",
        "weight_column": "sum",
    }
    words = [f"data.{key}={value}" for key, value in keys.items()]
    wavescale.precompute(*words, data=(edges, nodes), store=tmp_path / "store")
    wavescale.train(*QUICK, store=tmp_path / "store", run=(run := tmp_path / "run"))
    predictor = wavescale.load(run, data=keys)
    assert predictor.predict([2**63 + 5])["id"].to_pylist() == [2**63 + 5]
    row, link = {"account": 5, "age": 0.5, "city": "Köln"}, {"payer": 5, "payee": 2**63, "sum": 2}
    expected = predictor.predict_new([row], [link])
    with pytest.raises(UserError, match="must be finite"):
        predictor.predict_new([row | {"age": np.inf}])
    files = {"add_nodes": tmp_path / "new.csv", "add_edges": tmp_path / "links.csv"}
    files["add_nodes"].write_text('account,age,city\n5,"0,5",Köln\n', "cp1252")
    files["add_edges"].write_text(f"payer,payee,sum\n5,{2**63},2\n")
    data = keys | {"encoding": "cp1252", "decimal": "comma"}
    assert_close(predicted(run, **files, data=data), expected, 1e-6)
    files["add_nodes"].write_text("account,age,city\n5,1,Ulm\nTotal,1,\n")
    with pytest.raises(UserError, match="row of totals"):
        predicted(run, **files, data=keys)


def test_a_snapshots_store_is_not_replaced(run, tmp_path):
    predicted(run, data=communities(weighted=True), store=tmp_path / "store")
    with pytest.raises(UserError, match=r"other edges or features.* Name a new folder"):
        predicted(run, data=communities(weighted=True, seed=1), store=tmp_path / "store")


def test_plain_numbers_in_one_step_equal_those_read_by_column(tmp_path, monkeypatch):
    random, count = np.random.default_rng(0), len(REST[1])
    columns = {
        "wide": np.exp(5 * random.standard_normal(count)),
        "whole": pa.array(random.integers(2**40, size=count), mask=random.random(count) < 0.2),
        "single": random.random(count, np.float32),
    }
    nodes = pa.table({"id": REST[1]["id"], "label": REST[1]["label"], **columns})
    predictor = wavescale.load(train(tmp_path, (REST[0], nodes), *QUICK))
    new = with_column(nodes[:50], "id", np.arange(50))
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "__call__", None)
        at_once = predictor.predict_new(new)
    monkeypatch.setattr("wavescale.serving.columns._FEW_ROWS", 0)
    assert predictor.predict_new(new) == at_once
    monkeypatch.undo()
    with pytest.raises(UserError, match=r"Row 1 .* inf in the column single"):
        predictor.predict_new(with_column(new[:1], "single", [np.inf]))


def test_mapped_rows_are_those_that_the_store_reads(tmp_path, monkeypatch):
    monkeypatch.setattr("wavescale.partitioning.shards.BATCH_BYTES", 3000)
    words = "partition.parts=3", "recipe.directed=true", "recipe.select=false", "train.epochs=1"
    store = wavescale.open_store(wavescale.open_run(train(tmp_path, REST, *words)).store)
    channels, nodes = ["phi", "in1", "x"], np.random.default_rng(0).integers(len(REST[1]), size=99)
    rows, expected = MappedRows(store, channels), store.true_values(channels, nodes).numpy()
    np.testing.assert_array_equal(rows(nodes), expected)
    np.testing.assert_array_equal(rows(nodes, range(2, 5)), expected[:, :, 2:5])
