"""Nodes of a store with their labels."""

from typing import NamedTuple

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.source import TEST, TRAIN, VALID, Task
from wavescale.models import metrics
from wavescale.models.objectives import count_labels
from wavescale.store import Store


class Examples(NamedTuple):
    """Nodes of a store with their labels."""

    nodes: np.ndarray
    values: np.ndarray
    """Class indices `[m]`, -1 where missing; or float32 `[m, outputs]`, NaN where missing.

    For a multi-class task the second form holds probabilities.
    """


_PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}


def read_split(store: Store, split: int) -> tuple[Task, dict[str, Examples]]:
    """The task, and the examples under `train`, `valid` and `test`."""
    labels = store.labels()
    if labels is None:
        raise UserError(f"{store.name} has no labels to train on: see data.label_column.")
    if not 0 <= split < len(labels.splits):
        raise UserError(
            f"data.split={split} is not valid: splits are 0 to {len(labels.splits) - 1}."
        )
    chosen = {name: labels.splits[split] == part for name, part in _PARTS.items()}
    parts = {
        name: Examples(labels.nodes[rows], labels.values[rows]) for name, rows in chosen.items()
    }
    if not count_labels(labels.task.kind, parts["train"].values):
        raise UserError(f"Split {split} has no labelled training node: change the split.")
    valid = metrics.truth(labels.task, parts["valid"].values)
    metrics.require_measurable(labels.task, valid, "validation")
    return labels.task, parts
