"""Feature columns that give the label or the split away."""

from collections.abc import Iterable

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.source import Labels
from wavescale.datasets.splits import SPLIT_NAMES
from wavescale.datasets.spread import sampled_rows
from wavescale.datasets.tables.encoder import Column

_FEWEST_AGREEING = 15
"""Rows outside the commonest value that must agree, so that chance is no explanation."""
_MOST_EXCEPTIONS = 0.02


def checked_rows(labels: Labels | None, cells: int) -> np.ndarray:
    """Which of the labelled nodes the features are compared on."""
    return sampled_rows(len(labels.nodes), 2 * cells) if labels else np.empty(0, np.int64)


def refuse_copies(
    samples: Iterable[tuple[Column, np.ndarray]], labels: Labels, rows: np.ndarray
) -> None:
    """`samples` are columns' numbers or category codes at those `rows` of the labels."""
    targets = labels.values[rows].reshape(len(rows), -1).T
    split = labels.splits[0, rows]
    parts = [] if labels.drawn else [split, *(split == code for code in SPLIT_NAMES)]
    quantities = labels.task.kind == "regression"
    for column, values in samples:
        if column["kind"] == "category":
            values = np.where(values == -1, np.nan, values)
        # That a cell is empty is a feature too.
        views = [values, *[np.isnan(values)] * bool(np.isnan(values).any() and not quantities)]
        copies = _equals if quantities else _renames
        if any(copies(view, target) for view in views for target in targets):
            raise _refusal(column["name"], "label", "the scores would not hold on new nodes")
        if any(_renames(values, part) for part in parts):
            raise _refusal(column["name"], "split", "a model could learn nothing true from it")


def _refusal(name: str, copied: str, harm: str) -> UserError:
    return UserError(
        f"The feature {name} copies the {copied}, so {harm}. Leave it out with "
        f"data.ignored_columns=[{name}], or, if it is known before the {copied} is, list it among "
        "the features in data.feature_columns."
    )


def _equals(values: np.ndarray, target: np.ndarray) -> bool:
    both = ~np.isnan(values + target)
    values, target = values[both], target[both]
    if len(target) < 2 * _FEWEST_AGREEING or target.min() == target.max():
        return False
    close = abs(values - target) <= 1e-4 * target.std() + 2 * np.spacing(abs(target))
    unusual = target != np.median(target)
    return bool(
        unusual.sum() >= _FEWEST_AGREEING and (~close).sum() <= _MOST_EXCEPTIONS * unusual.sum()
    )


def _renames(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether each class of `target` has a value of its own, with hardly an exception."""
    values, target = values.astype(np.float64), target.astype(np.float64)
    both = ~np.isnan(values + target)
    names, classes = np.unique(target[both], return_inverse=True)
    if len(names) < 2 or len(np.unique(values[both][:64])) > len(names) + 4:
        return False
    distinct, codes = np.unique(values[both], return_inverse=True)
    pairs, counts = np.unique(classes * len(distinct) + codes, return_counts=True)
    # The commonest pairs, each of a class and a value that no commoner pair has.
    pairs = pairs[order := np.argsort(-counts, kind="stable")]
    firsts = (np.unique(each, return_index=True)[1] for each in np.divmod(pairs, len(distinct)))
    agreeing = counts[order][np.intersect1d(next(firsts), next(firsts))]
    unusual = agreeing.sum() - agreeing.max()
    exceptions = len(classes) - agreeing.sum()
    return bool(unusual >= _FEWEST_AGREEING and exceptions <= _MOST_EXCEPTIONS * unusual)
