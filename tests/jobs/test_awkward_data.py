"""The default command's answers on outliers, rare events and awkward targets."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch_geometric.data import Data

import wavescale
from tests.jobs.tables import edges_within, graph, predict, random_edges, thirds, train
from wavescale import UserError

NODES = 3000
RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.standard_normal((2, NODES))
EDGES, SPLIT = random_edges(NODES), thirds(NODES)
TEST = SPLIT == "test"
COLUMNS = {
    "outlier": np.where(np.arange(NODES) == 5, 999_999_999, 40 + 10 * Z),
    "tail": np.exp(3 * Z),
    "far": 59.91 + 0.01 * Z,
}
THIRDS = np.digitize(Z, [-0.6, 0.6])


@pytest.mark.parametrize("form", ["default", "standard", "none", "list", "Data"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_signal(tmp_path, name, form):
    column, words = COLUMNS[name], ["recipe.select=false"]
    if form == "Data":
        x, ends = np.stack([column, NOISE], 1), np.stack(EDGES.columns)
        data = Data(torch.tensor(x), torch.tensor(ends), y=torch.tensor(THIRDS))
    elif form == "list":
        data = graph(EDGES, x=np.stack([column, NOISE], 1).tolist(), label=THIRDS)
    else:
        data = graph(EDGES, x=column, noise=NOISE, label=THIRDS)
        words += [f"data.normalize={form}"] * (form != "default")
    assert train(tmp_path, data, *words)["test"] > 0.9


def test_hours_and_weekdays_are_learned_and_hold_in_the_future(tmp_path):
    def table(start):
        times = np.datetime64(start) + RANDOM.integers(200 * 86_400, size=NODES).astype("m8[s]")
        hours = times.astype("M8[h]").astype(int) % 24
        label = np.where(np.is_busday(times.astype("M8[D]")), hours < 12, 2)
        return graph(EDGES, at=times.astype(str), label=label), label

    assert train(tmp_path, table("2024-01-01")[0], "recipe.select=false")["test"] > 0.93
    later, label = table("2025-03-01")
    assert (predict(tmp_path, later)["prediction"] == label).mean() > 0.9


def rare_events(positive=1):
    groups = np.arange(NODES) // 30
    risk = 1.5 * Z + 1.5 * np.random.default_rng(1).standard_normal(100)[groups] - 4.6
    label = np.random.default_rng(2).random(NODES) < 1 / (1 + np.exp(-risk))
    return graph(edges_within(groups, 8), x=Z, label=label == positive, split=SPLIT), label


@pytest.mark.parametrize("positive", [0, 1])
def test_a_rare_class_is_found_with_calibrated_probabilities(tmp_path, positive, caplog):
    data, label = rare_events(positive)
    with caplog.at_level("INFO", "wavescale"):
        scores = train(tmp_path, data, "recipe.smooth=true")
    found, name = predict(tmp_path), bool(positive)
    chances, flagged = found[f"probability_{name}"], found["prediction"] == name
    assert (scores["metric"], scores["task"]["positive"]) == ("ap", name)
    assert scores["test"] == pytest.approx(
        metrics.average_precision_score(label[TEST], chances[TEST]), abs=1e-4
    )
    assert scores["task"]["constant"]["test"] == pytest.approx(label[TEST].mean())
    assert scores["test"] > 5 * label.mean() and flagged[TEST & label].mean() > 0.25
    np.testing.assert_array_equal(flagged, chances > scores["recipes"]["threshold"])
    for part in ("train", "valid", "test"):
        assert chances[part == SPLIT].mean() == pytest.approx(
            label[SPLIT == "valid"].mean(), rel=0.35
        )
    valid = SPLIT == "valid"
    precision, recall, _ = metrics.precision_recall_curve(label[valid], chances[valid])
    best = (2 * precision * recall / (precision + recall + 1e-12)).max()
    assert metrics.f1_score(label[valid], flagged[valid]) == pytest.approx(best)
    wavescale.report(run=tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert all(
        words in page for words in ("A constant guess", "without the graph", "Finding class")
    )


def test_smoothed_probabilities_are_on_the_scale_of_the_training_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr("wavescale.training.recipes.selection.Selection.judge", lambda *_: True)
    monkeypatch.setattr("wavescale.training.recipes.smoothing.SMOOTHINGS", [])
    data, label = rare_events()
    assert train(tmp_path, data, "recipe.smooth=true")["recipes"]["smooth"]["setting"]["vote"]
    chances = predict(tmp_path)["probability_True"]
    for part in ("train", "test"):
        assert chances[part == SPLIT].mean() == pytest.approx(
            label[SPLIT == "valid"].mean(), rel=0.3
        )


@pytest.mark.parametrize(("words", "nodes"), [(["recipe.select=false"], NODES), ([], 400)])
def test_calibration_is_a_choice_that_needs_validation_labels(tmp_path, words, nodes):
    data = graph(random_edges(nodes), x=Z[:nodes], label=Z[:nodes] > 1.4, split=SPLIT[:nodes])
    assert not {"calibration", "threshold"} & train(tmp_path, data, *words)["recipes"].keys()


def test_several_rare_classes_are_selected_by_their_mean_average_precision(tmp_path):
    label = np.digitize(Z + NOISE / 3, [1.7, 2.1])
    scores = train(tmp_path, graph(EDGES, x=Z, label=label, split=SPLIT))
    found = predict(tmp_path)
    chances = np.stack([found[f"probability_{name}"] for name in range(3)], 1)
    expected = metrics.average_precision_score(np.eye(3)[label[TEST]], chances[TEST])
    assert (scores["metric"], scores["test"]) == ("ap", pytest.approx(expected, abs=1e-3))


def test_f1_is_that_of_the_written_predictions(tmp_path):
    targets = {"y_a": Z + NOISE / 2 > 1, "y_b": Z - NOISE / 2 < -0.5}
    data = graph(EDGES, x=Z, split=SPLIT, **targets)
    scores = train(tmp_path, data, "data.label_column=y_*", "data.metric=f1")
    guessed = [[name in names for name in targets] for names in predict(tmp_path)["prediction"]]
    true = np.stack([*targets.values()], 1)
    expected = metrics.f1_score(true[TEST], np.array(guessed)[TEST], average="micro")
    assert scores["test"] == pytest.approx(expected) and expected > 0.7


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_targets_far_from_zero_keep_their_differences(tmp_path, metric):
    label = 1.7e9 + 10 * Z + NOISE
    data = graph(EDGES, x=Z, label=label, split=SPLIT)
    scores = train(tmp_path, data, f"data.metric={metric}")
    for found in (predict(tmp_path), predict(tmp_path, graph(EDGES, x=Z, label=label))):
        errors = (found["prediction"] - label)[TEST]
        measured = np.sqrt(np.mean(errors**2)) if metric == "rmse" else abs(errors).mean()
        assert scores["test"] == pytest.approx(measured, rel=0.1) and 0.7 < measured < 2


def test_heavy_tailed_counts_are_learned_by_their_logarithm(tmp_path):
    label = RANDOM.poisson(np.exp(2 * Z + 1) * np.where(RANDOM.random(NODES) < 0.002, 3000, 1))
    data = graph(EDGES, x=Z, label=label, split=SPLIT)
    with pytest.raises(UserError, match=r"data.task=regression if they are quantities"):
        train(tmp_path, data)
    scores = train(tmp_path, data, "data.task=regression", "data.metric=mae")
    found = predict(tmp_path)["prediction"]
    assert {"name": "log-target", "kept": True}.items() <= scores["recipes"]["tried"][1].items()
    assert found.min() >= 0 and np.median(abs(found - label) / (label + 1)) < 0.4
    assert scores["test"] == pytest.approx(abs(found - label)[TEST].mean(), rel=1e-3)
    assert wavescale.report(run=tmp_path / "run")


def test_minus_one_in_a_data_object_is_no_class_unless_the_key_says_so(tmp_path):
    ends, y = torch.tensor(np.stack(EDGES.columns)), torch.tensor(np.where(Z > 0, 1, -1))
    data = Data(torch.tensor(Z)[:, None], ends, y=y)
    with pytest.raises(UserError, match=r"only one class, 1,.*data.missing_labels=\[\]"):
        train(tmp_path, data)
    scores = train(tmp_path, data, "data.missing_labels=[]", "recipe.select=false")
    assert scores["task"]["names"] == [-1, 1] and scores["test"] > 0.9
