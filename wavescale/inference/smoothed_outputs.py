"""Correct and Smooth for a run: trying its settings, and applying the kept one."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wavescale.common.folders import Folder
from wavescale.common.memory import Capacity
from wavescale.common.progress import Progress, log
from wavescale.common.resources import scratch_folder
from wavescale.executor import Executor
from wavescale.filters.bank import BYTES_PER_NODE
from wavescale.inference.correct_and_smooth import (
    BYTES_PER_VALUE,
    Setting,
    SmoothBlock,
    Tiles,
    write_outputs,
)
from wavescale.inference.label_inputs import training_labels
from wavescale.inference.outputs import model_outputs
from wavescale.partitioning.column_blocks import (
    ColumnCosts,
    ColumnPlan,
    blocks_a_task,
    plan_columns,
)
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import RECIPES, Run
from wavescale.store import Store
from wavescale.store.examples import Examples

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
