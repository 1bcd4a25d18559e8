"""Losses and metrics of every kind of task, and runs that learn them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, mean_absolute_error, roc_auc_score

from tests.training.problems import gsan, predictions, store_of, trained
from wavescale.common.errors import UserError
from wavescale.datasets import Task
from wavescale.models import metrics
from wavescale.models.objectives import objective_of
from wavescale.training import TrainConfig


def with_gaps(values, seed=0):
    missing = np.random.default_rng(seed).random(values.shape) < 0.3
    return np.where(missing, np.nan, values).astype(np.float32)


def plain_auc(labels, scores):
    known = ~np.isnan(labels)
    pairs = zip(labels.T, scores.T, known.T, strict=True)
    return np.mean([roc_auc_score(y[k], s[k]) for y, s, k in pairs if len(set(y[k])) == 2])


@given(st.integers(0, 1000))
def test_roc_auc_equals_scikit_learns_with_ties_and_missing_labels(seed):
    random = np.random.default_rng(seed)
    labels, scores = (
        with_gaps(random.integers(2, size=(60, 4)), seed),
        random.integers(5, size=(60, 4)),
    )
    labels[:, 3] = 1
    found = metrics.measure("rocauc", torch.tensor(scores).float(), torch.tensor(labels))
    assert found.item() == pytest.approx(plain_auc(labels, scores))


@given(st.integers(0, 1000))
def test_the_other_metrics_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels, scores = (
        with_gaps(random.integers(2, size=(60, 3)), seed),
        random.integers(5, size=(60, 3)),
    )
    known = ~np.isnan(labels)
    columns = [(y[k], s[k]) for y, s, k in zip(labels.T, scores.T, known.T, strict=True)]
    for metric, verdicts, expected in (
        ("ap", scores, np.mean([average_precision_score(*pair) for pair in columns])),
        ("mae", scores, np.mean([mean_absolute_error(*pair) for pair in columns])),
        ("f1", scores > 2, f1_score(labels[known], scores[known] > 2)),
    ):
        found = metrics.measure(metric, torch.tensor(verdicts).float(), torch.tensor(labels))
        assert found.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "task",
    [
        Task("multiclass", 40, "accuracy", [], "ogbn-arxiv"),
        Task("multilabel", 112, "rocauc", [], "ogbn-proteins"),
    ],
)
def test_ogbs_evaluator_gives_the_final_score_and_agrees_with_validation(task, monkeypatch):
    random = np.random.default_rng(0)
    shape = 300 if task.kind == "multiclass" else (300, 112)
    values = random.integers(40, size=shape)
    objective = objective_of(task)
    values = values if values.ndim == 1 else (values < 9).astype(np.float32)
    labels = objective.truth(values)
    verdicts = objective.verdicts(torch.tensor(random.random((300, task.outputs))))
    ours = metrics.measure(task.metric, verdicts, labels).item()
    monkeypatch.delattr(metrics, "measure")
    assert objective.report(verdicts, values) == pytest.approx(ours)


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_missing_labels_add_nothing_to_the_loss_or_its_gradient(kind):
    scores = torch.randn(50, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets = torch.tensor(with_gaps(np.random.default_rng(1).integers(2, size=(50, 4))))
    known = ~targets.isnan()
    if kind == "multiclass":
        classes, known = torch.arange(50) % 4, known[:, 0]
        targets = classes.masked_fill(~known, -1)
        expected = F.cross_entropy(scores[known], classes[known], label_smoothing=0.1)
    elif kind == "multilabel":
        expected = F.binary_cross_entropy_with_logits(scores[known], targets[known] * 0.9 + 0.05)
    else:
        expected = F.mse_loss(scores[known], targets[known])
    objective = objective_of(Task(kind, 4, "", []))
    loss = objective.loss(scores, targets, 0.1) / objective.count(targets.numpy())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, scores) for each in (loss, expected)))


def learned(source, folder, task, values):
    """A run, with its predictions and the labels for the test nodes."""
    store = store_of(source.but(task=task, classes=values), folder / "store")
    run = trained(store, folder / "run", gsan(hidden=16), epochs=25)
    test = source.split == 3
    return (
        run,
        predictions(run, store, nodes=store.find(np.array(source.names)[test])),
        values[test],
    )


def test_a_binary_task_is_scored_by_roc_auc(source, tmp_path):
    task = Task("multiclass", 2, "rocauc", [False, True])
    run, table, labels = learned(source, tmp_path, task, (source.classes == 1).astype(np.int64))
    assert run.metrics["test"] == pytest.approx(
        roc_auc_score(labels, table["probability_True"]), abs=1e-3
    )
    assert run.metrics["test"] > 0.9


def test_several_labels_a_node_are_learned_through_gaps(source, tmp_path):
    task = Task("multilabel", 2, "rocauc", ["early", "late"])
    values = with_gaps(np.stack([source.classes < 2, source.classes > 0], 1))
    run, table, labels = learned(source, tmp_path, task, values)
    chances = np.stack([table[f"probability_{name}"] for name in task.names], 1)
    assert run.metrics["test"] == pytest.approx(plain_auc(labels, chances), abs=1e-2)
    assert run.metrics["test"] > 0.9
    assert table["prediction"].to_pylist() == [list(np.array(task.names)[p > 0.5]) for p in chances]


def test_regression_answers_in_the_labels_own_units(source, tmp_path):
    values = with_gaps(1e6 + 1e4 * source.classes[:, None])
    run, table, labels = learned(source, tmp_path, Task("regression", 1, "rmse", ["y"]), values)
    error = np.sqrt(np.nanmean((table["prediction"].to_numpy() - labels[:, 0]) ** 2))
    assert run.metrics["test"] == pytest.approx(error, rel=1e-4)
    assert error < 0.6 * np.nanstd(labels)
    assert run.metrics["valid"] == pytest.approx(min(r["valid"] for r in run.history), rel=1e-4)


def test_splits_that_cannot_be_trained_on_are_refused(source, tmp_path):
    for name, changes, message in [
        ("train", {"split": np.where(source.split == 1, 0, source.split)}, "training node"),
        ("valid", {"split": np.where(source.split == 2, 0, source.split)}, "validation nodes"),
        ("labels", {"classes": None}, "no labels"),
    ]:
        with pytest.raises(UserError, match=message):
            trained(store_of(source.but(**changes), tmp_path / name), tmp_path / "run")
    untested = store_of(source.but(split=source.split % 3), tmp_path / "test")
    assert trained(untested, tmp_path / "run").metrics["test"] is None


@pytest.mark.parametrize(
    "keys", [{"epochs": 0}, {"lr": 0}, {"lr": float("nan")}, {"average": 1}, {"feed": "tape"}]
)
def test_bad_settings_name_their_key(keys):
    with pytest.raises(UserError, match=f"train.{next(iter(keys))}="):
        TrainConfig(**keys)
