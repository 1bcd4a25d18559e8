"""Whether a feature's values copy the label or the split, whichever format they came from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.source import Labels
from wavescale.datasets.splits import SPLIT_NAMES
from wavescale.datasets.spread import sampled_rows

type Remedies = Callable[[str], str]
"""From a feature's name, the two ways out: to drop it, or to vouch for it."""

_HARMS = {
    "label": "the scores would not hold on new nodes",
    "split": "a model could learn nothing true from it",
}
_FEWEST_AGREEING = 15
"""Rows outside the commonest value that must agree, so that chance is no explanation."""
_MOST_EXCEPTIONS = 0.02
_MOST_CLASSES = 256
_UNITS = (1, 100, 0.01, 1000, 0.001)


def checked_rows(labels: Labels | None, cells: int) -> np.ndarray:
    """Which of the labelled nodes the features are compared on."""
    return sampled_rows(len(labels.nodes), 2 * cells) if labels else np.empty(0, np.int64)


class CopyCheck:
    """Compares features with some `rows` of the labels."""

    def __init__(self, labels: Labels, rows: np.ndarray, remedies: Remedies) -> None:
        targets = [*labels.values[rows].reshape(len(rows), -1).T]
        split, quantities = labels.splits[0, rows], labels.task.kind == "regression"
        parts = [] if labels.drawn else [split, *(split == code for code in SPLIT_NAMES)]
        if (
            labels.task.kind == "multiclass" and labels.task.outputs > 2
        ):  # Or one class's indicator.
            targets += [targets[0] == each for each in np.unique(targets)[:_MOST_CLASSES]]
        self._quantities = targets if quantities else []
        self._classes = [_Grouping.of(each) for each in (() if quantities else targets)]
        self._splits, self._remedies = [_Grouping.of(part) for part in parts], remedies

    def refuse(self, name: str, sample: np.ndarray) -> None:
        """`sample` is [rows, the numbers in a cell], with NaN for what is missing."""
        # A vector is taken as it is, unless it has the indicator of a class in it.
        indicators = np.isin(sample, (0, 1)).all(0)
        for values in sample.T[indicators] if sample.shape[1] > 1 else sample.T:
            if copied := self._copied_by(values):
                raise UserError(
                    f"The feature {name} copies the {copied}, so {_HARMS[copied]}. Either "
                    f"{self._remedies(name)} if it is known before the {copied} is."
                )

    def _copied_by(self, values: np.ndarray) -> str | None:
        own, missing = _Grouping.of(values), np.isnan(values)
        # That a cell is empty is a feature too.
        views = [own, _Grouping.of(missing)] if missing.any() else [own]
        renames = any(view.renames(target) for view in views for target in self._classes)
        if renames or any(_equals(values, target) for target in self._quantities):
            return "label"
        return "split" if any(map(own.renames, self._splits)) else None


class _Grouping(NamedTuple):
    """Rows grouped by their values, with what rules most comparisons out at once."""

    values: np.ndarray
    groups: int
    unusual: int
    """Rows outside the largest group."""
    missing: int

    @classmethod
    def of(cls, values: np.ndarray) -> "_Grouping":
        values = values.astype(np.float64)
        counts = np.unique(known := values[~np.isnan(values)], return_counts=True)[1]
        return cls(
            values, len(counts), len(known) - int(counts.max(initial=0)), len(values) - len(known)
        )

    def renames(self, target: "_Grouping") -> bool:
        slack = _MOST_EXCEPTIONS * target.unusual
        alike = abs(self.unusual - target.unusual) <= 2 * slack + self.missing + target.missing
        few = self.groups <= target.groups + slack + target.missing
        return alike and few and _renames(self.values, target.values)


def _equals(values: np.ndarray, target: np.ndarray) -> bool:
    both = ~np.isnan(values + target)
    values, target = values[both], target[both]
    if len(target) < 2 * _FEWEST_AGREEING or target.min() == target.max():
        return False
    # Perhaps rounded, or in cents, percent or thousands.
    tolerance = 0.01 * np.subtract(*np.quantile(target, [0.9, 0.1])) + 2 * np.spacing(abs(target))
    with np.errstate(over="ignore"):
        close = max((abs(values * unit - target) <= tolerance for unit in _UNITS), key=np.sum)
    unusual = target != np.median(target)
    return bool(
        unusual.sum() >= _FEWEST_AGREEING and (~close).sum() <= _MOST_EXCEPTIONS * unusual.sum()
    )


def _renames(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether each class of `target` has a value of its own, with hardly an exception."""
    both = ~np.isnan(values + target)
    names, classes = np.unique(target[both], return_inverse=True)
    if len(names) < 2:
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
