"""The order of the training rows, which depends neither on the workers nor on the memory.

The rows, in the store's order, are cut into lanes. Each lane deals one row at random to each of
the pieces, so a piece is an even sample of the whole store, however the store is sorted. Every
epoch shuffles the pieces into steps. A worker owns whole lanes, which are neighbours in the store,
and keeps its share of a piece together, so that one read or copy moves it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_MOST_PIECES_A_STEP = 8
_FEWEST_LANES = 64
_DEALING, _SHUFFLING, _DROPOUT, _SAMPLING, _CALIBRATING = range(5)


def share(count: int, rank: int, workers: int) -> slice:
    """A worker's part of `count` items. Rank 0's is empty only when there are none."""
    return slice(-(-count * rank // workers), -(-count * (rank + 1) // workers))


@dataclass(frozen=True)
class Sampler:
    rows: int
    steps: int
    pieces_a_step: int
    seed: int

    @classmethod
    def plan(cls, rows: int, batch_size: int, seed: int, regroup: bool) -> Self:
        """Without `regroup` the batches stay the same, and only their order changes."""
        steps = -(-rows // batch_size)
        pieces = min(max(batch_size // _FEWEST_LANES, 1), _MOST_PIECES_A_STEP)
        return cls(rows, steps, pieces if regroup and steps > 1 else 1, seed)

    @property
    def pieces(self) -> int:
        return self.steps * self.pieces_a_step

    @property
    def count(self) -> int:
        return -(-self.rows // self.pieces)

    def deal(self, lanes: slice) -> np.ndarray:
        """The row at each place, `[pieces, lanes]`. The last lane is padded with `rows` and up."""
        grid = np.arange(self.count * self.pieces, dtype=np.uint32).reshape(self.count, -1)
        self._random(_DEALING).permuted(grid, axis=1, out=grid)
        return grid[lanes].T.copy()

    def order(self, epoch: int) -> np.ndarray:
        """The pieces of each step, `[steps, pieces_a_step]`."""
        return self._random(_SHUFFLING, epoch).permutation(self.pieces).reshape(self.steps, -1)

    def dropout_seed(self, epoch: int, rank: int) -> int:
        return int(self._random(_DROPOUT, epoch, rank).integers(2**63))

    def draws(self, epoch: int, piece: int) -> np.ndarray:
        """A number in [0, 1) for each lane, with which its row samples neighbours."""
        return self._random(_SAMPLING, epoch, piece).random(self.count)

    def sample(self, size: int) -> np.ndarray:
        """Up to `size` rows, ascending."""
        chosen = self._random(_CALIBRATING).choice(self.rows, min(size, self.rows), replace=False)
        return np.sort(chosen)

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, *purpose])
