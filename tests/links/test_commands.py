"""Link runs through the commands and the predictor."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import csv, parquet

import wavescale
from tests.links.shops import BUYS, QUICK, by_id, friendships, purchases, shop, train
from wavescale.links import pipeline
from wavescale.links.reach import Reach

EDGES = purchases()
NAMED = EDGES | {
    "src": [f"u{user}" for user in EDGES["src"]],
    "dst": [f"item {item}" for item in EDGES["dst"]],
}


def write_shop(folder, edges):
    (folder / "edges").mkdir(parents=True, exist_ok=True)
    csv.write_csv(pa.table(edges), folder / "edges/user__buys__item.csv")
    return "data=tables", f"data.path={folder}"


def listed(edges, *parts):
    lists = {}
    for head, tail, part in zip(edges["src"], edges["dst"], edges["split"], strict=True):
        if part in parts:
            lists.setdefault(head, set()).add(tail)
    return lists


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    wavescale.train(*QUICK, *write_shop(folder, NAMED), run=folder / "run", cache=folder / "cache")
    return folder / "run"


def predict(run, out, *words):
    wavescale.predict(*words, run=run, out=out / "out.parquet", overwrite=True)
    return parquet.read_table(out / "out.parquet")


def recall_and_ndcg(lists, held):
    gains = 1 / np.log2(np.arange(20) + 2)
    hits = {user: np.isin(lists[user][:20], [*own]) for user, own in held.items()}
    return {
        "recall@20": np.mean([hits[user].sum() / len(own) for user, own in held.items()]),
        "ndcg@20": np.mean([gains @ hits[u] / gains[: len(own)].sum() for u, own in held.items()]),
    }


def test_the_metrics_are_those_of_the_written_lists(run, tmp_path):
    table, metrics = predict(run, tmp_path), wavescale.open_run(run).metrics
    assert table.column_names == ["id", "rank", "candidate", "score"]
    assert table["rank"].to_pylist() == [*range(1, 21)] * 300
    assert (np.diff(table["score"].to_numpy().reshape(300, 20)) <= 0).all()
    lists, known, held = by_id(table), listed(NAMED, "train", "valid"), listed(NAMED, "test")
    assert not any(known[user] & {*own} for user, own in lists.items())
    assert metrics["scores"]["test"] == pytest.approx(recall_and_ndcg(lists, held))
    assert metrics["test"] > 0.95 and metrics["valid"] > 0.9

    items = sorted({*NAMED["dst"]})
    items.sort(key=lambda item: -sum(item in own for own in known.values()))
    popular = {user: [item for item in items if item not in own] for user, own in known.items()}
    assert metrics["baseline"]["test"] == pytest.approx(recall_and_ndcg(popular, held))


def test_the_lists_kept_from_the_test_are_those_that_would_be_made(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "run/lists.safetensors").unlink()
    kept, made = (wavescale.load(own).predict(top_k=7) for own in (run, tmp_path / "run"))
    assert len(listed(NAMED, "test")) < 300
    assert kept.drop_columns("score").equals(made.drop_columns("score"))
    np.testing.assert_allclose(kept["score"], made["score"], atol=1e-5)


def test_pairs_get_the_scores_of_the_lists_in_their_own_order(run, tmp_path):
    table = predict(run, tmp_path, "top_k=3", "ids=[u7,u2]")
    assert table["id"].to_pylist() == ["u7"] * 3 + ["u2"] * 3
    asked = table.take([4, 0, 5, 0])
    pairs = pa.table({"User_ID": asked["id"], "note": ["a"] * 4, "item_id": asked["candidate"]})
    csv.write_csv(pairs, tmp_path / "pairs.csv", csv.WriteOptions(delimiter=";"))
    for found in (
        predict(run, tmp_path, f"pairs={tmp_path}/pairs.csv"),
        wavescale.load(run).predict(pairs=pairs.to_pandas()),
    ):
        assert found.drop_columns("score").equals(asked.select(["id", "candidate"]))
        np.testing.assert_allclose(found["score"], asked["score"], atol=1e-4)


def test_lists_are_nearly_those_of_scoring_every_pair(tmp_path):
    edges = purchases(1500, 3000, 15, groups=30)
    train(shop(edges), tmp_path)
    predictor, known, items = (
        wavescale.load(tmp_path),
        listed(edges, "train", "valid"),
        {*edges["dst"]},
    )
    lists, shared = by_id(predictor.predict(range(20))), 0
    for user, own in lists.items():
        new = np.array([*items - known[user]])
        scores = predictor.predict(pairs={"src": [user] * len(new), "dst": new})["score"]
        shared += np.isin(new[np.argsort(scores)[-20:]], own).sum()
    assert shared >= 0.97 * 400


def test_a_list_longer_than_the_catalogue_has_every_new_item(run):
    found = by_id(wavescale.load(run).predict(["u1"], top_k=1000))["u1"]
    assert sorted(found) == sorted({*NAMED["dst"]} - listed(NAMED, "train", "valid")["u1"])


def test_a_new_user_gets_items_like_those_given(run, tmp_path):
    edges = {"src": ["ann", "bo", "ann", "ann"], "dst": ["item 3", "item 14", "item 13", "item 3"]}
    table = wavescale.load(run).predict_new(edges=edges, top_k=5)
    groups = {user: {int(item[5:]) % 10 for item in own} for user, own in by_id(table).items()}
    assert groups == {"ann": {3}, "bo": {4}}
    assert not {"item 3", "item 13"} & {*by_id(table)["ann"]}
    csv.write_csv(pa.table(edges), tmp_path / "new.csv")
    assert predict(run, tmp_path, f"add_edges={tmp_path}/new.csv", "top_k=5").equals(table)
    scored = wavescale.load(run).predict_new(
        {"id": ["bo", "cy", "ann"]}, {BUYS: edges}, pairs=table
    )
    np.testing.assert_allclose(scored["score"], table["score"], atol=1e-4)


def test_a_stored_user_gets_further_edges_on_top(run):
    predictor, known = wavescale.load(run), listed(NAMED, "train", "valid")["u1"]
    before = predictor.predict(["u1"], 30)
    again = predictor.predict_new(edges=[("u1", min(known))], top_k=30)
    np.testing.assert_allclose(again["score"], before["score"], atol=1e-4)
    taken = before["candidate"][0].as_py()
    after = by_id(predictor.predict_new(edges={"buys": {"src": ["u1"], "dst": [taken]}}))["u1"]
    assert not {taken, *known} & {*after} and after[0].endswith("1")


@pytest.mark.parametrize("header", [True, False])
def test_files_named_train_and_test_are_the_split(tmp_path, header):
    (folder := tmp_path / "user__buys__item").mkdir()
    for part, rows in (("train", EDGES["split"] != "test"), ("test", EDGES["split"] == "test")):
        table = pa.table({end: EDGES[end][rows] for end in ("src", "dst")})
        csv.write_csv(table, folder / f"Shop_{part}.csv", csv.WriteOptions(include_header=header))
    task = wavescale.train(*QUICK, "data=tables", f"data.edges={folder}", run=tmp_path / "run")[
        "task"
    ]
    assert (task["relation"], task["split"]) == ([*BUYS], "given")
    assert task["edges"]["test"] == (EDGES["split"] == "test").sum()


def test_without_a_split_no_known_edge_is_listed(tmp_path):
    edges = purchases(split=False)
    assert train(shop(edges), tmp_path)["test"] > 0.9
    lists = by_id(wavescale.load(tmp_path).predict())
    assert not any(item in lists[user] for user, item in zip(*edges.values(), strict=True))


def test_features_and_other_relations_find_items_without_edges(tmp_path):
    edges, items = purchases(), np.arange(200)
    edges["split"] = np.where(
        edges["dst"] < 30, "test", np.where(edges["dst"] < 50, "valid", "train")
    )
    bare = shop(edges, item={"id": items})
    described = shop(edges, item={"id": items, "kind": [f"k{item % 10}" for item in items]})
    related = bare[0] | {("item", "in", "shelf"): pa.table({"src": items, "dst": items % 10})}, None
    graphs = {"bare": bare, "described": described, "related": related}
    recall = {name: train(own, tmp_path / name)["test"] for name, own in graphs.items()}
    assert recall["bare"] < 0.4 and min(recall["described"], recall["related"]) > 0.8
    with pytest.raises(wavescale.UserError, match="columns of the type item"):
        wavescale.load(tmp_path / "described").predict_new({"id": [900], "kind": ["k1"]})


def test_one_type_is_ranked_against_negatives_and_new_nodes_by_their_features(tmp_path):
    edges, ids = friendships(), np.arange(400)
    nodes = pa.table({"id": ids, "town": [f"t{node % 20}" for node in ids], "label": ids % 20})
    metrics = train((pa.table(edges), nodes), tmp_path)
    assert [*metrics["scores"]["test"]] == ["mrr", "hits@1", "hits@10", "hits@20"]
    assert metrics["baseline"]["name"] == "common neighbours"
    assert metrics["scores"]["test"]["hits@10"] > 0.95 > metrics["baseline"]["test"]["hits@10"]
    predictor = wavescale.load(tmp_path)
    assert all(len({*own} - {node}) == 20 for node, own in by_id(predictor.predict()).items())
    new = {"id": [900, 901], "town": ["t3", "t8"]}
    lists = by_id(predictor.predict_new(new, {"src": [28, 900], "dst": [901, 901]}, top_k=5))
    assert {node: {other % 20 for other in own} for node, own in lists.items()} == {
        900: {3},
        901: {8},
    }


def test_one_relation_of_a_table_or_of_hetero_data_is_chosen(tmp_path):
    from torch_geometric.data import HeteroData

    good, noise = friendships(), friendships(groups=1)
    tables = [
        pa.table(own | {"type": [name] * len(own["src"])})
        for name, own in (("a", good), ("b", noise))
    ]
    graph = pa.concat_tables(tables), None
    with pytest.raises(wavescale.UserError, match=r"data\.relation: node__a__node, node__b__node"):
        train(graph, tmp_path / "none")
    scores = [train(graph, tmp_path / name, f"data.relation={name}")["test"] for name in "ab"]
    assert scores[0] > 3 * scores[1]

    data, ends = HeteroData(), torch.tensor(np.stack([EDGES["src"], EDGES["dst"]]))
    data[BUYS].edge_index, data["item", "rev_buys", "user"].edge_index = ends, ends.flip(0)
    assert train(data, tmp_path / "hetero")["task"]["relation"] == [*BUYS]


def test_a_snapshot_ranks_from_its_own_edges(run, tmp_path):
    later = {"src": [*NAMED["src"], "ann", "ann"], "dst": [*NAMED["dst"], "item 3", "item 13"]}
    lists = by_id(predict(run, tmp_path, *write_shop(tmp_path / "later", later), "top_k=5"))
    assert len(lists) == 301 and {int(item[5:]) % 10 for item in lists["ann"]} == {3}
    with pytest.raises(wavescale.UserError, match="differs in kind"):
        users = {"id": np.arange(300), "age": np.arange(300) / 7}
        wavescale.predict(data=shop(EDGES, user=users), run=run, out=tmp_path / "other.csv")


def test_a_lost_store_is_rebuilt_unless_the_edges_have_changed(tmp_path):
    words, run = write_shop(tmp_path, EDGES), tmp_path / "run"
    wavescale.train(*QUICK, *words, run=run, cache=tmp_path / "cache")
    before = predict(run, tmp_path)
    shutil.rmtree(tmp_path / "cache")
    assert predict(run, tmp_path).equals(before)
    shutil.rmtree(tmp_path / "cache")
    write_shop(tmp_path, purchases(seed=1))
    with pytest.raises(wavescale.UserError, match="have changed"):
        predict(run, tmp_path)


@pytest.mark.parametrize("graphs", [1, 3, 6])
def test_an_interrupted_store_is_continued(run, tmp_path, monkeypatch, graphs):
    built, plain = [], pipeline.Pipeline.run

    def counted(*arguments):
        built.append(len(built))
        if len(built) == graphs + 1:
            raise KeyboardInterrupt
        return plain(*arguments)

    monkeypatch.setattr(pipeline.Pipeline, "run", counted)
    words = *QUICK, *write_shop(tmp_path, NAMED), f"store={tmp_path}/store", f"run={tmp_path}/run"
    with pytest.raises(KeyboardInterrupt):
        wavescale.train(*words)
    assert wavescale.train(*words)["scores"] == wavescale.open_run(run).metrics["scores"]
    assert len(built) == 7 + 1
    described = wavescale.inspect(tmp_path / "store")
    on_disk = sum(file.stat().st_size for file in (tmp_path / "store").rglob("*.arrow"))
    assert (described["bytes"], described["version"]) == (on_disk, 3)


def test_large_graphs_validate_on_the_graph_of_the_fold(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_PAIRS_TO_SHARE_A_GRAPH", 0)
    monkeypatch.setattr(Reach, "of", lambda *_: Reach(64, 8, 8, 64, 104))
    metrics = train(shop(purchases(seed=3)), tmp_path)
    assert metrics["valid"] > 0.85 and metrics["baseline"]["valid"]["recall@20"] < 0.2


def test_report_tune_and_leaderboard(run, tmp_path):
    wavescale.report(run=run, out=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert f"{wavescale.open_run(run).metrics['test']:.3f}" in page and "Popularity" in page
    words = *QUICK, f"store={wavescale.open_run(run).store}"
    search = wavescale.tune(*words, "trials=3", run=tmp_path / "search")
    assert search["metric"] == "recall@20" and search["valid"] > 0.9
    board = wavescale.leaderboard(f"config={search['config']}", "seeds=2", run=tmp_path / "board")
    assert board["runs"] == 2 and board["test"] > 0.9


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model=gsan"], "one model of data.task=link"),
        (["bank.scales=1"], "bank has no effect"),
        (["data.relation=sells"], "no relation sells.*user__buys__item"),
        (["data.time_column=when"], "when"),
        (["data.split=1"], "one of the splits 0 to 0"),
        (["data.metric=ap"], "leave it out for links"),
        (["memory=490MB"], "memory="),
    ],
)
def test_bad_training_keys_are_explained(tmp_path, words, message):
    with pytest.raises(wavescale.UserError, match=message):
        train(shop(purchases(seed=4)), tmp_path / "run", *words)


def test_bad_requests_are_explained(run, tmp_path):
    predictor = wavescale.load(run)
    store = wavescale.open_run(run).store
    for call, message in [
        (lambda: predictor.predict(["nobody"]), "'nobody'.*predict_new"),
        (lambda: predictor.predict(["u1"], top_k=0), "1 to 5,000"),
        (lambda: predictor.predict(pairs={"src": ["u1"], "dst": ["hat"]}), "no such item"),
        (lambda: predictor.predict_new({"id": ["u1"]}), "already has that node"),
        (lambda: predictor.predict_new(edges={"src": ["ann"], "dst": ["hat"]}), "no such item"),
        (lambda: predictor.predict_new(), "no new nodes"),
        (lambda: predictor.predict(["u1"], top_k=2.0), "a whole number"),
        (lambda: predictor.predict(pairs=[("u1", "item 1", 3)]), "must be a pair"),
        (lambda: predictor.predict_new(edges={("a", "b", "c"): {}}), "only its own relation"),
        (lambda: predict(run, tmp_path, "explain=3"), "explain= is for the labels"),
        (lambda: predict(run, tmp_path, "pairs=absent.csv"), "pairs=.*absent.csv is missing"),
        (lambda: wavescale.train(store=store, run=tmp_path / "x"), "add data.task=link"),
        (lambda: train(shop({"src": [1, 2], "dst": [3, 4]}), tmp_path / "y"), "at least 20"),
    ]:
        with pytest.raises(wavescale.UserError, match=message):
            call()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["one type", "two types"])
def test_a_gpu_agrees_with_the_cpu(tmp_path, kind):
    edges = friendships(100, 5, 5) if kind == "one type" else purchases(80, 90, 12, 3)
    edges["at"] = np.random.default_rng(0).random(len(edges["src"]))  # Times need only one fold.
    graph, metrics = (pa.table(edges), None) if kind == "one type" else shop(edges), {}
    for device in ("cpu", "cuda"):
        words = f"device={device}", f"cache={tmp_path}/{device}-cache", "data.time_column=at"
        metrics[device] = train(graph, tmp_path / device, *words, "train.epochs=30")
    assert metrics["cuda"]["device"] == "cuda"
    assert metrics["cuda"]["test"] == pytest.approx(metrics["cpu"]["test"], abs=0.08)
    scores = [
        predict(tmp_path / "cuda", tmp_path, f"device={own}", "top_k=30")["score"]
        for own in metrics
    ]
    np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.parametrize(
    ("columns", "shift", "words", "relation"),
    [
        (["userId", "movieId"], 0, [], ["user", "edge", "movie"]),
        (["Customer ID", "SKU"], 0, [], ["customer", "edge", "sku"]),
        (
            ["user", "item"],
            0,
            ["data.src_column=item", "data.dst_column=user"],
            ["item", "edge", "user"],
        ),
        (["src", "dst"], 1000, [], ["src", "edge", "dst"]),
        (["src", "dst"], 0, [], ["node", "edge", "node"]),
        (
            ["user", "friend"],
            0,
            ["data.src_column=user", "data.dst_column=friend"],
            ["node", "edge", "node"],
        ),
    ],
)
def test_a_lone_table_of_users_and_items_has_two_types(tmp_path, columns, shift, words, relation):
    edges = purchases(40, 30, 5, 3)
    table = pa.table([edges["src"], edges["dst"] + shift, np.ones(200)], [*columns, "rating"])
    csv.write_csv(table, file := tmp_path / "ratings.csv")
    keys = "data=tables", f"data.edges={file}", *words
    assert wavescale.train(*QUICK, *keys, run=tmp_path / "run")["task"]["relation"] == relation
    assert len(predict(tmp_path / "run", tmp_path, f"pairs={file}")) == 200
