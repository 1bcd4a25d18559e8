"""The commands as a user runs them, on a small graph of their own."""

import base64
import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import wavescale
from wavescale import UserError
from wavescale.jobs.commands import COMMANDS
from wavescale.jobs.report.findings import examine

NAMES = np.array(["=cmd()", "<script>alert(1)</script>", "$größe^$"])
NODES = 240
QUICK = ("model=gsan", "train.epochs=25")


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "wavescale", *map(str, words)], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """Three communities, named by text ids, with a run trained on them."""
    folder, random = tmp_path_factory.mktemp("größe, a=b"), np.random.default_rng(0)
    classes = random.integers(3, size=NODES)
    ids = np.array([f"{index:04}" for index in random.permutation(NODES)])
    src, dst = random.integers(NODES, size=(2, 3000))
    kept = (classes[src] == classes[dst]) | (random.random(3000) < 0.05)
    features = {f"f{k}": (classes == k) + random.normal(0, 0.5, NODES) for k in range(3)}
    split = random.choice(["train", "valid", "test", None], NODES, p=[0.3, 0.15, 0.15, 0.4])
    nodes = pa.table({"key": ids, "label": NAMES[classes], "split": list(split), **features})
    edges = pa.table({"src": ids[src[kept]], "dst": ids[dst[kept]]})
    csv.write_csv(nodes, folder / "nodes.csv")
    csv.write_csv(edges, folder / "edges.csv")
    files = ["data=tables", f"data.edges={folder}/edges.csv", f"data.nodes={folder}/nodes.csv"]
    data = [*files, "data.id_column=key"]
    metrics = wavescale.train(*data, *QUICK, run=folder / "run")
    return SimpleNamespace(
        nodes=nodes,
        edges=edges,
        ids=ids,
        data=data,
        files=files,
        run=folder / "run",
        metrics=metrics,
    )


def predictions(run, out, *words, **settings):
    wavescale.predict(*words, run=run, out=out, **settings)
    return parquet.read_table(out)


def probabilities(table):
    table = table.sort_by("id")
    return np.stack([table[f"probability_{name}"].to_numpy() for name in NAMES])


def test_predictions_come_under_the_users_ids_and_give_the_reported_score(graph, tmp_path):
    table = predictions(graph.run, tmp_path / "p.parquet")
    assert sorted(table["id"].to_pylist()) == sorted(graph.ids)
    predicted = {row["id"]: row["prediction"] for row in table.to_pylist()}
    tested = [row for row in graph.nodes.to_pylist() if row["split"] == "test"]
    accuracy = np.mean([predicted[row["key"]] == row["label"] for row in tested])
    assert accuracy == pytest.approx(graph.metrics["test"])
    assert accuracy > 0.9


def test_chosen_ids_come_in_their_order(graph, tmp_path):
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbf0100\r\n\r\n0007\r\n")
    listed = predictions(graph.run, tmp_path / "a.parquet", "ids=[0100,0007]", "embeddings=true")
    filed = predictions(
        graph.run, tmp_path / "b.parquet", ids_file=tmp_path / "ids.txt", embeddings=True
    )
    assert listed["id"].to_pylist() == ["0100", "0007"]
    assert listed.equals(filed)
    with pytest.raises(UserError, match="'7'"):
        predictions(graph.run, tmp_path / "c.parquet", "ids=[7]")


def test_a_snapshot_is_encoded_like_the_training_graph(graph, tmp_path):
    # Far-off isolated nodes would shift every feature if the encoding were fitted again.
    strangers = pa.table({"key": ["x", "y"], **{f"f{k}": [90.0, 70.0] for k in range(3)}})
    nodes = pa.concat_tables([strangers, graph.nodes.select(strangers.column_names)[::-1]])
    new = predictions(graph.run, tmp_path / "new.parquet", data=(graph.edges, nodes))
    old = predictions(graph.run, tmp_path / "old.parquet")
    np.testing.assert_allclose(probabilities(new)[:, :NODES], probabilities(old), atol=5e-3)
    assert new.num_rows == NODES + 2


