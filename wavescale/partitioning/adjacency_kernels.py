"""`adjacency_plain`'s two steps, compiled for a large graph."""

import numpy as np
from numba import njit

from wavescale.filters.graph import IN, OUT

_COARSE_BITS = 13
"""The table from nodes to their first block has up to 2¹³ entries, which stay in the cache."""


def deal(
    rows: np.ndarray, columns: np.ndarray, listed: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    keys, weights = np.empty(2 * len(rows), np.int64), np.empty(2 * len(listed), np.float32)
    shift = max(int(starts[-1]).bit_length() - _COARSE_BITS, 0)
    coarse = np.searchsorted(starts, np.arange(0, starts[-1], 1 << shift), "right") - 1
    cursors = np.zeros(len(starts) + 1, np.int64)
    _deal(rows, columns, listed, starts, coarse, shift, keys, weights, cursors)
    return weights, keys, cursors[:-1]


def merge(keys: np.ndarray, weights: np.ndarray, add: bool, rows: int) -> tuple[np.ndarray, ...]:
    offsets, degree = np.zeros(rows + 1, np.int64), np.zeros(rows, np.float64)
    columns, directions = np.empty(len(keys), np.int32), np.empty(len(keys), np.uint8)
    count = _merge(keys, weights, add, offsets, degree, columns, directions)
    return offsets, degree, columns[:count], directions[:count], weights[:count]


@njit(nogil=True, cache=True)
def _deal(
    rows: np.ndarray,
    columns: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    coarse: np.ndarray,
    shift: int,
    keys: np.ndarray,
    weights: np.ndarray,
    cursors: np.ndarray,
) -> None:
    """A counting sort."""
    for edge in range(len(rows)):
        if rows[edge] != columns[edge]:
            cursors[_block_of(rows[edge], starts, coarse, shift) + 2] += 1
            cursors[_block_of(columns[edge], starts, coarse, shift) + 2] += 1
    for block in range(len(starts)):
        cursors[block + 1] += cursors[block]
    for edge in range(len(rows)):
        u, v = np.int64(rows[edge]), np.int64(columns[edge])
        for row, rest in ((u, v << 2 | OUT), (v, u << 2 | IN)):
            if u != v:
                block = _block_of(row, starts, coarse, shift)
                at = cursors[block + 1]
                cursors[block + 1] = at + 1
                keys[at] = (row - starts[block]) << 33 | rest
                if len(listed):
                    weights[at] = listed[edge]


@njit(inline="always")
def _block_of(row: np.int64, starts: np.ndarray, coarse: np.ndarray, shift: int) -> int:
    block = coarse[np.uint32(row) >> np.uint32(shift)]
    while starts[block + 1] <= row:
        block += 1
    return block


@njit(nogil=True, cache=True)
def _merge(
    keys: np.ndarray,
    weights: np.ndarray,
    add: bool,
    offsets: np.ndarray,
    degree: np.ndarray,
    columns: np.ndarray,
    directions: np.ndarray,
) -> int:
    """Compacts `weights` in place."""
    count = at = 0
    while at < len(keys):
        entry, direction, weight = keys[at] >> 2, 0, 0.0 if len(weights) else 1.0
        while at < len(keys) and keys[at] >> 2 == entry:
            direction |= keys[at] & 3
            if len(weights):
                weight = weight + weights[at] if add else max(weight, np.float64(weights[at]))
            at += 1
        columns[count], directions[count] = entry & 0x7FFFFFFF, direction
        if len(weights):
            weights[count] = weight
        offsets[(entry >> 31) + 1] += 1
        degree[entry >> 31] += weight
        count += 1
    for row in range(len(degree)):
        offsets[row + 1] += offsets[row]
    return count
