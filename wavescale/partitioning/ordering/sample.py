"""A few neighbours of every node: all that the partitioner holds of a large graph."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from wavescale.common.resources import threads
from wavescale.common.spans import spans
from wavescale.common.threads import thread_map
from wavescale.datasets import Edges

U32, U64 = np.uint32, np.uint64
_RANGE_BITS = 8
_EDGES_PER_TASK = 1 << 18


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
    """The ends of each piece are first sorted by ranges of nodes, whose counts fit the cache."""
    seen, shift = np.zeros(nodes, np.uint32), max((nodes - 1).bit_length() - _RANGE_BITS, 0)
    ranges, entries = (nodes >> shift) + 1, np.empty(0, np.uint64)
    for src, dst, _ in edges:
        entries = entries if len(entries) >= 2 * len(src) else np.empty(2 * len(src), np.uint64)
        parts = spans(len(src), _EDGES_PER_TASK)
        starts = np.zeros((len(parts), ranges + 2), np.int64)
        sort = partial(_sort_ends, src, dst, shift, entries, starts)
        thread_map(sort, range(len(parts)), threads())
        # A range has one thread, which takes its ends as listed, so threads change nothing.
        visit = partial(_visit, entries, starts, cap, seen, *sample)
        thread_map(visit, range(ranges), min(threads(), len(parts)))
    return seen


@njit(nogil=True, cache=True)
def _sort_ends(
    src: np.ndarray, dst: np.ndarray, shift: int, entries: np.ndarray, starts: np.ndarray, part: int
) -> None:
    """A stable counting sort of one part's `node << 32 | neighbour`, into its `entries`."""
    first, cursors, down = part * _EDGES_PER_TASK, starts[part], U32(shift)
    src, dst = src[first : first + _EDGES_PER_TASK], dst[first : first + _EDGES_PER_TASK]
    for edge in range(len(src)):
        if src[edge] != dst[edge]:
            cursors[(U32(src[edge]) >> down) + U32(2)] += 1
            cursors[(U32(dst[edge]) >> down) + U32(2)] += 1
    cursors[0] = 2 * first
    for index in range(1, len(cursors)):
        cursors[index] += cursors[index - 1]
    for edge in range(len(src)):
        u, v = U64(src[edge]), U64(dst[edge])
        if u != v:
            for node, other in ((u, v), (v, u)):
                cursor = (node >> U64(shift)) + U64(1)
                entries[U64(cursors[cursor])] = node << U64(32) | other
                cursors[cursor] += 1


@njit(nogil=True, cache=True)
def _visit(
    entries: np.ndarray,
    starts: np.ndarray,
    cap: int,
    seen: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    own: int,
) -> None:
    for part in range(len(starts)):
        ends = entries[starts[part, own] : starts[part, own + 1]]
        # Filtering first, without branches, lets the cache misses overlap.
        ranks, kept = np.empty(len(ends), U32), U32(0)
        for entry in ends:
            rank = seen[entry >> U64(32)]
            seen[entry >> U64(32)] = rank + U32(1)
            ends[kept], ranks[kept] = entry, rank
            kept += U32(rank < cap)
        for at in range(kept):
            neighbours[U64(offsets[ends[at] >> U64(32)] + ranks[at])] = U32(ends[at])
