"""A projection that is fitted, on a sample of rows, only when it is needed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavescale.common.memory import Capacity
from wavescale.datasets.compression import policy
from wavescale.datasets.fingerprints import digest, remembered_under
from wavescale.datasets.sparse_rows import Csr, Rows, joined, to_csr
from wavescale.executor import InProcess

_REMEMBER_FROM_CELLS = 1 << 26
_COPIES_OF_PROJECTION, _BYTES_A_VALUE = 4, 40

Sampled = Iterable[tuple[np.ndarray, Rows]]
"""Batches of rows in any order, each with their places among the rows that were asked for."""


def request_digest(components: int | None) -> str:
    """With the features, it determines the projection."""
    return digest(components, policy.constants())[:12]


@dataclass
class Fitting:
    shape: tuple[int, int]
    """Of the encoded, normalised features."""
    read: Callable[[np.ndarray], Sampled]
    """Those of the ascending rows."""
    fingerprint: str
    components: int | None
    """None leaves it to the policy."""
    memory: str | None
    narrow: bool = False

    @cached_property
    def width(self) -> int:
        """Columns after compressing, or 0 if the features stay as they are."""
        if not policy.may_compress(self.shape[1], self.components):
            return 0

        def fitted() -> int:
            return 0 if self.projection is None else self.projection.shape[1]

        if self.components or self.shape[0] * self.shape[1] < _REMEMBER_FROM_CELLS:
            return self.components or fitted()
        # So that a large graph's cached store is found without reading the graph.
        return remembered_under([self.fingerprint, request_digest(None)], fitted)

    @cached_property
    def projection(self) -> np.ndarray | None:
        (rows, columns), count = self.shape, min(self.shape[0], policy.SAMPLED_ROWS)
        tall = (
            4 * (self.components or policy.COMPONENTS) * (_COPIES_OF_PROJECTION * columns + count)
        )
        self._require(tall)
        sample = _thinned(self.read(np.arange(count) * rows // count))
        self._require(tall + _BYTES_A_VALUE * sample.nnz)
        return policy.fit_projection(sample, self.components, self.narrow)

    def _require(self, size: int) -> None:
        work = f"Compressing {self.shape[1]:,} feature columns"
        Capacity.measure(InProcess(), self.memory).require(size, work, "lower data.components")


def _thinned(batches: Sampled) -> Csr:
    """Every row, or every 2nd, 4th, …: as many as have at most `SAMPLED_VALUES` nonzero values."""
    kept: list[tuple[np.ndarray, Csr]] = []
    stride, values = 1, 0

    def thin(places: np.ndarray, rows: Rows) -> tuple[np.ndarray, Csr]:
        wanted = places % stride == 0
        return places[wanted], to_csr(rows if wanted.all() else rows[wanted])

    for batch in batches:
        kept.append(thin(*batch))
        values += kept[-1][1].nnz
        while values > policy.SAMPLED_VALUES and stride < policy.SAMPLED_ROWS:
            stride *= 2
            kept = [thin(*each) for each in kept]
            values = sum(rows.nnz for _, rows in kept)
    order = np.argsort(np.concatenate([places for places, _ in kept]))
    sample: Csr = joined([rows for _, rows in kept], axis=0)[order]
    sample.eliminate_zeros()
    return sample
