"""Passes over all nodes' rows on the workers, and the pieces that they leave in the spill."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wavescale.common.gpu_memory import upload_into
from wavescale.common.memory import Capacity
from wavescale.common.spans import slices, spans
from wavescale.common.threads import ordered_map
from wavescale.datasets.compression.algebra import one_blas_thread
from wavescale.executor import Executor
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.plan import Pieces
from wavescale.partitioning.spill import Spill
from wavescale.store.order import NodeOrder

_MOST_TASKS, _FEWEST_PIECES_A_TASK = 64, 8
_COPIES_OF_A_PIECE, _COPIES_OF_A_SUM = 4, 8
_ROWS_IN_CACHE = 1 << 8

type Work = Callable[[range], np.ndarray | int]
"""Picklable. From a piece of the store's nodes to its term of a sum."""


class RowPasses:
    """Pieces and tasks follow from the shape alone, so sums are the same on any workers."""

    def __init__(self, nodes: int, width: int, executor: Executor, capacity: Capacity) -> None:
        self.rows = Pieces.of(0, nodes, width).feature_rows
        self.pieces = spans(nodes, self.rows)
        size = max(-(-len(self.pieces) // _MOST_TASKS), _FEWEST_PIECES_A_TASK)
        self._tasks = [self.pieces[part] for part in slices(len(self.pieces), size)]
        one_sum = 8 * (width + 1) ** 2
        sums = one_sum * (len(self._tasks) + _COPIES_OF_A_SUM)
        each = 4 * _COPIES_OF_A_PIECE * self.rows * width + 2 * one_sum
        self.least_bytes = sums + each
        """What a worker needs on one thread."""
        self._executor = executor
        self._threads = capacity.threads_for(sums + capacity.worker // 2, each)
        self.bytes = sums + self._threads * each

    def run(self, attempt: Attempt, stage: str, work: Work) -> np.ndarray:
        """The sum of `work` over all pieces."""
        task = partial(_summed, work, self._threads)
        return np.asarray(sum(attempt.run(stage, self._executor, task, self._tasks, 1)))


def _summed(work: Work, threads: int, pieces: list[range]) -> np.ndarray | int:
    with one_blas_thread():
        return sum(ordered_map(work, pieces, threads))


@dataclass(frozen=True)
class _Spilled:
    """A float32 [n, width] in the store's order, as an array for each piece of rows."""

    spill: Spill
    name: str
    pieces: list[range]
    width: int

    def array(self, piece: range) -> str:
        return f"{self.name}-{piece.start}"

    def arrays(self) -> list[str]:
        return [*map(self.array, self.pieces)]


class ByColumns(_Spilled):
    """Each piece is transposed, so that any block of columns is one read."""

    def put(self, piece: range, batches: Iterable[np.ndarray]) -> None:
        columns, start = np.empty((self.width, len(piece)), np.float32), 0
        for rows in batches:
            for part in slices(len(rows), _ROWS_IN_CACHE):
                columns[:, start : (start := start + len(rows[part]))] = rows[part].T
        self.spill.put(self.array(piece), columns)

    def fill(self, columns: range, x: Tensor) -> None:
        for piece in self.pieces:
            start, stop = columns.start * len(piece), columns.stop * len(piece)
            flat = torch.from_numpy(self.spill.get(self.array(piece), np.float32, start, stop))
            upload_into(x[piece.start : piece.stop], flat.view(len(columns), -1).T)


@dataclass(frozen=True)
class BySource(_Spilled):
    """Each piece is sorted in the source's order, so that reading merges them in one pass."""

    order: NodeOrder

    def put(self, piece: range, batches: Iterable[np.ndarray]) -> None:
        ranks = self.order.sources()[piece.start : piece.stop].argsort().argsort()
        ascending, start = np.empty((len(piece), self.width), np.float32), 0
        for rows in batches:
            ascending[ranks[start : (start := start + len(rows))]] = rows
        self.spill.put(self.array(piece), ascending)

    def __iter__(self) -> Iterator[np.ndarray]:
        """All rows in the source's order, in batches as long as the pieces."""
        taken = [0] * len(self.pieces)
        for batch in self.pieces:
            homes = self.order.positions()[batch.start : batch.stop] // len(self.pieces[0])
            places, counts = np.argsort(homes, kind="stable"), np.bincount(homes)
            rows = np.empty((len(batch), self.width), np.float32)
            for home, own in enumerate(np.split(places, counts.cumsum()[:-1])):
                if len(own):
                    start, taken[home] = taken[home], taken[home] + len(own) * self.width
                    name = self.array(self.pieces[home])
                    flat = self.spill.get(name, np.float32, start, taken[home])
                    rows[own] = flat.reshape(len(own), -1)
            yield rows
