"""A run outlives its cached store, a snapshot leaves none, and `inspect` lists them."""

import json
import os
import shutil
import time
from datetime import datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import wavescale
from tests.jobs.tables import edges_within, graph
from tests.typed.shop import save, shop, with_column
from wavescale import UserError
from wavescale.common.folders import Folder
from wavescale.common.resources import cache_folder
from wavescale.datasets import fingerprints
from wavescale.jobs.cli import main
from wavescale.jobs.commands.cache import temporary_store
from wavescale.store.files import from_matrix

NODES = 400
CLASSES = np.arange(NODES) % 3
RANDOM = np.random.default_rng(0)
X = CLASSES + RANDOM.standard_normal(NODES)
WORDS = RANDOM.random((NODES, 300)) < 0.03 + 0.04 * (np.arange(300) % 3 == CLASSES[:, None])
EDGES = edges_within(CLASSES, 6, share=0.7)
TABLES = "data=tables", "data.edges=edges.parquet", "data.nodes=nodes.parquet"
RECIPES = "recipe.labels=true", "recipe.smooth=true", "recipe.select=false"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    write()


def write(edges=EDGES, **columns):
    """With a column that is left out, and no split."""
    label = pa.array(CLASSES, mask=np.arange(NODES) >= 300)
    nodes = graph(edges, **{"x": X, "constant": np.ones(NODES), "label": label} | columns)[1]
    parquet.write_table(edges, "edges.parquet")
    parquet.write_table(nodes, "nodes.parquet")


def train(*words, run="run"):
    wavescale.train("train.epochs=3", *words, run=run)
    return wavescale.open_run(run)


def predict(*words, run="run"):
    wavescale.predict(*words, "out=out.parquet", "overwrite=true", run=run)
    return parquet.read_table("out.parquet").sort_by("id")


def cached_files():
    return {path: path.read_bytes() for path in cache_folder().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        (*RECIPES, "recipe.directed=true", "recipe.relay=true"),
        (*RECIPES, "partition.parts=4", "keep=labelled", "cache=elsewhere"),
        (
            "model=gsan",
            "model.alpha=0.5",
            "keep=labelled",
            "data.components=8",
            "data.normalize=standard",
        ),
    ],
)
def test_a_lost_store_is_rebuilt_as_it_was(words, monkeypatch, tmp_path):
    write(words=from_matrix(WORDS.astype(np.float32)))
    run = train(*TABLES, *words)
    before = predict()
    shutil.rmtree(run.store)
    monkeypatch.chdir(tmp_path / "run")
    assert predict(run=".") == before
    assert run.compressed and wavescale.open_store(run.store).fingerprint == run.store_fingerprint


def test_a_typed_store_is_rebuilt(tmp_path):
    edges, nodes = shop()
    words = RANDOM.random((len(nodes["item"]), 300)) < 0.05
    nodes |= {"item": with_column(nodes["item"], "v", list(words.astype(np.float32)))}
    keys = save(tmp_path / "shop", (edges, nodes))
    run = train(*(f"{key}={value}" for key, value in keys.items()), *RECIPES)
    before = predict()
    shutil.rmtree(cache_folder())
    assert run.type_projections and predict() == before


