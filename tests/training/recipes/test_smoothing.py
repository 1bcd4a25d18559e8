from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import reference
from tests.partitioning.graphs import OtherHosts
from tests.partitioning.test_failures import fail_at_block
from tests.training.recipes.graphs import NODES, planted
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.executor import InProcess
from wavescale.filters import BankConfig
from wavescale.inference import correct_and_smooth, smoothed_outputs
from wavescale.inference.correct_and_smooth import SMOOTHINGS, VOTES, Smoothing
from wavescale.inference.smoothed_outputs import propagate_outputs, smoothed_scores
from wavescale.models.objectives import objective_of
from wavescale.partitioning import column_blocks, propagation
from wavescale.partitioning.attempt import open_attempt
from wavescale.runs.run import RECIPES
from wavescale.training import TrainConfig
from wavescale.training.recipes.smoothing import discard_unused, try_smoothing
from wavescale.training.trainer import Trainer


def iterate(walk, start, alpha):
    state = start
    for _ in range(correct_and_smooth.HOPS):
        state = alpha * walk @ state + (1 - alpha) * start
    return state


def plain(graph, outputs, stored, setting):
    """Correct and Smooth on whole dense matrices, by the source's ids."""
    walk = reference.walk_matrix(reference.adjacency(graph.src, graph.dst, NODES), "symmetric")
    labels = np.eye(3)[graph.y] if graph.y.ndim == 1 else graph.y
    train = (graph.split == "train")[:, None]
    known, present = train & ~np.isnan(labels), np.isin(np.arange(NODES), stored)[:, None] * 1.0
    if setting.vote:
        voted = outputs * (walk @ (outputs * present * ~train) + 0.1) ** setting.alpha
        voted /= outputs[train[:, 0]].mean(0) ** setting.balance
        return np.where(train, outputs, voted)[stored]
    errors = np.where(known, labels - outputs, 0)
    corrected = outputs + setting.correct * iterate(
        walk, errors, correct_and_smooth.CORRECTION_ALPHA
    )
    start = np.where(known, labels, np.where(train, outputs, corrected)) * present
    total, mass = (iterate(walk, values, setting.alpha)[stored] for values in (start, present))
    return np.where(train[stored], outputs[stored], total / mass)


def trained_on(store, monkeypatch, outputs):
    """A model whose values are `outputs`, by the source's ids, and the slices asked of it."""
    task, scored = store.labels().task, []

    def model_outputs(_, store, nodes, *__):
        for part in np.array_split(nodes, 3):
            scored.append(part)
            yield part, [objective_of(task).scores(torch.tensor(outputs[store.source_order(part)]))]

    monkeypatch.setattr(smoothed_outputs, "model_outputs", model_outputs)
    return SimpleNamespace(
        task=task, objective=objective_of(task), weights={"bias": torch.ones(3)}
    ), scored


def probabilities(columns=3):
    values = np.random.default_rng(0).uniform(0.1, 1, (NODES, columns)).astype(np.float32)
    return values / values.sum(1, keepdims=True)


def narrow(monkeypatch, width):
    monkeypatch.setattr(column_blocks, "_quickest_width", lambda *_: width)


@pytest.mark.parametrize(
    ("kind", "keep", "width", "executor"),
    [
        ("multiclass", "all", 2, InProcess()),
        ("multiclass", "labelled", 3, InProcess()),
        ("multiclass", "labelled", 1, OtherHosts()),
        ("multilabel", "all", 1, InProcess()),
        pytest.param("multiclass", "labelled", 2, InProcess("cuda"), marks=pytest.mark.gpu),
    ],
)
def test_blocks_give_the_dense_result(tmp_path, monkeypatch, kind, keep, width, executor):
    graph = planted(kind)
    store = graph.store(tmp_path / "store", keep=keep, halo=int(keep == "labelled"))
    outputs, ways = probabilities(store.labels().task.outputs), SMOOTHINGS + VOTES
    trained, _ = trained_on(store, monkeypatch, outputs)
    narrow(monkeypatch, width)
    monkeypatch.setattr(propagation, "_GATHERED_VALUES", 100)
    nodes, train = (
        np.random.default_rng(0).permutation(store.targets),
        graph.examples(store, "train"),
    )
    with open_attempt(Folder(tmp_path / "work"), Folder(tmp_path / "spill"), None) as attempt:
        results = propagate_outputs(attempt, trained, store, train, ways, executor, None)
        for way in ways:
            expected = plain(graph, outputs, store.source_order(nodes), way)
            np.testing.assert_allclose(results.gather(way.name, nodes), expected, atol=1e-5)


