"""Correct and Smooth for a run: trying its settings, and applying the kept one."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from wavescale.executor import Executor
from wavescale.filters.bank import BYTES_PER_NODE
from wavescale.folders import Folder
from wavescale.partitioning import Store
from wavescale.partitioning.capacity import (
    Capacity,
    ColumnCosts,
    ColumnPlan,
    blocks_a_task,
    plan_columns,
)
from wavescale.progress import Progress, log
from wavescale.resources import scratch_folder
from wavescale.training.outputs import model_outputs
from wavescale.training.recipes.serving import training_labels
from wavescale.training.recipes.smoothing import (
    BYTES_PER_VALUE,
    SETTINGS,
    VOTES,
    Setting,
    SmoothBlock,
    Tiles,
    write_outputs,
)
from wavescale.training.runs import RECIPES, Run
from wavescale.training.session import Session
from wavescale.training.stage import Examples, Fitted
from wavescale.training.trained import TrainedModel

SMOOTH, _LAYOUT = "smooth", "layout.json"
_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class _Smoother:
    trained: TrainedModel
    store: Store
    train: Examples
    executor: Executor
    memory: str | None

    def write(self, folder: Folder, settings: Sequence[Setting]) -> dict[Setting, Tiles]:
        """Each setting's result for the store's targets, continuing from what `folder` holds."""
        store, task, executor, plan = self.store, self.trained.task, self.executor, self._plan()
        if not folder.exists(_LAYOUT):
            scores = model_outputs(self.trained, store, store.targets, executor, self.memory)
            stream = ((nodes, _to_values(task.kind, rows)) for nodes, (rows,) in scores)
            tiles = write_outputs(folder / "model", task.outputs, plan.width, stream)
            folder.write_json(_LAYOUT, tiles.layout)
        layout = folder.read_json(_LAYOUT)
        model = Tiles(folder / "model", **layout)
        results = {setting: Tiles(folder / setting.name, **layout) for setting in settings}
        smooth = SmoothBlock(store, self.train, model, results, executor.device, plan.resident)
        blocks, size = model.blocks, blocks_a_task(executor, len(model.blocks))
        tasks = [blocks[first : first + size] for first in range(0, len(blocks), size)]
        with Progress("Correct and Smooth", len(blocks), "block") as progress:
            for count in executor.map(partial(_on_each, smooth), tasks):
                progress.advance(count)
        return results

    def _plan(self) -> ColumnPlan:
        nodes, blocks = self.store.num_nodes, self.store.block_bytes
        costs = ColumnCosts(
            columns=self.trained.task.outputs,
            column=BYTES_PER_VALUE * nodes,
            fixed=(BYTES_PER_VALUE + BYTES_PER_NODE) * nodes + 2 * max(blocks),
            host_column=8 * nodes,
            host_fixed=16 * nodes,
            adjacency=sum(blocks),
            carried=1,
        )
        return plan_columns(Capacity.measure(self.executor, self.memory), costs)


def _on_each(smooth: SmoothBlock, blocks: range) -> int:
    for block in blocks:
        smooth(block)
    return len(blocks)


def try_smoothing(session: Session, fitted: Fitted) -> tuple[float, dict[str, Any]]:
    """The best setting's validation score, and the JSON by which its result is found again."""
    weights = xxhash.xxh3_64()
    for name in sorted(fitted.model.weights):
        weights.update(fitted.model.weights[name].numpy().tobytes())
    key, store = weights.hexdigest(), fitted.stage.store or session.store
    smoother = _Smoother(fitted.model, store, session.train, session.executor, session.spec.memory)
    settings = SETTINGS + VOTES * (session.task.kind == "multiclass")
    results = smoother.write(session.folder / SMOOTH / key, settings)
    scores = {
        setting: session.score(_to_scores(session.task.kind, tiles.rows(session.valid.nodes)))
        for setting, tiles in results.items()
    }
    best = (max if session.better(1, 0) else min)(scores, key=scores.__getitem__)
    return scores[best], {"key": key, "setting": best._asdict(), "layout": results[best].layout}


def discard_unused(session: Session, kept: dict[str, Any] | None) -> None:
    """Delete all tiles but the kept setting's."""
    parent = session.folder / SMOOTH
    for key in parent.names():
        spared = kept and kept["key"] == key and Setting(**kept["setting"]).name
        # The layout goes first: it says that the model's tiles are there.
        for name in (_LAYOUT, *(parent / key).names()):
            if name != spared:
                (parent / key).remove(name)
        if not spared:
            parent.remove(key)


@contextmanager
def smoothed_scores(
    run: Run,
    trained: TrainedModel,
    store: Store,
    executor: Executor,
    memory: str | None,
    scratch: str | None = None,
) -> Iterator[Callable[[np.ndarray], Tensor] | None]:
    """A lookup of nodes' scores after Correct and Smooth, or `None` where it does not apply.

    The run keeps the result for its own store. For any other it is made here, and then deleted.
    """
    if not (kept := run.report.get("smooth")):
        yield None
        return
    setting, kind = Setting(**kept["setting"]), trained.task.kind
    own_graph = store.fingerprint == run.store_fingerprint
    if own_graph and store.label_fingerprint == run.label_fingerprint:
        tiles = Tiles(run.folder / RECIPES / SMOOTH / kept["key"] / setting.name, **kept["layout"])
        yield lambda nodes: _to_scores(kind, tiles.rows(nodes))
        return
    train = training_labels(run, store)
    if train is None or not (store.complete or np.isin(train.nodes, store.targets).all()):
        log.warning("Correct and Smooth is left out: these rows include no training set.")
        yield None
        return
    parent = Folder(scratch_folder(scratch)) if executor.local else run.folder / RECIPES
    name = f".smooth-{uuid.uuid4().hex}"
    try:
        smoother = _Smoother(trained, store, train, executor, memory)
        tiles = smoother.write(parent / name, [setting])[setting]
        yield lambda nodes: _to_scores(kind, tiles.rows(nodes))
    finally:
        parent.remove(name)


def _to_values(kind: str, scores: Tensor) -> Tensor:
    """Scores in the units of the labels."""
    if kind == "regression":
        return scores
    return scores.softmax(1) if kind == "multiclass" else scores.sigmoid()


def _to_scores(kind: str, values: Tensor) -> Tensor:
    if kind == "regression":
        return values
    if kind == "multiclass":
        return values.clamp(min=_LEAST_PROBABILITY).log()
    return torch.logit(values, _LEAST_PROBABILITY)
