"""Correct and Smooth for a run: trying its settings, and reading the kept result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from wavescale.filters.bank import BYTES_PER_NODE
from wavescale.folders import Folder
from wavescale.partitioning import Store
from wavescale.partitioning.capacity import Capacity, ColumnCosts, plan_columns
from wavescale.progress import log, track
from wavescale.training.recipes.smoothing import (
    BYTES_PER_VALUE,
    SETTINGS,
    SmoothBlock,
    Tiles,
    write_outputs,
)
from wavescale.training.runs import RECIPES, Run
from wavescale.training.session import Session
from wavescale.training.stage import Fitted

SMOOTH, _LAYOUT = "smooth", "layout.json"
_VALUES_A_READ = 1 << 22
_LEAST_PROBABILITY = 1e-7


def try_smoothing(session: Session, fitted: Fitted) -> tuple[float, dict[str, Any]]:
    """The best setting's validation score, and the JSON by which its result is found again."""
    weights = xxhash.xxh3_64()
    for name in sorted(fitted.model.weights):
        weights.update(fitted.model.weights[name].numpy().tobytes())
    key = weights.hexdigest()
    folder, outputs = session.folder / SMOOTH / key, session.task.outputs
    if not folder.exists(_LAYOUT):
        session.folder.remove(SMOOTH)
        scores = session.logits(fitted, session.store.targets)
        stream = ((nodes, _to_values(session.task.kind, rows)) for nodes, rows in scores)
        tiles = write_outputs(folder / "model", outputs, _block_width(session), stream)
        folder.write_json(_LAYOUT, {"width": tiles.width, "firsts": tiles.firsts})
    layout = folder.read_json(_LAYOUT)
    model = Tiles(folder / "model", outputs, **layout)
    results = {setting: Tiles(folder / setting.name, outputs, **layout) for setting in SETTINGS}
    task = SmoothBlock(session.store, session.train, model, results, session.executor.device)
    done = session.executor.map(task, model.blocks)
    for _ in track(done, "Correct and Smooth", len(model.blocks), "block"):
        pass
    best: tuple[float, str] | None = None
    for setting, tiles in results.items():
        score = session.score(_to_scores(session.task.kind, tiles.rows(session.valid.nodes)))
        if best is None or session.better(score, best[0]):
            best = score, setting.name
    assert best is not None
    return best[0], {"key": key, "setting": best[1], "layout": layout}


def discard_unused(session: Session, kept: dict[str, Any] | None) -> None:
    """Delete all tiles but the kept setting's."""
    if kept is None:
        session.folder.remove(SMOOTH)
        return
    folder = session.folder / SMOOTH / kept["key"]
    # The layout goes first: it says that the model's tiles are there.
    for name in (_LAYOUT, *folder.names()):
        if name != kept["setting"]:
            folder.remove(name)


def smoothed_scores(
    run: Run, store: Store, nodes: np.ndarray
) -> Iterator[tuple[np.ndarray, Tensor]] | None:
    """The run's scores after Correct and Smooth; `None` if it has none for this store."""
    if not (kept := run.report.get("smooth")):
        return None
    if store.fingerprint != run.store_fingerprint:
        log.warning("Correct and Smooth was made for the run's own store, and is left out here.")
        return None
    task = run.model.task
    folder: Folder = run.folder / RECIPES / SMOOTH / kept["key"] / kept["setting"]
    tiles, size = Tiles(folder, task.outputs, **kept["layout"]), _VALUES_A_READ // task.outputs + 1
    parts = (nodes[start : start + size] for start in range(0, len(nodes), size))
    return ((part, _to_scores(task.kind, tiles.rows(part))) for part in parts)


def _block_width(session: Session) -> int:
    store, capacity = session.store, Capacity.measure(session.executor, session.spec.memory)
    blocks = [block["file"]["bytes"] for block in store.manifest["adjacency"]]
    column = BYTES_PER_VALUE * store.num_nodes
    costs = ColumnCosts(
        columns=session.task.outputs,
        column=column,
        fixed=column + BYTES_PER_NODE * store.num_nodes + 2 * max(blocks),
        host_column=8 * store.num_nodes,
        host_fixed=16 * store.num_nodes,
        adjacency=sum(blocks),
    )
    return plan_columns(capacity, costs).width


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
