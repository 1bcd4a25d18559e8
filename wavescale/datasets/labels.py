"""From raw labels and splits to `Labels`: the task, its classes and its metric."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import listing, require
from wavescale.datasets.config import DataConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.source import TRAIN, Labels, Task
from wavescale.datasets.splits import Ids, labelled_splits

MAX_INFERRED_CLASSES = 1000
RARE_SHARE = 0.1
"""Where all classes but one have less than this together, accuracy says little."""
_MOST_UNNUMBERED_CLASSES = 20
_FAR_DEVIATIONS = 16


def label_key(name: object) -> str:
    """What labels of different files are compared by: `1`, `1.0` and "1" are the same."""
    with suppress(ValueError, OverflowError):
        if (number := float(text := str(name))) == int(number) and "." in text:
            return str(int(number))
    return str(name).strip().casefold()


def without_missing(values: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    """Numeric `values` with NaN in place of those that `data.missing_labels` names."""
    numbers = []
    for word in missing:
        with suppress(ValueError):
            numbers.append(float(word))
    return np.where(np.isin(values, numbers), np.nan, values) if numbers else values


def labelled_rows(values: np.ndarray, config: DataConfig) -> tuple[np.ndarray, np.ndarray]:
    """The rows of an array [n, targets] that hold a label, and those labels.

    NaN means none. So does a negative class, unless `data.missing_labels` says what does.
    """
    values = without_missing(values, config.missing_labels or ())
    present = ~np.isnan(values).all(axis=1)
    classes = config.task != "regression" and _whole(values[~np.isnan(values)])
    if config.missing_labels is None and classes and values.shape[1] == 1:
        present &= values[:, 0] >= 0
    elif config.missing_labels is None and classes and np.nanmax(values, initial=0) <= 1:
        return labelled_rows(
            np.where(values < 0, np.nan, values), replace(config, missing_labels=[])
        )
    return np.flatnonzero(present), values[present]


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
    ids: Ids = np.ndarray.tolist,
    times: np.ndarray | None = None,
) -> Labels | None:
    """Labels from `values` [m, targets] of `nodes`, and from `splits` [splits, all nodes].

    With `classes`, the values index that list. `targets` names the columns. `metric` and
    `evaluator` are the dataset's own, which `config` can override. `ids` and `times` draw a split.
    """
    if not len(nodes):
        return None
    if np.isinf(values).any():
        node = nodes[np.isinf(values).any(axis=1)][0]
        raise UserError(f"{origin} has an infinite label for node number {node}: correct it.")
    kind = _task_kind(config, origin, values, classes)
    codes = labelled_splits(config, origin, nodes, splits, ids, times)
    # Only training labels decide anything that the model depends on.
    trains, lopsided, rare, offset = codes[0] == TRAIN, False, None, None
    if kind == "multiclass":
        names, values = _classes(values[:, 0], classes)
        if not (config.snapshot or metric):
            _require_classes(config, origin, names, values)
        counts = np.bincount(values[trains], minlength=len(names))
        commonest = int(counts.max())
        lopsided = (
            not metric and len(names) > 1 and commonest > (1 - RARE_SHARE) * int(counts.sum())
        )
        rare = int(counts.argmin()) if lopsided and len(names) == 2 else None
    else:
        names = targets or list(range(values.shape[1]))
        offset = _offset(values[trains]) if kind == "regression" else None
        values = values.astype(np.float64 if offset else np.float32)
    chosen = _metric(config, kind, len(names), metric, lopsided)
    evaluator = evaluator if chosen == metric else None
    task = Task(kind, len(names), chosen, names, evaluator, rare, offset)
    return Labels(task, nodes.astype(np.int64), values, codes, drawn=splits is None)


def labels_digest(labels: Labels | None) -> str:
    if labels is None:
        return digest(None)
    return digest(labels.task.saved(), labels.nodes, labels.values, labels.splits)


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


def _classes(values: np.ndarray, classes: list[Any] | None) -> tuple[list[Any], np.ndarray]:
    if classes is None:
        found = np.unique(values)
        values = np.searchsorted(found, values)
        classes = [int(name) for name in found] if _whole(found) else found.tolist()
    return classes, values.astype(np.int64)


def _require_classes(config: DataConfig, origin: str, names: list[Any], values: np.ndarray) -> None:
    """Refuse labels that are more likely names or quantities than classes."""
    found = f"{origin} has {len(names):,} different labels ({listing(list(map(str, names)), 6)})"
    if config.task == "binary" and len(names) > 2:
        raise UserError(
            f"data.task=binary needs two classes, but {found}. Name those that mean no label in "
            "data.missing_labels, or set data.task=multiclass."
        )
    numbers = all(type(name) is int for name in names)
    # Classes that are numbered start at 0 or 1, and leave few gaps.
    scattered = numbers and len(names) > _MOST_UNNUMBERED_CLASSES
    scattered = scattered and (min(names) > 1 or max(names) - min(names) > 1.25 * len(names))
    once = int((np.bincount(values) == 1).sum())
    tiny = len(names) > 5 and once > len(names) / 2
    tiny |= len(names) > _MOST_UNNUMBERED_CLASSES and bool(np.median(np.bincount(values)) <= 3)
    if config.task is None and (scattered or tiny or len(names) > MAX_INFERRED_CLASSES):
        first = (
            "Set data.task=regression if they are quantities"
            if numbers
            else "Name the target with data.label_column if they are names"
        )
        raise UserError(
            f"{found} on {len(values):,} nodes. {first}, or set data.task=multiclass if they "
            "really are classes."
        )


def _offset(train: np.ndarray) -> list[float] | None:
    known = np.ma.masked_invalid(train.astype(np.float64))
    if not len(train) or not (abs(known.mean(0)) > _FAR_DEVIATIONS * known.std(0)).filled(0).any():
        return None
    return np.ma.median(known, 0).filled(0).tolist()


def _metric(config: DataConfig, kind: str, outputs: int, own: str | None, lopsided: bool) -> str:
    """The first that is allowed, unless the user, the dataset or a rare class asks for another."""
    allowed = {
        "multiclass": ("accuracy", "f1", "ap", *("rocauc",) * (outputs <= 2)),
        "multilabel": ("rocauc", "ap", "f1"),
        "regression": ("rmse", "mae"),
    }[kind]
    if config.task == "binary":
        own = "rocauc"
    elif config.task is not None or own not in allowed:
        own = "ap" if lopsided else allowed[0]
    chosen = config.metric or own or allowed[0]
    if config.snapshot and chosen not in allowed:  # It may have classes that the run has not.
        return allowed[0]
    require("data.metric", chosen, chosen in allowed, f"{' or '.join(allowed)} for these labels")
    return chosen
