"""The default `train` and `predict` on a GPU, against the CPU's results."""

import numpy as np
import pytest
import torch

from tests.gpu.commands import TASKS, assert_predicts_alike, predict, tables, train
from tests.jobs.tables import graph as tables_of
from tests.jobs.tables import random_edges, thirds
from wavescale.filters import BankConfig
from wavescale.models import MODELS, DataShape, build_model, fusion
from wavescale.models.config import GsanPlusConfig
from wavescale.models.config.base import SCARCE_PER_CLASS
from wavescale.training.precision import product_type, products_in

pytestmark = pytest.mark.gpu

FEEDS = "resident", "host", "disk"
WITHOUT_CHANCE = "model.dropout=0", "recipe.select=false", "train.epochs=5", "train.batch_size=64"
RECIPES = {
    "channels": "recipe.labels=true recipe.relay=true recipe.directed=true recipe.smooth=true",
    "consistency": "recipe.consistency=2 model.focus=own",
    "self-training": "recipe.stages=1 model.focus=low recipe.confident=1 train.lr=0.002",
    "ensemble": "model.ensemble=true",
}


def stages(run):
    """Rounding decides whether a committee ties with its best member."""
    return [stage["name"] for stage in run.report["tried"] if stage["name"] != "committee"]


def assert_same_score(run, other, points):
    """For a regression, `points` are of the targets' range of 50."""
    scale = 50 if run.metrics["metric"] == "rmse" else 1
    for part in ("valid", "test"):
        assert run.metrics[part] == pytest.approx(other.metrics[part], abs=points / 100 * scale)


def assert_same_losses(run, other):
    ours, expected = ([record["loss"] for record in each.history] for each in (run, other))
    np.testing.assert_allclose(ours, expected, rtol=0.05, atol=0.01 * expected[0])


@pytest.mark.parametrize("task", TASKS)
def test_the_default_command(tmp_path, task):
    graph = tables(task, nodes=1200, noise=1.0)
    run, plain = train(tmp_path, "auto", **graph), train(tmp_path, "cpu", **graph)
    assert (run.metrics["device"], stages(run)) == ("cuda", stages(plain))
    assert_same_score(run, plain, points=2)
    assert_predicts_alike(run, attention=True)
    assert_predicts_alike(run, data=tables(task, nodes=300, seed=1)["data"])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("metric", ["ap", "f1", "mae"])
def test_a_rare_class_and_a_heavy_tail(tmp_path, monkeypatch, metric, fused):
    monkeypatch.setattr(fusion, "JOB_ACTIVATIONS", 0 if fused else float("inf"))
    x = np.random.default_rng(0).standard_normal(1000)
    label = np.exp(2 * x) if metric == "mae" else x > 1.4
    keys = {"data": tables_of(random_edges(1000), x=x, label=label, split=thirds(1000))}
    words = f"data.metric={metric}", f"train.epochs={2 if fused else 8}", "model.ensemble=false"
    words += ("model.focus=none", "recipe.labels=false") * fused
    run, plain = (train(tmp_path, d, *words, "model.dropout=0", **keys) for d in ("cuda", "cpu"))
    assert stages(run) == stages(plain) and ("log-target" in stages(run)) == (metric == "mae")
    # A few extreme targets make up the absolute error, which is a twentieth of a constant guess's.
    slack = 0.02 * plain.metrics["task"]["constant"]["valid"]
    assert run.metrics["valid"] == pytest.approx(plain.metrics["valid"], rel=0.15, abs=slack)
    assert_predicts_alike(run)


def test_the_default_command_on_wide_features_and_few_labels(tmp_path):
    graph = tables("multiclass", nodes=6 * SCARCE_PER_CLASS, features=301, noise=4.0)
    run, plain = (train(tmp_path, device, "train.epochs=20", **graph) for device in ("auto", "cpu"))
    assert {"focus-own", "self-training-1"} < set(stages(run))
    assert_same_score(run, plain, points=3)
    assert_predicts_alike(run)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("task", TASKS)