def test_every_node_is_predicted_from_a_store_of_the_labelled(graph, tmp_path):
    run, model = tmp_path / "run", (*QUICK, "model.alpha=0")
    wavescale.train(*graph.data, *model, keep="labelled", run=run)
    stored = predictions(run, tmp_path / "stored.parquet")
    assert stored.num_rows == NODES - graph.nodes["split"].null_count
    covered = predictions(run, tmp_path / "all.parquet", keep="all")
    named = predictions(run, tmp_path / "named.parquet", *graph.files)
    wavescale.precompute(*graph.data, store=tmp_path / "whole")
    whole = predictions(run, tmp_path / "whole.parquet", store=tmp_path / "whole")
    for table in (covered, named):
        np.testing.assert_allclose(probabilities(table), probabilities(whole), atol=5e-3)


def test_a_moved_store_is_asked_for_and_another_is_refused(graph, tmp_path):
    store, run = tmp_path / "store", tmp_path / "run"
    wavescale.precompute(*graph.data, store=store)
    with pytest.raises(UserError, match=r"bank\.scales=3"):
        wavescale.train(*QUICK, "bank.scales=4", store=store, run=run)
    wavescale.train(*QUICK, store=store, run=run)
    shutil.move(store, tmp_path / "moved")
    with pytest.raises(UserError, match="store="):
        predictions(run, tmp_path / "p.parquet")
    wavescale.precompute(data="synthetic", store=store, **{"data.scale": 0.001})
    with pytest.raises(UserError, match="not the store"):
        predictions(run, tmp_path / "p.parquet")
    assert predictions(run, tmp_path / "p.parquet", store=tmp_path / "moved").num_rows == NODES


def test_a_run_keeps_its_labels_and_a_snapshot_brings_its_own(graph, tmp_path):
    store, run = tmp_path / "store", tmp_path / "run"
    recipes = ("recipe.labels=true", "recipe.smooth=true", "recipe.select=false", "train.epochs=9")
    wavescale.train(*graph.data, *recipes, store=store, run=run)

    def predicted(*words):
        return probabilities(predictions(run, tmp_path / "p.parquet", *words, overwrite=True))

    def with_nodes(name, nodes):
        csv.write_csv(nodes, tmp_path / name)
        return [*graph.data, f"data.nodes={tmp_path / name}"]

    before = predicted()
    other = with_nodes("other.csv", graph.nodes.set_column(1, "label", graph.nodes["label"][::-1]))
    unlabelled = with_nodes("none.csv", graph.nodes.drop_columns(["label", "split"]))
    wavescale.precompute(*other, store=store)
    for words in ([], [f"store={store}"], graph.data, unlabelled):
        np.testing.assert_array_equal(predicted(*words), before)
    assert abs(predicted(*other) - before).max() > 0.1

    wavescale.precompute(*other, store=store, overwrite=True)
    for refused in (predicted, lambda: wavescale.report(run=run)):
        with pytest.raises(UserError, match="no longer has the labels"):
            refused()
    wavescale.train(*graph.data, *recipes, store=store, run=run)
    np.testing.assert_array_equal(predicted(), before)


def test_inspect_finds_an_altered_model(graph, tmp_path):
    run = shutil.copytree(graph.run, tmp_path / "run")
    assert wavescale.inspect(run)["test"] == graph.metrics["test"]
    content = bytearray((run / "model.safetensors").read_bytes())
    content[-1] ^= 1
    (run / "model.safetensors").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        wavescale.inspect(run)


def test_the_report_is_self_contained_and_keeps_names_as_text(graph, tmp_path):
    wavescale.report(run=graph.run)
    page = (graph.run / "report.html").read_text()
    images = re.findall(r'src="([^"]*)"', page)
    assert len(images) >= 5
    assert all(image.startswith("data:image/svg+xml;base64,") for image in images)
    drawn = "".join(base64.b64decode(image.partition(",")[2]).decode() for image in images)
    assert "<script" not in page + drawn
    assert "$größe^$" in drawn
    assert f"{100 * graph.metrics['test']:.1f}%" in page
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UserError, match="not a report"):
        wavescale.report(run=graph.run, out=tmp_path / "mine.html")


