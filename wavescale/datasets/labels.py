"""From raw labels and splits to `Labels`: the task, its classes and its metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import require
from wavescale.common.progress import log
from wavescale.datasets.config import DataConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.source import NO_SPLIT, TEST, TRAIN, VALID, Labels, Task

SPLIT_NAMES = {TRAIN: "train", VALID: "valid", TEST: "test"}
MAX_INFERRED_CLASSES = 1000


def split_codes(count: int, members: Sequence[np.ndarray], origin: str) -> np.ndarray:
    """int8 [count], from the train, valid and test nodes, which must not overlap."""
    codes = np.zeros(count, np.int8)
    for code, nodes in zip(SPLIT_NAMES, members, strict=True):
        taken = nodes[codes[nodes] != NO_SPLIT]
        if len(taken):
            raise UserError(
                f"The splits of {origin} overlap: node {taken[0]} is in both "
                f"{SPLIT_NAMES[codes[taken[0]]]} and {SPLIT_NAMES[code]} ({len(taken):,} in all). "
                "Put each node in one split only."
            )
        codes[nodes] = code
    return codes


def has_label(values: np.ndarray, config: DataConfig) -> np.ndarray:
    """The rows of [n, targets] that hold a label: not NaN, nor the −1 that stands for no class."""
    present = ~np.isnan(values).all(axis=1)
    if values.shape[1] == 1 and config.task != "regression" and _whole(values[present]):
        present &= values[:, 0] != -1
    return present


def make_labels(
    config: DataConfig,
    origin: str,
    nodes: np.ndarray,
    values: np.ndarray,
    splits: np.ndarray | None,
    *,
    classes: list[Any] | None = None,
    targets: list[Any] | None = None,
    metric: str | None = None,
    evaluator: str | None = None,
) -> Labels | None:
    """Labels from `values` [m, targets] of `nodes`, and from `splits` [splits, all nodes].

    With `classes`, the values index that list. `targets` names the columns. `metric` and
    `evaluator` are the dataset's own, which `config` can override.
    """
    if not len(nodes):
        return None
    if np.isinf(values).any():
        node = nodes[np.isinf(values).any(axis=1)][0]
        raise UserError(f"{origin} has an infinite label for node number {node}: correct it.")
    kind = _task_kind(config, origin, values, classes)
    if kind == "multiclass":
        names, values = _classes(config, origin, values[:, 0], classes)
    else:
        names, values = targets or list(range(values.shape[1])), values.astype(np.float32)
    allowed = _metrics(kind, len(names))
    own = metric if metric in allowed and config.task is None else allowed[0]
    chosen = config.metric or ("rocauc" if config.task == "binary" else own)
    require("data.metric", chosen, chosen in allowed, f"{' or '.join(allowed)} for these labels")
    task = Task(kind, len(names), chosen, names, evaluator if chosen == metric else None)
    return Labels(task, nodes.astype(np.int64), values, _splits(config, origin, nodes, splits))


def labels_digest(labels: Labels | None) -> str:
    if labels is None:
        return digest(None)
    return digest(vars(labels.task), labels.nodes, labels.values, labels.splits)


def _whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.floor(values)).all())


def _task_kind(
    config: DataConfig, origin: str, values: np.ndarray, classes: list[Any] | None
) -> str:
    single = values.shape[1] == 1
    zero_one = classes is None and bool(((values == 0) | (values == 1) | np.isnan(values)).all())
    if config.task is None:
        if single and _whole(values):
            return "multiclass"
        return "multilabel" if zero_one else "regression"
    possible, needs = {
        "multilabel": (zero_one, "labels that are 0, 1 or empty"),
        "regression": (classes is None, "labels that are numbers"),
    }.get(config.task, (single, "one label for each node"))
    if not possible:
        raise UserError(f"data.task={config.task} needs {needs}, which {origin} does not have.")
    return "multiclass" if config.task == "binary" else config.task


def _classes(
    config: DataConfig, origin: str, values: np.ndarray, classes: list[Any] | None
) -> tuple[list[Any], np.ndarray]:
    if classes is None:
        found = np.unique(values)
        values = np.searchsorted(found, values)
        classes = [int(name) for name in found] if _whole(found) else found.tolist()
    if config.task == "binary" and len(classes) > 2:
        raise UserError(f"data.task=binary needs two classes, but {origin} has {len(classes):,}.")
    if config.task is None and len(classes) > MAX_INFERRED_CLASSES:
        raise UserError(
            f"{origin} has {len(classes):,} different labels. Set data.task=regression if they "
            "are quantities, or data.task=multiclass if they really are classes."
        )
    return classes, values.astype(np.int64)


def _metrics(kind: str, outputs: int) -> tuple[str, ...]:
    if kind == "multiclass":
        return ("accuracy", "rocauc") if outputs <= 2 else ("accuracy",)
    return ("rocauc",) if kind == "multilabel" else ("rmse",)


def _splits(
    config: DataConfig, origin: str, nodes: np.ndarray, splits: np.ndarray | None
) -> np.ndarray:
    if splits is None:
        log.info("%s has no split: drawing 60/20/20 with data.seed=%d", origin, config.seed)
        rank = np.random.default_rng(config.seed).permutation(len(nodes))
        bounds = [round(0.6 * len(nodes)), round(0.8 * len(nodes))]
        return (TRAIN + np.searchsorted(bounds, rank, side="right")).astype(np.int8)[None]
    labelled = np.ascontiguousarray(splits[:, nodes], np.int8)
    if ignored := np.count_nonzero(splits) - np.count_nonzero(labelled):
        log.info("Split entries of %s that have no label are ignored: %d", origin, ignored)
    return labelled