def test_each_recipe_on_each_feed_follows_the_cpu(tmp_path, task, recipe):
    if (task, recipe) == ("regression", "self-training"):
        pytest.skip("a regression has no confident predictions")
    words, graph = (*WITHOUT_CHANCE, *RECIPES[recipe].split()), tables(task)
    plain = train(tmp_path, "cpu", *words, **graph)
    expected = predict(plain, "cpu")
    for feed in FEEDS:
        run = train(tmp_path / feed, "cuda", *words, f"train.feed={feed}", **graph)
        assert_same_losses(run, plain)
        assert np.abs(predict(run, "cuda") - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize(
    ("task", "features", "words"),
    [
        ("multiclass", 100, "recipe.labels=true"),
        ("multilabel", 4, "model.ensemble=true"),
        ("regression", 301, ""),
        ("binary", 128, "model=gsan model.heads=2"),
    ],
)
def test_the_fused_layers_of_a_long_job_follow_the_cpu(
    tmp_path, monkeypatch, task, features, words
):
    monkeypatch.setattr(fusion, "JOB_ACTIVATIONS", 0)
    words = (*WITHOUT_CHANCE, "train.epochs=2", *words.split())
    graph = tables(task, features=features)
    run, plain = (train(tmp_path, device, *words, **graph) for device in ("cuda", "cpu"))
    assert_same_losses(run, plain)
    assert_predicts_alike(run)


def with_years(graph):
    """Only a year tells the classes apart, and bfloat16 has no number between 2,016 and 2,032."""
    noise = np.random.default_rng(0).normal(size=(len(graph.y), 3))
    return np.column_stack([2017 + 2 * graph.y, noise]).astype(np.float32)


@pytest.mark.parametrize("words", ["", "model.ensemble=true"])
def test_years_are_centred_before_they_are_rounded(tmp_path, words):
    graph = tables("multiclass", with_years, nodes=1500, homophily=0)
    run = train(tmp_path, "cuda", "recipe.select=false", *words.split(), **graph)
    assert run.metrics["test"] > 0.95


@pytest.mark.parametrize("model", ["gsan", "sign"])
def test_a_model_that_does_not_centre_them_multiplies_in_float32(tmp_path, model):
    graph = tables("multiclass", with_years, homophily=0)
    words = f"model={model}", "model.dropout=0", "train.epochs=1", "train.lr=1e-9"
    run, plain = (train(tmp_path, device, *words, **graph) for device in ("cuda", "cpu"))
    assert run.history[0]["loss"] == pytest.approx(plain.history[0]["loss"], rel=1e-5)


@pytest.mark.parametrize("words", ["", "model.ensemble=true", "model=gsan"])
def test_outputs_have_every_digit(tmp_path, words):
    graph = tables("regression", nodes=3000)
    run = train(tmp_path, "cuda", "recipe.select=false", "train.epochs=2", *words.split(), **graph)
    assert len(np.unique(predict(run, "cuda")[:, 0])) > 2950


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        *(MODELS[name] for name in ("gsan", "sign", "scgcn")),
        GsanPlusConfig(),
        GsanPlusConfig(ensemble=True),
    ],
)
def test_a_step_in_bfloat16_gets_float32_scores(model, fused):
    shape = DataShape(dict.fromkeys(BankConfig().channels, 4), 1, 100, 100, task="regression")
    module = build_model(model, shape).cuda()
    rows = torch.randn(40, len(module.inputs[0]), 4, device="cuda")
    module.calibrate(rows)
    assert product_type(module, [rows], len(rows)) == torch.bfloat16
    with products_in(torch.bfloat16, rows.device), fusion.fusion(fused):
        scores = module(rows)
    assert (scores != scores.bfloat16()).float().mean() > 0.9


@pytest.mark.large
@pytest.mark.parametrize(("name", "points"), [("cora", 2.5), ("tolokers", 1.0)])
def test_real_graphs(tmp_path, pyg_root, name, points):
    """`points` is about three deviations of the difference between two seeds."""
    keys = {"data": name, "data.root": pyg_root}
    run, plain = (train(tmp_path, device, **keys) for device in ("auto", "cpu"))
    assert run.metrics["device"] == "cuda"
    assert_same_score(run, plain, points)
    assert_predicts_alike(run)
