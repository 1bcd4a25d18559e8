"""One pass over a table of edges: what meets at each node, and how the edges are listed."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from wavescale.common.errors import NoRoomError
from wavescale.common.options import listing
from wavescale.common.progress import Progress
from wavescale.datasets.fingerprints import remembered
from wavescale.datasets.fragments import Edges, Fragment, edge_copies, read_edges
from wavescale.datasets.sparse_rows import Csr, held_bytes, to_csr
from wavescale.datasets.typed.links import Links

EDGE_BYTES = 12
_PIECE = 1 << 20
_MEMORY_SHARE = 0.1
"""Of `memory=`, for one table's means. Adding them up takes several times as much."""


class _Counts(NamedTuple):
    degrees: np.ndarray
    """[2, nodes]: the edges that start, and that end, at each node of `Links`."""
    checksums: list[list[int]]


class Census:
    def __init__(self, links: Links, memory: int, keeps: bool = False) -> None:
        """With `keeps`, the edges stay in memory once they are counted."""
        self.links, self._memory, self._keeps = links, memory, keeps
        self._kept: Edges | None = None
        self.nodes = len(links.relations) * links.span

    def __reduce__(self) -> tuple[Any, ...]:
        return Census, (self.links, self._memory)

    @cached_property
    def checksums(self) -> list[list[int]]:
        """For each relation, of its set of edges: as they are listed, and turned round."""
        question = ["checksums", self.links.fingerprint(), self.links.head_nodes, self.nodes]
        return remembered(self.links.files, question, lambda: self._counts.checksums)

    @property
    def working_bytes(self) -> int:
        means = 24 * len(self.links.feature_names) * min(self.nodes, self.links.count)
        kept = self._keeps * EDGE_BYTES * self.links.count
        return 8 * self.nodes + kept + min(means, int(_MEMORY_SHARE * self._memory))

    @property
    def degrees(self) -> np.ndarray:
        return self._counts.degrees

    def fragments(self, size: int) -> list[Fragment[Edges]]:
        """Those of the links, cut alike whether they are read from memory or not."""
        fragments = self.links.fragments(size)
        if self._kept is None:
            return fragments
        return [Fragment(f.span, partial(edge_copies, self._kept, f.span)) for f in fragments]

    @cached_property
    def _counts(self) -> _Counts:
        links, degrees = self.links, np.zeros((2, self.nodes), np.int32)
        sums = np.zeros((2, len(links.relations)), np.uint64)
        if self._keeps and links.count:
            (self._kept,) = read_edges(links.fragments(_PIECE), [range(links.count)])
        with Progress(f"Counting {links.name} edges", links.count, "edge") as progress:
            for src, dst, weight in self._edges():
                relation, start = np.divmod(src, links.span)
                end = dst - relation * links.span - links.tail_start
                for side, (nodes, pair) in enumerate([(src, (start, end)), (dst, (end, start))]):
                    np.add.at(degrees[side], nodes[src != dst], np.int32(1))
                    np.add.at(sums[side], relation, _hashed(*pair, weight))
                progress.advance(len(src))
        return _Counts(degrees, sums.T.tolist())

    @cached_property
    def means(self) -> Csr:
        """[2 × nodes, features]: over the edges that start at each node, then those that end."""
        from scipy.sparse import coo_array, csr_array

        shape = 2 * self.nodes, len(self.links.feature_names)
        total, pending = csr_array(shape, dtype=np.float64), list[tuple[np.ndarray, ...]]()

        def merged() -> Csr:
            values, *places = map(np.concatenate, zip(*pending, strict=True))
            pending.clear()
            return self._within_budget(total + coo_array((values, places), shape).tocsr())

        held = 0
        for (src, dst), rows in self._described_edges():
            entries = to_csr(rows[src != dst]).tocoo()
            for slots in (src[src != dst], self.nodes + dst[src != dst]):
                pending.append((entries.data.astype(np.float64), slots[entries.row], entries.col))
            if (held := held + 2 * entries.nnz) > max(total.nnz, self.nodes, _PIECE):
                total, held = merged(), 0
        total = merged() if pending else total
        total.data /= np.repeat(self.degrees.ravel(), np.diff(total.indptr))
        return total.astype(np.float32)

    def _within_budget(self, sums: Csr) -> Csr:
        if held_bytes(sums) > _MEMORY_SHARE * self._memory:
            raise NoRoomError(
                f"The edge columns {listing([*dict.fromkeys(self.links.feature_names)])} of "
                f"{self.links.name} take too much memory as features of their ends. Raise "
                "memory=, or name some in data.ignored_columns."
            )
        return sums

    def _edges(self) -> Iterator[Edges]:
        return (edges for each in self.fragments(_PIECE) for edges in each.read())

    def _described_edges(self) -> Iterator[tuple[np.ndarray, Any]]:
        """The ends [2, rows] of each batch of features."""
        edges, ends = self._edges(), np.empty((2, 0), np.int64)
        for rows in self.links.feature_batches():
            while ends.shape[1] < (count := rows.shape[0]):
                ends = np.hstack([ends, next(edges)[:2]])
            yield ends[:, :count], rows
            ends = ends[:, count:]


def _hashed(start: np.ndarray, end: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    keys = (start.astype(np.int64) << 32 | end).view(np.uint64) + np.uint64(1)
    for _ in range(2):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys if weight is None else keys * (2 * weight.view(np.uint32).astype(np.uint64) + 1)
