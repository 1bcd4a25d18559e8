"""Checks that every kind of source makes on its chunks. `where(i)` names the chunk's row i."""

from collections.abc import Callable

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.config import MAX_NODES

Where = Callable[[int], str]


def check_node_count(count: int, name: str) -> None:
    if not 0 < count <= MAX_NODES:
        raise UserError(f"{name} has {count:,} nodes; a graph must have 1 to {MAX_NODES:,}.")


def checked_nodes(nodes: np.ndarray, count: int, where: Where, offset: int = 0) -> np.ndarray:
    """Node numbers, all of them below `count`, as int32 with `offset` added."""
    nodes = np.ascontiguousarray(nodes)  # Only then are the extremes found with SIMD.
    if len(nodes) and (nodes.min() < 0 or nodes.max() >= count):
        row = int(np.argmax((nodes < 0) | (nodes >= count)))
        raise UserError(
            f"{where(row)} refers to the unknown node {nodes[row]}: the graph's nodes are 0 to "
            f"{count - 1}. Correct it or remove it."
        )
    narrow = nodes.astype(np.int32, copy=False)
    return narrow + offset if offset else narrow


def checked_weights(weights: np.ndarray, where: Where) -> np.ndarray:
    """Weights as float32, all of them positive and finite."""
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(weights, np.float32)
    usable = np.isfinite(single) & (single > 0)
    if not usable.all():
        row = int(np.argmin(usable))
        found = "no weight" if np.isnan(single[row]) else f"the weight {weights[row]}"
        raise UserError(
            f"{where(row)} has {found}, but weights must be positive and finite in float32. "
            "Correct it or remove the edge."
        )
    return single


def checked_features(
    features: np.ndarray, where: Where, column_name: Callable[[int], str] = str
) -> np.ndarray:
    """Features as float32, all of them finite."""
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(features, np.float32)
    if not np.isfinite(single).all():
        row, column = map(int, np.argwhere(~np.isfinite(single))[0])
        raise UserError(
            f"{where(row)}, column {column_name(column)}, has the value {features[row, column]}, "
            "but features must be finite in float32. Replace it with a finite number."
        )
    return single
