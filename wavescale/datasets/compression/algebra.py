"""Products and a randomised SVD whose bits do not depend on the number of threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import numpy as np

from wavescale.common.spans import spans
from wavescale.datasets.sparse_rows import Rows, compact

_SPARE_DIRECTIONS = 16
_GRAM_ROWS = 1 << 12
_BLAS = RLock()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS splits its sums by the number of threads. The limit is the whole process's."""
    with _BLAS, _thread_pools().limit(limits=1, user_api="blas"):
        yield


def project(rows: Rows, projection: np.ndarray) -> np.ndarray:
    """float32 `rows @ projection`. Its bits may depend on where batches are cut."""
    if not isinstance(rows := compact(rows), np.ndarray):
        return rows @ projection
    with one_blas_thread():
        return rows @ projection


def leading_directions(rows: Rows, count: int, iterations: int) -> np.ndarray:
    """float32 [columns, count]: right singular vectors, strongest first, and zero beyond the rank.

    Seeded subspace iteration (Halko, Martinsson and Tropp, 2011). Call it on `one_blas_thread`.
    """
    if isinstance(rows, np.ndarray):  # Large means would drown the weaker directions in float32.
        rows = rows.astype(np.float64)
    random, size = np.random.default_rng(0), (rows.shape[1], count + _SPARE_DIRECTIONS)
    basis = random.random(size, np.float32) - np.float32(0.5)
    reference = basis[:, 0].copy()
    for _ in range(iterations):
        basis = rows.T @ (rows @ basis)
        lengths, rotation = _spectrum(basis)
        basis = basis @ (rotation / lengths).astype(basis.dtype)
    rotation = _spectrum(rows @ basis)[1][:, :count]
    # A singular vector's sign is arbitrary, and must not turn on the rounding of the rows.
    rotation *= np.where(reference @ basis @ rotation < 0, -1, 1)
    padded = np.pad(rotation, [(0, 0), (0, count - rotation.shape[1])])
    return (basis @ padded.astype(basis.dtype)).astype(np.float32, copy=False)


def _spectrum(tall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its singular values above rounding, descending, and their right vectors."""
    gram = np.zeros((tall.shape[1],) * 2)
    for span in spans(len(tall), _GRAM_ROWS):
        part = tall[span.start : span.stop].astype(np.float64)
        gram += part.T @ part
    squares, vectors = np.linalg.eigh(gram)
    floor = max(np.finfo(tall.dtype).eps ** 2, np.finfo(np.float64).eps) * 16
    kept = np.flatnonzero(squares > floor * squares.max(initial=0))[::-1]
    return np.sqrt(squares[kept]), vectors[:, kept]