def test_the_reports_figures_match_a_plain_count(graph):
    run = wavescale.open_run(graph.run)
    findings = examine(run, wavescale.open_store(run.store))
    confusion = findings.confusion()
    assert confusion.trace() / confusion.sum() == pytest.approx(graph.metrics["test"])
    np.testing.assert_allclose(sum(findings.attention.values()), 1, atol=1e-5)
    label = dict(zip(graph.ids, graph.nodes["label"].to_pylist(), strict=True))
    pairs = {(e["src"], e["dst"]) for e in graph.edges.to_pylist() if e["src"] != e["dst"]}
    pairs |= {(dst, src) for src, dst in pairs}
    tested = [row["key"] for row in graph.nodes.to_pylist() if row["split"] == "test"]
    shares = [np.mean([label[a] == label[b] for a, b in pairs if a == key]) for key in tested]
    np.testing.assert_allclose(np.sort(findings.homophily), np.sort(shares))


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_other_tasks_are_predicted_and_reported(graph, tmp_path, task):
    first, second = (graph.nodes[name].to_numpy() for name in ("f0", "f1"))
    targets = {"y_a": first + second / 2, "y_b": second - first / 2}
    if task == "multilabel":
        targets = {name: (values > 0.5).astype(int) for name, values in targets.items()}
    nodes = pa.table({"id": graph.ids, "f0": first, "f1": second, **targets})
    run = tmp_path / "run"
    wavescale.train("data.label_column=y_*", "train.epochs=3", data=(graph.edges, nodes), run=run)
    assert wavescale.predict(run=run, out=tmp_path / "p.csv")["rows"] == NODES
    assert csv.read_csv(tmp_path / "p.csv").num_rows == NODES
    wavescale.report(run=run)
    assert ("RMSE" if task == "regression" else "ROC AUC") in (run / "report.html").read_text()


def test_json_is_all_that_reaches_standard_output(graph):
    done = command("train", *graph.data, *QUICK, f"run={graph.run}", "--json")
    assert json.loads(done.stdout) == graph.metrics


def test_a_dry_run_writes_nothing(graph, tmp_path):
    plan = wavescale.precompute(*graph.data, store=tmp_path / "store", dry_run=True)
    assert plan["nodes"] == NODES
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit"], "Unknown command"),
        (["train", "data=cora"], "run=DIR"),
        (["train", "run=r"], "data is missing"),
        (["inspect", "/absent/a=b"], "no store or run at /absent/a=b"),
    ],
)
def test_a_mistake_exits_with_2_and_no_traceback(words, message):
    done = command(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_help_lists_the_keys_without_importing_torch():
    script = (
        "import sys; from wavescale.jobs.cli import main, COMMANDS\n"
        "main(['--help']); [main([name, '--help']) for name in COMMANDS]\n"
        "assert not {'torch', 'numpy', 'pyarrow', 'ray', 'hydra'} & sys.modules.keys()"
    )
    text = subprocess.check_output([sys.executable, "-c", script], text=True)
    for expected in (*COMMANDS, "train.lr=", "data.edges=", "model.alpha=", "top_k="):
        assert expected in text


def test_cora_scores_81_percent_on_two_workers(pyg_root, tmp_path):
    data = ("data=cora", f"data.root={pyg_root}")
    done = command("train", *data, "model=gsan", "workers=2", f"run={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "metrics.json").read_text())["test"] >= 0.81


def test_a_graph_without_features_trains_from_ogbs_layout(real_graphs, tmp_path):
    data = ("data=ogb", f"data.path={real_graphs}/ogb/arxiv_structure")
    metrics = wavescale.train(*data, "model=gsan", "train.epochs=1", run=tmp_path)
    assert metrics["test"] > 1 / 40
    assert wavescale.predict(run=tmp_path, out=tmp_path / "p.parquet", top_k=1)["rows"] == 169_343