class Search:
    """`try_smoothing` on a float16 store, and reading what it keeps as a run does."""

    def __init__(self, tmp_path, monkeypatch, folder, executor, keep="all"):
        self.graph, self.folder, self.executor = planted(), Folder(folder), executor
        self.store = self.graph.store(tmp_path / "store", keep=keep, bank=BankConfig())
        self.scratch, self.before = tmp_path / "scratch", self.store.folder.sizes()
        self.trained, self.scored = trained_on(self.store, monkeypatch, probabilities())

    def run(self):
        examples = (self.graph.examples(self.store, name) for name in ("train", "valid"))
        resources = self.executor, None, str(self.scratch)
        trainer = Trainer(self.trained.objective, *examples, TrainConfig(), 0, None, *resources)
        folder, ways = self.folder / RECIPES, SMOOTHINGS + VOTES
        self.valid, self.kept = try_smoothing(trainer, self.trained, self.store, ways, folder)
        discard_unused(self.folder / RECIPES, self.kept)

    def check(self):
        store, nodes = self.store, self.store.targets[::-1].copy()
        run = SimpleNamespace(
            report={"smooth": self.kept},
            folder=self.folder,
            has_labels_of=lambda _: True,
            store_fingerprint=store.fingerprint,
        )
        with smoothed_scores(
            run, self.trained, store, self.graph.examples(store, "train"), InProcess(), None
        ) as scores:
            actual = scores(nodes).exp()
        way, ids = Smoothing(**self.kept["setting"]), store.source_order(nodes)
        expected = plain(self.graph, probabilities(), ids, way)
        np.testing.assert_allclose(actual, expected.clip(min=0), atol=1e-5)
        valid = self.graph.split[ids] == "valid"
        assert self.valid == pytest.approx((expected.argmax(1) == self.graph.y[ids])[valid].mean())
        assert store.folder.sizes() == self.before and not Folder(self.scratch).sizes()


@pytest.mark.parametrize("place", ["here", "hosts", "s3", "gcs"])
def test_a_run_keeps_only_the_best_setting(request, tmp_path, monkeypatch, place):
    folder = (
        request.getfixturevalue(place).format("smooth")
        if place in ("s3", "gcs")
        else tmp_path / "run"
    )
    executor = InProcess() if place == "here" else OtherHosts()
    search = Search(tmp_path, monkeypatch, folder, executor, "labelled")
    search.run()
    search.check()
    result, rows, shard = sorted(search.folder.sizes(), reverse=True)
    assert result.endswith("result.json") and "graph/rows" in rows
    names = pa.ipc.open_file(search.folder.read_bytes(shard)).schema.names
    assert names == ["node", "id", Smoothing(**search.kept["setting"]).name]
    discard_unused(search.folder / RECIPES, None)
    assert not search.folder.sizes()


def test_only_unfinished_work_is_done_again_whatever_the_width(tmp_path, monkeypatch):
    search, computed = Search(tmp_path, monkeypatch, tmp_path / "run", InProcess()), []
    narrow(monkeypatch, 1)
    with fail_at_block(1, []), pytest.raises(KeyboardInterrupt):
        search.run()
    narrow(monkeypatch, 2)
    with fail_at_block(None, computed):
        search.run()
        search.run()
    assert computed == [range(1, 3)] and len(search.scored) == 3
    search.check()


@pytest.mark.parametrize("damage", [Path.unlink, lambda f: f.write_bytes(f.read_bytes()[::-1])])
def test_a_damaged_result_is_named(tmp_path, monkeypatch, damage):
    search = Search(tmp_path, monkeypatch, tmp_path / "run", InProcess())
    search.run()
    damage(next((tmp_path / "run").rglob("shard-*")))
    with pytest.raises(UserError, match=r"shard-.* is damaged"):
        search.check()
