"""The recipes inside whole runs: leaks, selection, resuming and prediction."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.training.problems import Processes
from tests.training.recipes.graphs import NODES, planted
from wavescale.common.errors import NoRoomError, UserError
from wavescale.executor import InProcess
from wavescale.models.config import MODELS
from wavescale.partitioning import PartitionConfig
from wavescale.training import RunSpec, TrainConfig, open_run, predict_rows, train_run
from wavescale.training.recipes.config import RecipeConfig

KINDS = ("multiclass", "multilabel", "regression")
SMALL = replace(MODELS["gsan_plus"], heads=2, width=8, focus="all")


def every_recipe(kind="multiclass", **changes):
    stages = int(kind != "regression")
    recipe = RecipeConfig(labels=True, directed=True, consistency=1.0, stages=stages, smooth=True)
    return replace(recipe, folds=4, **changes)


def train(graph, folder, recipe, model=SMALL, epochs=6, on_epoch=None, executor=None, **settings):
    store = graph.store(folder / "store")
    schedule = TrainConfig(
        epochs=epochs, lr=0.01, checkpoint_seconds=0, **{"eval_every": 1} | settings
    )
    spec = RunSpec(store.location, str(folder / "run"), model, train=schedule, recipe=recipe)
    train_run(spec, executor or InProcess(), on_epoch)
    return open_run(spec.run), store


def outputs(run, store):
    """Every node's probabilities or values, by id."""
    table = pa.Table.from_batches(predict_rows(run, store, InProcess())).sort_by("id")
    names = [
        name for name in table.column_names if name.startswith(("probability_", "prediction_"))
    ]
    return np.stack([table[name].to_numpy() for name in names], axis=1)


@pytest.mark.parametrize("kind", KINDS)
def test_test_labels_change_no_prediction(tmp_path, kind):
    graph = planted(kind)
    other = graph.relabelled(graph.part("test"))
    first = train(graph, tmp_path / "a", every_recipe(kind))
    second = train(other, tmp_path / "b", every_recipe(kind))
    np.testing.assert_array_equal(outputs(*first), outputs(*second))
    assert first[0].metrics["test"] != second[0].metrics["test"]


