"""Every command on a typed graph."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import wavescale
from tests.jobs.tables import predict, train
from tests.typed.shop import BUYS, FOLLOWS, MADE_BY, QUICK, USES, save, shop, with_column
from wavescale.common.errors import UserError

GRAPH = EDGES, NODES = shop()
BIPARTITE = {key: EDGES[key] for key in (BUYS, MADE_BY, USES)}, NODES


def wide(table, columns):
    """Its vector as a bag of words."""
    values = np.array(table["v"].to_pylist())
    words = values @ np.random.default_rng(0).standard_normal((values.shape[1], columns)) > 1.5
    return with_column(table, "v", list(words.astype(np.float32)))


def assert_alike(ours, theirs, **tolerance):
    assert list(ours) == list(theirs)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], **{"atol": 2e-3} | tolerance)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    graph = EDGES, NODES | {"item": wide(NODES["item"], 300), "user": wide(NODES["user"], 200)}
    return folder, graph, train(folder, graph, "recipe.labels=true")


def test_the_class_is_learned_from_the_other_type(trained):
    folder, _, metrics = trained
    assert metrics["test"] > 0.9
    answers = predict(folder, None, "attention=true")
    np.testing.assert_array_equal(answers["id"], NODES["user"]["id"])
    assert "attention_user-buys-item-made_by-brand" in answers
    shares = [values for name, values in answers.items() if name.startswith("attention_")]
    np.testing.assert_allclose(np.sum(shares, 0), 1, atol=1e-5)


def test_the_report_names_paths_and_each_types_columns(trained):
    wavescale.report(run=trained[0] / "run")
    page = (trained[0] / "run/report.html").read_text()
    assert "<td>user-buys-item-made_by-brand</td>" in page and "<td>brand: v</td>" in page


def test_the_run_alone_makes_the_same_store_again(trained, tmp_path):
    folder, (edges, nodes), _ = trained
    shutil.copytree(folder / "run", tmp_path / "run")
    unknown = {("user", "likes", "shop"): pa.table({"src": [0], "dst": [1]})}
    again = predict(tmp_path, (edges | unknown, nodes), f"store={tmp_path / 'store'}")
    assert (tmp_path / "store").exists()
    assert_alike(again, predict(folder))


def test_the_order_of_a_snapshots_rows_does_not_matter(trained):
    folder, (edges, nodes), _ = trained
    graph = edges, nodes | {"user": nodes["user"].drop_columns(["label", "split"])}
    random, answers = np.random.default_rng(0), []
    for _ in range(2):
        graph = tuple(
            {key: own.take(random.permutation(len(own))) for key, own in reversed(part.items())}
            for part in graph
        )
        answers.append(predict(folder, graph))
    assert_alike(*answers)
    assert np.mean(answers[0]["prediction"] == NODES["user"]["label"].to_numpy()) > 0.9


def test_a_snapshot_without_a_relation_is_refused_but_it_may_be_empty(trained):
    folder, (edges, nodes), _ = trained
    fewer = {key: own for key, own in edges.items() if key != FOLLOWS}
    with pytest.raises(UserError, match="lacks user__follows__user"):
        predict(folder, (fewer, nodes))
    assert (
        len(
            predict(folder, (fewer | {key: edges[key][:0] for key in (FOLLOWS, USES)}, nodes))["id"]
        )
        == 300
    )
    with pytest.raises(UserError, match="no node type user"):
        predict(folder, (edges[FOLLOWS], nodes["user"]))


def test_held_out_labels_change_no_prediction(tmp_path):
    users = NODES["user"]
    is_test = np.array(users["split"]) == "test"
    other = with_column(users, "label", (users["label"].to_numpy() + is_test) % 3)
    answers = []
    for name, table in (("a", users), ("b", other)):
        train(tmp_path / name, (EDGES, NODES | {"user": table}), "recipe.labels=true")
        answers.append(predict(tmp_path / name))
    assert_alike(*answers, atol=0, rtol=0)


def test_rows_that_the_store_lacks_are_computed(tmp_path):
    split = [part * (at % 3 > 0) for at, part in enumerate(NODES["user"]["split"].to_pylist())]
    nodes = {"user": with_column(NODES["user"], "split", split), "item": wide(NODES["item"], 300)}
    keys, answers = save(tmp_path / "in", (EDGES, NODES | nodes)), []
    for keep in ("labelled", "all"):
        words = *QUICK, f"keep={keep}", "recipe.select=false", "recipe.labels=true"
        wavescale.train(*words, run=tmp_path / keep / "run", **keys)
        answers.append(predict(tmp_path / keep, None, "keep=all"))
    assert len(answers[0]["id"]) == 300
    assert_alike(*answers, atol=0.02)


@pytest.mark.parametrize("model", ["gsan", "scgcn", "sign"])
def test_other_models_read_the_paths(tmp_path, model):
    keys = {"run": tmp_path / "run", "cache": tmp_path}
    metrics = wavescale.train(f"model={model}", "train.epochs=60", data=BIPARTITE, **keys)
    assert metrics["test"] > 0.6  # A user's own features say nothing, and a guess has a third.


def test_a_whole_graph_model_needs_edges_among_the_targets(tmp_path):
    with pytest.raises(UserError, match="only edges from user to user"):
        wavescale.train("model=gcn", data=BIPARTITE, run=tmp_path / "run", cache=tmp_path)


def test_several_labels_tune_and_leaderboard(tmp_path):
    tags = np.eye(3)[NODES["user"]["label"].to_numpy()] @ [[1, 0], [1, 1], [0, 1]]
    users = with_column(NODES["user"], "label", list(tags))
    keys = save(tmp_path / "in", (BIPARTITE[0], NODES | {"user": users})) | {"cache": tmp_path}
    board = wavescale.leaderboard(
        *QUICK, "data.metric=f1", "seeds=2", run=tmp_path / "board", **keys
    )
    assert board["test"] > 0.9
    assert wavescale.tune(*QUICK, "data.metric=f1", "trials=2", run=tmp_path / "tune", **keys)


def test_a_run_without_relations_ignores_the_type_column_of_a_snapshot(tmp_path):
    edges, users = EDGES[FOLLOWS], NODES["user"]
    train(tmp_path, (edges, users))
    typed = with_column(with_column(edges, "type", ["a", "b"] * 150), "price", np.arange(300.0))
    assert_alike(predict(tmp_path, (typed, users)), predict(tmp_path), atol=0)


def test_a_snapshots_unknown_relation_is_left_out(tmp_path, caplog):
    edges = with_column(EDGES[FOLLOWS], "type", ["a", "b", "c"] * 100)
    train(tmp_path, (edges, wide(NODES["user"], 200)), f"store={tmp_path / 'store'}")
    more = pa.concat_tables([edges, pa.table({"src": [0], "dst": [2], "type": ["d"]})])
    assert_alike(predict(tmp_path, (more, wide(NODES["user"], 200))), predict(tmp_path))
    assert "new category: 1 in type" in caplog.text


@pytest.mark.parametrize(
    ("name", "words", "least"),
    [
        ("typed/dblp", (), 0.93),
        ("tables/fraud", ("recipe.select=false", "recipe.labels=true"), 0.6),
    ],
)
def test_on_larger_graphs(real_graphs, tmp_path, name, words, least):
    keys = {"data.path": real_graphs / name, "run": tmp_path / "run", "cache": tmp_path}
    assert wavescale.train("data=tables", *words, **keys)["valid"] > least
    wavescale.predict(run=tmp_path / "run", out=tmp_path / "out.parquet")
    assert parquet.read_metadata(tmp_path / "out.parquet").num_rows in (4057, 40_000)


def test_a_rare_class_gets_short_single_models(tmp_path):
    users = NODES["user"]
    graph = {FOLLOWS: EDGES[FOLLOWS], ("user", "pays", "user"): EDGES[FOLLOWS][:100]}
    nodes = {"user": with_column(users, "label", (np.arange(300) % 23 == 0).astype(int))}
    metrics = wavescale.train(data=(graph, nodes), run=tmp_path / "run", cache=tmp_path / "cache")
    tried = [each["name"] for each in metrics["recipes"]["tried"]]
    assert tried[:3] == ["base", "labels", "labels-none"]
    assert not metrics["model"]["ensemble"]
    assert not metrics["recipes"]["channels"]["relay"]


def test_the_command_ends_without_a_teardown_and_with_all_its_output(tmp_path):
    keys = save(tmp_path / "in", (EDGES, NODES)) | {"train.epochs": 1, "run": tmp_path / "run"}
    script = (
        "import atexit, wavescale.jobs.cli as cli; atexit.register(print, 'torn down'); cli.main()"
    )
    words = [f"{key}={value}" for key, value in keys.items()]
    output = subprocess.check_output([sys.executable, "-c", script, "train", "--json", *words])
    assert json.loads(output)["test"] == wavescale.inspect(tmp_path / "run")["test"]
