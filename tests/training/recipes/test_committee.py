"""The default search: its committee, the stages that go on from others, and its efforts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from tests.training.recipes.graphs import planted
from tests.training.recipes.test_runs import outputs
from wavescale.datasets import Task
from wavescale.executor import InProcess
from wavescale.inference.outputs import model_scores
from wavescale.models.config import MODELS, Optimisation
from wavescale.models.objectives import objective_of
from wavescale.runs.checkpoint import Checkpoint
from wavescale.runs.model import TrainedModel
from wavescale.training import RunSpec, TrainConfig, open_run, precision, train_run
from wavescale.training.loop import learning_rates
from wavescale.training.recipes import forms
from wavescale.training.recipes.committee import fit_shares
from wavescale.training.recipes.config import RecipeConfig


def train(store, folder, on_epoch=None, components=0, recipe=None, **keys):
    schedule = TrainConfig(checkpoint_seconds=0, **keys)
    spec = RunSpec(store.location, str(folder), MODELS["gsan_plus"], train=schedule)
    spec = replace(spec, recipe=recipe or RecipeConfig(), components=components)
    train_run(spec, InProcess(), on_epoch)
    return open_run(folder)


@settings(max_examples=10)
@given(seed=st.integers(0, 99))
def test_shares_have_the_least_loss_and_leave_out_what_misleads(seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(4, (2000,), generator=generator)
    noises = torch.randn(3, 2000, 4, generator=generator)
    scores = torch.tensor([1.0, 0.5, -0.5])[:, None, None] * torch.eye(4)[labels] + noises
    objective = objective_of(Task("multiclass", 4, "accuracy", []))

    def loss(shares):
        total = torch.einsum("m,mrc->rc", torch.tensor(shares), scores.double())
        return torch.nn.functional.cross_entropy(total, labels).item()

    expected = minimize(loss, np.ones(3), bounds=[(0, None)] * 3).x
    found = fit_shares(objective, list(scores), labels.numpy())
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert found[2] == 0


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_a_committee_answers_with_the_weighted_sum_of_its_stages(tmp_path, monkeypatch, kind):
    store = planted(kind, nodes=600, features=300, noise=12.0).store(tmp_path / "store")
    monkeypatch.setattr("wavescale.models.objectives.Objective.better", lambda *_: False)
    monkeypatch.setattr(
        "wavescale.training.recipes.selection.fit_shares",
        lambda _, scores, __: [0.2, 0.3, 0.5][: len(scores)],
    )
    run = train(store, tmp_path / "run", epochs=2)
    assert run.report["committee"] == {"labels": 0.5, "focus-own": 0.3, "base": 0.2}
    store, total = store.with_labels(store.label_fingerprint), 0
    for (name, share), member in zip(
        run.report["committee"].items(), run.model.members, strict=True
    ):
        weights = Checkpoint.load(run.folder / "stages" / name).best
        alone = TrainedModel(member.config, member.shape, run.model.task, None, weights)
        total += share * model_scores(alone, store, store.nodes, InProcess())
    together = model_scores(replace(run.model, units=None), store, store.nodes, InProcess())
    torch.testing.assert_close(together, total)

    module = run.model.build()
    groups = tuple(store.true_values(channels, np.arange(9)) for channels in module.inputs)
    assert module.attention(*groups).shape == (9, len(module.attended), 4)
    assert module.embed(*groups).shape == (9, module.embedding_width)
    shapes = {"groups": tuple({0: torch.export.Dim("rows", min=1)} for _ in groups)}
    exported = torch.export.export(module, groups, dynamic_shapes=shapes).module()
    torch.testing.assert_close(exported(*(group[:4] for group in groups)), together[:4])


@pytest.mark.parametrize(("nodes", "features"), [(240, 300), (600, 4)])
def test_the_default_search_gives_the_same_model_wherever_it_is_killed(tmp_path, nodes, features):
    store, seen = planted(nodes=nodes, features=features).store(tmp_path / "store"), []
    keys = {"epochs": 3, "components": 16 * (features > 16)}
    whole = train(store, tmp_path / "whole", **keys)

    def interrupt(record):
        seen.append(record["stage"])
        if len(seen) % 2:
            raise KeyboardInterrupt

    while not (tmp_path / "cut" / "metrics.json").exists():
        try:
            train(store, tmp_path / "cut", interrupt, **keys)
        except KeyboardInterrupt:
            continue
    assert len(seen) == 3 * len(set(seen)) >= 6
    np.testing.assert_array_equal(outputs(open_run(tmp_path / "cut"), store), outputs(whole, store))


def test_a_large_graph_with_scarce_labels_gets_their_forms_but_no_committee(tmp_path, monkeypatch):
    monkeypatch.setattr(forms, "MANY_NODES", 0)
    store = planted(features=300).store(tmp_path / "store")
    run = train(store, tmp_path / "run", components=16, recipe=RecipeConfig(labels=True), epochs=2)
    assert [each["name"] for each in run.report["tried"][:3]] == ["base", "focus-own", "labels"]
    assert not run.report["committee"]


def test_on_a_large_graph_label_channels_go_on_from_the_base(tmp_path, monkeypatch):
    monkeypatch.setattr(forms, "MANY_NODES", 0)
    store, records = planted(nodes=600, noise=1.0).store(tmp_path / "store"), []
    run = train(store, tmp_path / "run", records.append, epochs=20)
    first = {record["stage"]: record["loss"] for record in reversed(records)}
    assert list(first) == ["labels", "base"] and not run.report["committee"]
    assert first["labels"] < first["base"] / 2


@pytest.mark.parametrize(("nodes", "features"), [(240, 300), (600, 300), (600, 4)])
def test_high_effort_tries_all_that_the_default_does_and_more(tmp_path, nodes, features):
    store = planted(nodes=nodes, features=features).store(tmp_path / "store")
    usual, high = (
        {
            each["name"]
            for each in train(
                store, tmp_path / effort, recipe=RecipeConfig(effort), epochs=2
            ).report["tried"]
        }
        for effort in ("default", "high")
    )
    assert {name for name in usual if name[:4] not in ("self", "comm")} < high


@given(epochs=st.integers(1, 9), steps=st.integers(1, 50), warmup=st.integers(0, 3))
def test_the_linear_schedule_rises_and_then_falls_without_reaching_zero(epochs, steps, warmup):
    keys = TrainConfig(schedule="linear", warmup=warmup).resolved(Optimisation(0.1, 0, epochs), 1)
    rates = np.concatenate([learning_rates(keys, 1 + epoch, steps) for epoch in range(epochs)])
    peak = rates.argmax()
    assert len(rates) == epochs * steps and 0 < rates.min() <= rates.max() <= 0.1 + 1e-12
    assert (np.diff(rates[: peak + 1]) > 0).all() and (np.diff(rates[peak + 1 :]) < 0).all()
    if not warmup and len(rates) >= 40:
        assert rates.max() > 0.095 and rates[-1] < 0.003


def test_bfloat16_on_a_cpu_learns_what_float32_does_on_any_feed(tmp_path, monkeypatch):
    store = planted(nodes=600, features=300, noise=8.0).store(tmp_path / "store")
    keys = {"recipe": RecipeConfig(select=False), "epochs": 5}
    plain = outputs(train(store, tmp_path / "plain", **keys), store)
    monkeypatch.setattr(precision, "_LEAST_CPU_WORK", 0)
    monkeypatch.setattr(precision, "_cpu_has_bfloat16", lambda: True)
    resident, disk = (
        outputs(train(store, tmp_path / feed, feed=feed, **keys), store)
        for feed in ("resident", "disk")
    )
    np.testing.assert_array_equal(resident, disk)
    assert 0 < abs(resident - plain).mean() < 0.01


def test_scarce_labels_become_channels_where_the_features_say_nothing(tmp_path):
    store = replace(planted(), x=np.zeros((240, 300), np.float32)).store(tmp_path / "store")
    run = train(store, tmp_path / "run", recipe=RecipeConfig(stages=0, smooth=False))
    assert run.report["channels"]["hops"] and run.metrics["test"] > 0.8