@pytest.mark.parametrize("kind", KINDS)
def test_validation_labels_reach_nothing_but_selection(tmp_path, kind):
    """With nothing left to select, neither an epoch nor a recipe, they change nothing."""
    graph, recipe = planted(kind), every_recipe(kind, select=False, smooth=False)
    other = graph.relabelled(graph.part("valid"))
    first = train(graph, tmp_path / "a", recipe, eval_every=100)
    second = train(other, tmp_path / "b", recipe, eval_every=100)
    np.testing.assert_array_equal(outputs(*first), outputs(*second))
    assert first[0].metrics["valid"] != second[0].metrics["valid"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_training_label_does_not_reach_its_own_output_at_fixed_weights(tmp_path, kind):
    graph = planted(kind)
    run, store = train(graph, tmp_path, every_recipe(kind, select=False))
    before = outputs(run, store)
    for node in graph.part("train")[3:6]:
        after = outputs(run, graph.relabelled([node]).store(tmp_path / "store"))
        np.testing.assert_array_equal(after[node], before[node])
        assert (after != before).any()


def test_smoothing_leaves_the_training_nodes_own_outputs(tmp_path):
    graph, recipe = planted(), RecipeConfig(labels=True, select=False)
    plain = outputs(*train(graph, tmp_path / "a", replace(recipe, smooth=False)))
    smoothed = outputs(*train(graph, tmp_path / "b", replace(recipe, smooth=True)))
    changed = ~np.isclose(plain, smoothed, atol=1e-5).all(1)
    assert not changed[graph.part("train")].any() and changed[graph.part("valid")].all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_recipes_are_kept_exactly_where_validation_improves(tmp_path, device):
    run, _ = train(
        planted(noise=8.0), tmp_path, every_recipe(), epochs=25, executor=InProcess(device)
    )
    base, *offers = run.report["tried"]
    standing = base["valid"]
    for offer in offers:
        wins_ties = offer["name"] == "committee" and offer["valid"] == standing
        assert offer["kept"] == (offer["valid"] > standing or wins_ties)
        standing = max(standing, offer["valid"])
    assert {offer["kept"] for offer in offers} == {True, False}
    assert run.metrics["valid"] == pytest.approx(standing, abs=0.03 * (device == "cuda") + 1e-6)
    assert standing > base["valid"] + 0.1


def test_an_interrupted_run_continues_to_the_same_predictions(tmp_path):
    whole = outputs(*train(planted(), tmp_path / "a", every_recipe()))
    epochs = []

    def interrupt(record):
        epochs.append(record["epoch"])
        if len(epochs) % 10 == 0:
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(planted(), tmp_path / "b", every_recipe(), on_epoch=interrupt)
    np.testing.assert_array_equal(outputs(*train(planted(), tmp_path / "b", every_recipe())), whole)
    assert epochs == [1 + index % 6 for index in range(20)]


@pytest.mark.parametrize(
    ("features", "workers", "ensemble"), [(4, 3, False), (4, 2, True), (300, 2, False)]
)
def test_with_dropout_off_the_workers_do_not_change_the_result(
    tmp_path, pool, features, workers, ensemble
):
    graph, model = planted(features=features), replace(SMALL, dropout=0.0, ensemble=ensemble)
    settings = {"recipe": every_recipe(select=False), "model": model, "batch_size": 50}
    alone = train(graph, tmp_path / "a", epochs=2, **settings)
    shared = train(graph, tmp_path / "b", epochs=2, executor=Processes(pool, workers), **settings)
    np.testing.assert_allclose(outputs(*shared), outputs(*alone), atol=1e-3)


@pytest.mark.parametrize(
    ("nodes", "features", "expected"),
    [
        (240, 4, ["base", "focus-low", "labels", "self-training-1", "smooth"]),
        (240, 300, ["base", "focus-own", "self-training-1", "smooth"]),
        (600, 4, ["base", "labels"]),
        (600, 300, ["base", "focus-own", "labels"]),
    ],
)
def test_the_default_recipes_follow_from_the_data(tmp_path, nodes, features, expected):
    graph = planted(nodes=nodes, features=features)
    run, _ = train(graph, tmp_path, RecipeConfig(), MODELS["gsan_plus"], epochs=1)
    depending = "self-training-2", "self-training-3", "committee"
    assert [t["name"] for t in run.report["tried"] if t["name"] not in depending] == expected


def test_a_form_of_the_model_that_the_user_chose_is_not_second_guessed(tmp_path):
    model = replace(MODELS["gsan_plus"], focus="all", ensemble=False)
    recipe = RecipeConfig(labels=False, stages=0, smooth=False)
    run, _ = train(planted(), tmp_path, recipe, model, epochs=1)
    assert [stage["name"] for stage in run.report["tried"]] == ["base"]


@pytest.mark.parametrize("name", ["gsan_plus", "scgcn", "gcn"])
def test_self_training_repeats_true_labels_that_guesses_outnumber(tmp_path, name):
    graph = planted(noise=0.5)
    graph = replace(graph, split=np.where(np.arange(NODES) // 12 == 1, "train", "valid"))
    recipe = RecipeConfig(stages=1, confident=1.0, select=False)
    run, _ = train(graph, tmp_path, recipe, MODELS[name], epochs=40)
    assert run.metrics["valid"] > 0.7
    if name != "scgcn":  # Its rows include the halo.
        assert run.history[0]["rows"] == NODES + (1 if name == "gsan_plus" else 3) * 12


def test_only_a_recipe_that_was_asked_for_can_fail_a_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(
        "wavescale.partitioning.added_channels.disk_shortage", lambda *_: "No room."
    )
    run, _ = train(planted(), tmp_path / "a", RecipeConfig(stages=0), epochs=1)
    assert not run.model.shape.extra and "labels is left out" in caplog.text
    with pytest.raises(UserError, match="No room"):
        train(planted(), tmp_path / "b", RecipeConfig(labels=True), epochs=1)


def test_a_form_of_the_model_that_does_not_fit_is_left_out(tmp_path, monkeypatch, caplog):
    def too_large(*_):
        raise NoRoomError("No room.")

    monkeypatch.setattr("wavescale.models.gsan_plus.HiddenLayer", too_large)
    recipe = RecipeConfig("high", labels=False, stages=0, smooth=False)
    model = replace(MODELS["gsan_plus"], layers=1)
    run, _ = train(planted(), tmp_path, recipe, model, epochs=1)
    assert run.model.config.ensemble and "focus-low is left out" in caplog.text


def test_a_rebuilt_store_gets_its_channels_again(tmp_path):
    run, store = train(planted(), tmp_path, every_recipe(select=False))
    before = outputs(run, store)
    shutil.rmtree(store.location)
    np.testing.assert_array_equal(outputs(run, planted().store(tmp_path / "store")), before)


def test_a_snapshot_with_the_same_labels_gets_the_same_predictions(tmp_path):
    run, store = train(planted(), tmp_path, every_recipe(select=False))
    snapshot = planted().store(tmp_path / "snapshot", partition=PartitionConfig(3, "ranges"))
    assert snapshot.fingerprint != store.fingerprint
    np.testing.assert_allclose(outputs(run, snapshot), outputs(run, store), atol=1e-3)


def test_a_graph_without_training_labels_gets_the_plain_model(tmp_path, caplog):
    graph, recipe = planted(noise=8.0), RecipeConfig(labels=True, stages=0, smooth=False)
    run, _ = train(graph, tmp_path / "a", recipe, epochs=25)
    plain = train(graph, tmp_path / "b", replace(recipe, labels=False), epochs=25)
    forced, _ = train(graph, tmp_path / "c", replace(recipe, select=False))
    unlabelled = replace(graph, split=np.full(NODES, "test")).store(tmp_path / "snapshot")
    np.testing.assert_allclose(outputs(run, unlabelled), outputs(*plain), atol=1e-6)
    assert "trained without them" in caplog.text
    with pytest.raises(UserError, match=r"recipe\.labels=false"):
        outputs(forced, unlabelled)


@pytest.mark.parametrize(
    ("kind", "model", "recipe", "message"),
    [
        ("multiclass", "gsan", RecipeConfig(labels=True), "model=gsan does not read"),
        ("multiclass", "gcn", RecipeConfig(directed=True), "recipe.directed adds"),
        ("regression", "sign", RecipeConfig(stages=1), "recipe.stages needs classes"),
    ],
)
def test_recipes_that_cannot_work_are_refused(tmp_path, kind, model, recipe, message):
    with pytest.raises(UserError, match=message):
        train(planted(kind), tmp_path, recipe, MODELS[model])


@pytest.mark.parametrize(
    "setting", [{"folds": 1}, {"hops": []}, {"hops": [0]}, {"consistency": -1}, {"confident": 0}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(UserError, match=f"recipe.{next(iter(setting))}="):
        RecipeConfig(**setting)
