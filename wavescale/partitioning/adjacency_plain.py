"""The two steps from edges to rows of the adjacency, in NumPy.

An entry's key is `row within its block << 33 | column << 2 | direction`. Weights are empty where
there are none.
"""

import numpy as np

from wavescale.filters.graph import IN, OUT


def deal(
    rows: np.ndarray, columns: np.ndarray, listed: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights and keys of the edges' entries, block by block, and where each block starts."""
    proper = rows != columns
    ends = np.stack([rows[proper], columns[proper]], 1, dtype=np.int64)
    keys = ends << 33
    keys[:, 0] |= ends[:, 1] << 2 | OUT
    keys[:, 1] |= ends[:, 0] << 2 | IN
    weights = listed[proper].repeat(2) if len(listed) else listed
    if len(starts) == 2:
        return weights, keys.ravel(), np.array([0, keys.size])
    blocks = np.searchsorted(starts, ends.ravel(), "right") - 1
    order = blocks.astype(np.min_scalar_type(len(starts))).argsort(kind="stable")  # A radix sort.
    buckets = np.searchsorted(blocks[order], np.arange(len(starts)))
    keys = keys.ravel() - (starts[blocks] << 33)
    return weights[order] if len(listed) else listed, keys[order], buckets


def merge(keys: np.ndarray, weights: np.ndarray, add: bool, rows: int) -> tuple[np.ndarray, ...]:
    """Sorted keys as offsets, degrees, columns, directions and weights, without repeats.

    A repeated entry gets its largest weight, or with `add` their sum.
    """
    entries = keys >> 2
    is_first = np.diff(entries, prepend=-1) != 0
    firsts, lasts = np.flatnonzero(is_first), np.flatnonzero(np.roll(is_first, -1))
    directions = ((keys[firsts] | keys[lasts]) & 3).astype(np.uint8)
    entries = entries[firsts]
    offsets = np.searchsorted(entries, np.arange(rows + 1) << 31)
    degree = np.diff(offsets).astype(np.float64)
    if len(weights):
        # Unlike `reduceat`, `bincount` adds one by one in float64, as the kernel does.
        groups = is_first.cumsum() - 1
        merged = np.bincount(groups, weights) if add else np.maximum.reduceat(weights, firsts)
        degree = np.bincount(entries >> 31, merged, rows).astype(np.float64)
        with np.errstate(over="ignore"):  # The degree shows it.
            weights = merged.astype(np.float32)
    return offsets, degree, (entries & 0x7FFFFFFF).astype(np.int32), directions, weights
