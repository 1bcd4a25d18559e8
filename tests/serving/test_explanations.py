"""Reasons add up, find planted causes, and matter more than others."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import wavescale
from tests.jobs.own_models import Mlp
from tests.serving.graphs import QUICK, assert_close, communities, held_out, predicted, train
from tests.typed.shop import shop, with_column
from wavescale.serving.reasons import Reasons

NODES = 2000
NO_LABELS = "recipe.labels=false", "recipe.smooth=false"


def noise(columns=6):
    """Random edges and columns; a test plants the label."""
    random = np.random.default_rng(0)
    src, dst = np.arange(NODES).repeat(2), random.integers(NODES, size=2 * NODES)
    nodes = {f"c{at}": random.standard_normal(NODES) for at in range(columns)}
    nodes |= {"id": np.arange(NODES), "plan": random.choice(["free", "pro", "team"], NODES)}
    adjacency = np.zeros((NODES, NODES))
    adjacency[src, dst] = adjacency[dst, src] = src != dst
    return pa.table({"src": src, "dst": dst}), nodes, adjacency


def planted(folder, edges, nodes, label, *words):
    """The predictor, and its explanations of some positive nodes."""
    flipped = np.random.default_rng(1).random(NODES) < 0.03
    table = pa.table(nodes | {"label": (label ^ flipped).astype(int)})
    predictor = wavescale.load(train(folder, (edges, table), *words))
    return predictor, predictor.explain(np.flatnonzero(label)[:60], outcome=1).to_pylist()


def share_led_by(rows, **fields):
    return np.mean([fields.items() <= row["reasons"][0].items() for row in rows])


def assert_adds_up(table):
    for row in table.to_pylist():
        distance = pytest.approx(row["score"] - row["baseline"], abs=1e-4)
        assert row["from_own"] + row["from_neighbours"] + row["from_labels"] == distance
        listed = [each["contribution"] for each in row["reasons"]]
        assert sum(listed) + row["other_reasons"] == distance
        assert listed == sorted(listed, key=abs, reverse=True)


@pytest.mark.parametrize(
    "words",
    [
        ("train.epochs=8", "recipe.labels=true"),
        (*QUICK, "data.components=3", "recipe.directed=true"),
        (*QUICK, "recipe.smooth=true", "recipe.select=false", "data.feature_columns=[]"),
        ("model=gsan", "model.alpha=0.5", "train.epochs=8"),
        ("model=scgcn", "train.epochs=8"),
        ("model=sign", "bank.second_order=true", "train.epochs=8"),
        ("model=tests.jobs.own_models:Mlp",),
    ],
    ids=" ".join,
)
def test_all_contributions_add_up_to_the_distance_from_the_baseline(tmp_path, words):
    rest, request = held_out(communities())
    own = {"model": Mlp} if ":" in words[0] else {}
    predictor = wavescale.load(train(tmp_path, rest, *words * (not own), **own), **own)
    stored = predictor.explain(rest[1]["id"][:70], reasons=10_000)
    for table in (stored, predictor.predict_new(*request, explain=10_000)):
        assert_adds_up(table)
        np.testing.assert_allclose(table["other_reasons"], 0, atol=1e-4)
        chance = np.array([row[f"probability_{row['explained']}"] for row in table.to_pylist()])
        np.testing.assert_allclose(1 / (1 + np.exp(-table["score"].to_numpy())), chance, atol=1e-5)
    # The integral is near enough that sharing out its error changes little.
    with mock.patch("wavescale.serving.reasons.Reasons", wraps=Reasons) as made:
        predictor.contributions(np.arange(60))
    missed = []
    for routes, distance, _ in (call.args for call in made.call_args_list):
        pooled = np.hstack([route.topics.pool(own.contributions) for route, own in routes.items()])
        missed += [*abs(distance - pooled.sum(1)) / abs(pooled).sum(1)]
    assert np.median(missed) < 0.02


def test_a_nodes_own_column_is_found(tmp_path):
    edges, nodes, _ = noise()
    _, rows = planted(tmp_path, edges, nodes, (nodes["c3"] < -0.7) & (nodes["c1"] > -2))
    assert share_led_by(rows, source="own", column="c3", level="low", estimated=False) > 0.9
    page = wavescale.report(run=tmp_path / "run")["out"]
    with open(page) as file:  # noqa: PTH123
        assert file.read().split("What moves the scores")[1].split("<td>")[1].startswith("c3<")


def test_a_column_of_the_neighbours_is_found_and_so_is_the_neighbour(tmp_path):
    edges, nodes, adjacency = noise()
    culprit = np.random.default_rng(2).random(NODES) < 0.08
    nodes["plan"] = np.where(culprit, "trial", nodes["plan"])
    _, rows = planted(tmp_path, edges, nodes, adjacency @ culprit > 0, *NO_LABELS)
    assert share_led_by(rows, source="neighbours", column="plan", value="trial") > 0.8
    firsts = [(row["id"], row["neighbours"][0]["id"]) for row in rows]
    assert np.mean([culprit[other] and adjacency[node, other] for node, other in firsts]) > 0.9


def test_the_neighbours_contributions_add_up_to_theirs(tmp_path):
    edges, nodes, adjacency = noise()
    predictor, _ = planted(tmp_path, edges, nodes, adjacency @ nodes["c0"] > 1, *NO_LABELS)
    for row in predictor.explain(range(20), reasons=99).to_pylist():
        assert {each["id"] for each in row["neighbours"]} == set(adjacency[row["id"]].nonzero()[0])
        total = sum(each["contribution"] for each in row["neighbours"])
        assert total == pytest.approx(row["from_neighbours"], abs=0.1, rel=0.05)


def test_labels_nearby_are_found(tmp_path):
    edges, nodes = communities(NODES, width=3)
    nodes = with_column(nodes, "v", np.random.default_rng(0).random(NODES))
    predictor = wavescale.load(train(tmp_path, (edges, nodes)))
    rows = predictor.explain(nodes["id"][:180:3], outcome="A").to_pylist()
    assert share_led_by(rows, source="labels", value="a", level="high") > 0.7


def test_a_word_is_found(tmp_path):
    (edges, nodes, _), random = noise(1), np.random.default_rng(3)
    label, words = random.random(NODES) < 0.3, [f"w{at}" for at in range(400)]
    nodes["note"] = [" ".join([*random.choice(words, 8), "Refund" * own]) for own in label.tolist()]
    _, rows = planted(tmp_path, edges, nodes, label, "data.text_columns=[note]")
    named = [[each["value"] for each in row["reasons"] if each["column"] == "note"] for row in rows]
    assert np.mean([own[0] == "refund" for own in named]) > 0.9
    assert share_led_by(rows, source="own", column="note", estimated=True) > 0.9


def test_a_relation_is_found(tmp_path):
    edges, nodes = shop(900)
    predictor = wavescale.load(train(tmp_path, (edges, nodes), *NO_LABELS, "data.paths=5"))
    table = predictor.explain(nodes["user"]["id"][:60])
    assert_adds_up(table)
    rows = [row for row in table.to_pylist() if row["score"] > 1]
    assert (
        np.mean([row["reasons"][0]["relation"].startswith("user-buys-item") for row in rows]) > 0.9
    )
    bought = edges["user", "buys", "item"].select([0, 1]).to_pylist()
    firsts = [{"src": row["id"], "dst": row["neighbours"][0]["id"]} for row in rows]
    assert np.mean([each in bought for each in firsts]) > 0.9 and len(rows) > 40


def test_removing_the_top_reasons_moves_a_score_more_than_removing_others(tmp_path):
    edges, nodes, _ = noise(12)
    names, random = [f"c{at}" for at in range(12)], np.random.default_rng(0)
    label = (
        sum(nodes[name] * weight for name, weight in zip(names, random.random(12), strict=True)) > 0
    )
    predictor, _ = planted(tmp_path, edges, nodes, label)
    new = {name: nodes[name][:50] for name in nodes} | {"id": NODES + np.arange(50)}
    links = {"src": new["id"].repeat(4), "dst": random.integers(NODES, size=200)}
    rows = predictor.predict_new(new, links, explain=30)

    def moved(chosen):
        kept = {n: np.where([n in own for own in chosen], 0, new[n]) for n in names}
        after = predictor.predict_new(new | kept, links, explain=1)["score"]
        return np.subtract(rows["score"], after)

    own = [[r for r in row if r["source"] == "own"][:2] for row in rows["reasons"].to_pylist()]
    top = moved([[each["column"] for each in row] for row in own])
    others = moved([random.choice(names, 2, replace=False) for _ in own])
    assert abs(top).mean() > 1.5 * abs(others).mean()
    assert np.corrcoef(top, [sum(each["contribution"] for each in row) for row in own])[0, 1] > 0.9


def test_a_regression_is_explained_in_its_own_units(tmp_path):
    edges, nodes, _ = noise()
    table = pa.table(nodes | {"label": 1e7 + 50 * nodes["c2"] + 20 * nodes["c4"]})
    rows = wavescale.load(train(tmp_path, (edges, table))).explain(range(50), reasons=99)
    np.testing.assert_allclose(rows["score"], rows["prediction"])
    found = [
        next(r["contribution"] for r in own if (r["source"], r["column"]) == ("own", "c2"))
        for own in rows["reasons"].to_pylist()
    ]
    assert abs(found - 50 * nodes["c2"][:50]).mean() < 8
    np.testing.assert_allclose(rows["baseline"], 1e7, atol=15)


def test_the_command_writes_them_and_keeps_text_inert(tmp_path):
    edges, nodes = communities()
    graph = edges, nodes.rename_columns({"v": "=v"})
    run = train(tmp_path, graph, *QUICK)
    predictor = wavescale.load(run)
    for keys in ({"ids": ["n7", "n3"]}, {"split": "test"}, {"data": held_out(graph)[0]}):
        table = predicted(run, explain=3, outcome="b", **keys)
        assert_adds_up(table)
        assert {*table["explained"].to_pylist()} == {"b"}
    assert_close(predicted(run, explain=3, ids=["n7"]), predictor.explain(["n7"], 3), 1e-4)
    wavescale.predict(run=run, out=tmp_path / "why.csv", explain=30, ids=["n7"])
    (row,) = csv.read_csv(tmp_path / "why.csv").to_pylist()
    assert "own =v[0] " in row["reasons"] and row["neighbours"].startswith("node n")
    with pytest.raises(wavescale.UserError, match="one of a, b, c"):
        predictor.explain(["n7"], outcome="z")


def test_each_of_several_labels_is_explained_by_its_own_column(tmp_path):
    edges, nodes, _ = noise()
    table = pa.table(nodes | {"is_a": nodes["c1"] > 0, "is_b": nodes["c4"] > 0})
    predictor = wavescale.load(train(tmp_path, (edges, table), "data.label_column=is_*"))
    for outcome, column in (("is_a", "c1"), ("is_b", "c4")):
        rows = predictor.explain(np.flatnonzero(nodes[column] > 0.5)[:40], outcome=outcome)
        assert_adds_up(rows)
        assert share_led_by(rows.to_pylist(), source="own", column=column, level="high") > 0.9
