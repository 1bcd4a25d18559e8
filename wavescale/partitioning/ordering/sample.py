"""A few neighbours of every node: all that the partitioner holds of a large graph."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from wavescale.common.threads import for_slices
from wavescale.datasets import Edges

_STRIDE = 2048
_NODES_PER_THREAD = 1 << 15


class Sample(NamedTuple):
    """Compressed sparse rows in the source's numbering; repeated edges stay repeated."""

    offsets: np.ndarray
    neighbours: np.ndarray


def scan_ends(edges: Iterable[Edges], nodes: int) -> np.ndarray:
    """`count_ends`, by the kernel that samples."""
    return _scan(edges, Sample(np.zeros(1, np.int64), np.empty(0, np.int32)), nodes, 0)


def sample_neighbours(edges: Iterable[Edges], ends: np.ndarray, budget: int) -> Sample:
    """The first neighbours listed for each node, up to the largest cap that fits `budget`."""
    cap = int(ends.max(initial=0))
    if ends.sum() > budget:
        at_least = np.bincount(np.minimum(ends, 4096))[::-1].cumsum()[::-1]
        cap = int(np.searchsorted(at_least[1:].cumsum(), budget, "right"))
    offsets = np.zeros(len(ends) + 1, np.int64)
    np.cumsum(np.minimum(ends, cap), out=offsets[1:])
    sample = Sample(offsets, np.empty(offsets[-1], np.int32))
    _scan(edges, sample, len(ends), cap)
    return sample


def _scan(edges: Iterable[Edges], sample: Sample, nodes: int, cap: int) -> np.ndarray:
    seen = np.zeros(nodes, np.uint32)

    def visit(piece: Edges, own: slice) -> None:
        _visit(piece.src, piece.dst, own.start, own.stop, cap, seen, *sample)

    for piece in edges:
        # Each thread reads every edge and takes its own nodes' ends, so threads change nothing.
        for_slices(partial(visit, piece), nodes, _NODES_PER_THREAD)
    return seen


@njit(nogil=True, cache=True)
def _visit(
    src: np.ndarray,
    dst: np.ndarray,
    first: int,
    stop: int,
    cap: int,
    seen: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    # Filtering a stride at a time without branches lets the cache misses overlap.
    rows, others = np.empty(2 * _STRIDE + 1, np.uint32), np.empty(2 * _STRIDE + 1, np.int32)
    ranks = np.empty_like(rows)
    owned = np.uint32(stop - first)
    for start in range(0, len(src), _STRIDE):
        mine = np.uint32(0)
        for edge in range(np.uint64(start), np.uint64(min(start + _STRIDE, len(src)))):
            u, v = src[edge], dst[edge]
            rows[mine], others[mine] = u, v
            mine += np.uint32((np.uint32(u - first) < owned) & (u != v))
            rows[mine], others[mine] = v, u
            mine += np.uint32((np.uint32(v - first) < owned) & (u != v))
        kept = np.uint32(0)
        for at in range(mine):
            row = rows[at]
            rank = seen[row]
            seen[row] = rank + 1
            rows[kept], others[kept], ranks[kept] = row, others[at], rank
            kept += np.uint32(rank < cap)
        for at in range(kept):
            neighbours[offsets[rows[at]] + ranks[at]] = others[at]