def test_a_run_on_another_machine_rebuilds_once_in_that_cache(monkeypatch, tmp_path):
    train("data=synthetic", "data.scale=0.003", "recipe.select=false")
    before = predict()
    shutil.rmtree(tmp_path / "home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert Path(wavescale.report(run="run")["out"]).exists()
    with mock.patch("wavescale.jobs.commands.run_store.build_store", side_effect=AssertionError):
        assert predict() == before
    assert len(wavescale.inspect()["stores"]) == 1 and not (tmp_path / "home").exists()


def test_runs_that_shared_a_store_keep_their_answers_in_another_order():
    runs = [
        train(*TABLES, *RECIPES, "partition.parts=4", f"data.seed={seed}", run=f"run{seed}")
        for seed in (0, 1)
    ]
    before = [predict(run=name)["probability_0"] for name in ("run1", "run0")]
    shutil.rmtree(runs[0].store)
    after = [predict(run=name)["probability_0"] for name in ("run1", "run0")]
    assert wavescale.open_store(runs[0].store).fingerprint != runs[0].store_fingerprint
    np.testing.assert_allclose(after, before, atol=1e-3)


def test_a_store_that_has_lost_a_file_is_rebuilt():
    run, before = train(*TABLES, *RECIPES), predict()
    next(Path(run.store).glob("graph/order-*")).unlink()
    assert predict() == before


def test_a_changed_or_missing_source_is_named_and_the_remedies_work():
    run, before = train(*TABLES, *RECIPES), predict()
    shutil.rmtree(run.store)
    for change, cause in (
        (lambda: Path("nodes.parquet").unlink(), r"rebuilt from data=tables .*nodes\.parquet"),
        (lambda: write(label=CLASSES[::-1]), "labels or splits have changed"),
        (lambda: write(x=X + 1), "edges or features have changed"),
        (lambda: write(EDGES[1:]), "edges or features have changed"),
    ):
        change()
        with pytest.raises(UserError, match=rf"(?s){cause}.*data=.*overwrite=true"):
            predict()
    assert len(predict(*TABLES)) == NODES and not Path(run.store).exists()
    write()
    assert predict() == before


@pytest.mark.parametrize("given", ["store", "memory"])
def test_what_cannot_be_rebuilt_comes_back_by_training_again(given):
    keys = {"store": "mine"} if given == "store" else {"data": graph(EDGES, x=X, label=CLASSES)}
    words = *TABLES * (given == "store"), "recipe.select=false", "train.epochs=2", "run=run"
    wavescale.train(*words, **keys)
    before = predict()
    shutil.rmtree(wavescale.open_run("run").store)
    with pytest.raises(UserError, match=r"(store= of your own|in memory).*epeat the train"):
        predict()
    wavescale.train(*words, **keys)
    assert predict() == before


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        ({"name": "cora"}, None, "downloads nothing"),
        ({"name": "ogbn-arxiv"}, None, "downloads nothing"),
        ({"edges": "fsspec+plugin://edges.csv"}, None, "only if a command names it"),
        ({}, "nobody/nothing", "text model nobody/nothing is not on this machine"),
    ],
)
def test_a_runs_keys_download_and_import_nothing(data, model, message, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("wavescale.datasets.downloads.download", mock.Mock(side_effect=SystemExit))
    run = train(*TABLES, "recipe.select=false")
    shutil.rmtree(run.store)
    run.folder.write_json("config.json", run.config | {"data": run.config["data"] | data})
    if model:
        text = {"kind": "embedding", "model": model, "revision": "0" * 40}
        run.record["encoding"]["source"]["columns"][0] |= text
        run.folder.write_json("run.json", run.record)
    with pytest.raises(UserError, match=message):
        predict()


@pytest.mark.parametrize("words", [(), ("cache=home/wavescale/stores",)])
def test_a_snapshot_leaves_nothing_even_if_it_is_interrupted(words, monkeypatch):
    monkeypatch.setattr(fingerprints, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(fingerprints, "SETTLED_SECONDS", 0)
    monkeypatch.setattr("wavescale.partitioning.spill.Spill.limit", lambda *_: None)
    train(*TABLES, *RECIPES)
    before = cached_files()
    write(x=X + 1)
    assert len(predict(*TABLES, *words)) == NODES
    with (
        mock.patch("wavescale.partitioning.pipeline.write_group", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        predict(*TABLES, *words)
    assert cached_files() == before

    left = cache_folder() / ("stores" if words else "scratch") / "wavescale-temporary-killed"
    (left / "store").mkdir(parents=True)
    os.utime(left, (0, 0))
    assert predict(*TABLES, *words) == predict(*TABLES, *words, "store=kept")
    assert not left.exists() and cached_files() == before
    assert wavescale.open_store("kept").num_nodes == NODES


def test_a_text_models_vectors_are_neither_left_nor_needed(monkeypatch):
    write(t=[f"the parcel came {n % 9} days late" for n in range(NODES)])
    train(*TABLES, *RECIPES, "data.text_columns=[t]", "data.text_model=all-MiniLM-L6-v2")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    before = predict()
    shutil.rmtree(cache_folder())
    assert predict() == before
    files = cached_files()
    write(t=[f"the parcel came {n % 12} days late" for n in range(NODES)])
    assert predict(*TABLES) != before and cached_files() == files


def test_only_old_temporary_stores_are_taken_from_an_object_store(gcs):
    cache = Folder(gcs.format("cache"))
    old, recent = (f".snapshot-{begun:.0f}-{'0' * 32}" for begun in (0, time.time()))
    for name in (old, recent):
        (cache / name).write_bytes("file", b"")
    with temporary_store(cache) as folder:
        folder.write_bytes("file", b"")
    assert cache.names() == [recent]


def test_inspect_lists_the_cache_and_each_use(capsys, tmp_path):
    assert wavescale.inspect()["stores"] == []
    first = train(*TABLES, "recipe.select=false")
    second = train("data=synthetic", "data.scale=0.003", "recipe.select=false", run="second")
    listed = wavescale.inspect()
    assert listed == wavescale.inspect(cache_folder()) == wavescale.inspect(listed["location"])
    assert [each["store"] for each in listed["stores"]] == [second.store, first.store]
    assert listed["bytes"] == sum(map(len, cached_files().values()))
    assert f"data.nodes={tmp_path}/nodes.parquet" in listed["stores"][1]["source"]

    before = cached_files()
    predict()
    latest = wavescale.inspect()["stores"][0]
    assert latest["store"] == first.store and cached_files() == before
    assert time.time() - datetime.fromisoformat(latest["last_used"]).timestamp() < 60
    with mock.patch("os.utime", side_effect=PermissionError):
        assert len(predict()) == NODES

    next(Path(second.store).glob("graph/order-*")).unlink()
    with mock.patch("wavescale.jobs.cli._show_progress"), mock.patch("signal.signal"):
        assert main(["inspect"]) == main(["inspect", str(cache_folder()), "--json"]) == 0
    text, _, as_json = capsys.readouterr().out.partition("{")
    assert "2 stores" in text and "(damaged)" in text and "data.scale=0.003" in text
    assert json.loads("{" + as_json) == wavescale.inspect()
