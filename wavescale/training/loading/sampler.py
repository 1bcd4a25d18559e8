"""The order of the training rows, which depends neither on the workers nor on the memory.

Batches are stratified samples. The rows, in the store's order, are cut into strata, and a
microbatch takes one row at random from each, so it spans the store however that is sorted. Every
epoch shuffles the microbatches into steps. A worker owns adjacent strata, and keeps its share of
a microbatch together, so that one read or copy moves it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_MOST_MICROBATCHES_A_STEP = 8
_FEWEST_STRATA = 64
_DEALING, _SHUFFLING, _DROPOUT, _SAMPLING, _CALIBRATING = range(5)


def share(count: int, rank: int, workers: int) -> slice:
    """A worker's part of `count` items. Rank 0's is empty only when there are none."""
    return slice(-(-count * rank // workers), -(-count * (rank + 1) // workers))


@dataclass(frozen=True)
class Sampler:
    rows: int
    steps: int
    microbatches_a_step: int
    seed: int

    @classmethod
    def plan(cls, rows: int, batch_size: int, seed: int, regroup: bool) -> Self:
        """Without `regroup` the batches stay the same, and only their order changes."""
        steps = -(-rows // batch_size)
        microbatches = min(max(batch_size // _FEWEST_STRATA, 1), _MOST_MICROBATCHES_A_STEP)
        return cls(rows, steps, microbatches if regroup and steps > 1 else 1, seed)

    @property
    def microbatches(self) -> int:
        return self.steps * self.microbatches_a_step

    @property
    def strata(self) -> int:
        return -(-self.rows // self.microbatches)

    def deal(self, own: slice) -> np.ndarray:
        """Rows as `[microbatches, strata]`. The last stratum is padded with `rows` and up."""
        grid = np.arange(self.strata * self.microbatches, dtype=np.uint32).reshape(self.strata, -1)
        self._random(_DEALING).permuted(grid, axis=1, out=grid)
        return grid[own].T.copy()

    def order(self, epoch: int) -> np.ndarray:
        """The microbatches of each step, `[steps, microbatches_a_step]`."""
        return (
            self._random(_SHUFFLING, epoch).permutation(self.microbatches).reshape(self.steps, -1)
        )

    def dropout_seed(self, epoch: int, rank: int) -> int:
        return int(self._random(_DROPOUT, epoch, rank).integers(2**63))

    def draws(self, epoch: int, microbatch: int) -> np.ndarray:
        """A number in [0, 1) for each stratum, with which its row samples neighbours."""
        return self._random(_SAMPLING, epoch, microbatch).random(self.strata)

    def sample(self, size: int, rows: int) -> np.ndarray:
        """Up to `size` of so many rows, ascending."""
        return np.sort(self._random(_CALIBRATING).choice(rows, min(size, rows), replace=False))

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, *purpose])
