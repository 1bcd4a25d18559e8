"""Batches of feature rows, which are a dense array or a CSR matrix."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from wavescale.common.spans import slices

type Csr = Any
"""A `scipy.sparse.csr_array`. SciPy is imported only once there are wide features."""
type Rows = np.ndarray | Csr

BATCH_CELLS = 1 << 21
_DENSE_SHARE = 0.2
"""With more nonzero cells than this, dense products are the quicker."""


def csr(shape: tuple[int, int], starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Csr:
    """Row i has the entries `starts[i]` … `starts[i + 1]` − 1."""
    from scipy.sparse import csr_array

    index = np.int32 if max(*shape, len(values)) < 2**31 else np.int64
    return csr_array((values, columns.astype(index), starts.astype(index)), shape)


def to_csr(rows: Rows) -> Csr:
    """NaN counts as nonzero."""
    if not isinstance(rows, np.ndarray):
        return rows
    (count, width), flat = rows.shape, rows.reshape(-1)
    cells = np.flatnonzero(flat != 0)
    starts = np.searchsorted(cells, np.arange(count + 1) * width)
    return csr((count, width), starts, cells % width, flat[cells])


def to_dense(rows: Rows) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def dense_batches(batches: Iterable[Rows]) -> Iterator[np.ndarray]:
    """The same rows, about `BATCH_CELLS` values at a time."""
    for rows in batches:
        for part in slices(rows.shape[0], max(BATCH_CELLS // rows.shape[1], 1)):
            yield to_dense(rows[part])


def compact(rows: Rows) -> Rows:
    """In the form that suits the values, so that no rounding depends on the form they came in."""
    filled = np.count_nonzero((rows if isinstance(rows, np.ndarray) else rows.data) != 0)
    dense = filled > _DENSE_SHARE * rows.shape[0] * rows.shape[1]
    return to_dense(rows) if dense else to_csr(rows)


def joined(blocks: Sequence[Rows], axis: int) -> Rows:
    """Dense only if all the blocks are."""
    if len(blocks) == 1:
        return blocks[0]
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks, axis)
    from scipy.sparse import hstack, vstack

    return (hstack if axis else vstack)([*map(to_csr, blocks)], format="csr")


def held_bytes(rows: Rows) -> int:
    arrays = [rows] if isinstance(rows, np.ndarray) else [rows.data, rows.indices, rows.indptr]
    return sum(array.nbytes for array in arrays)


def normalise_rows(rows: Rows, power: int = 1) -> None:
    """Divide each row by its `power`-norm, in place. Rows of zeros stay."""
    if isinstance(rows, np.ndarray):
        values, sizes = rows, np.abs(rows) if power == 1 else np.square(rows, dtype=np.float64)
        totals = sizes.sum(1, np.float64, keepdims=True)
    else:
        values, owners = rows.data, np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        totals = np.bincount(owners, np.abs(values, dtype=np.float64) ** power)[owners]
    norms = np.where(totals > 0, totals, 1) ** (1 / power)
    np.divide(values, norms, out=values, casting="same_kind")
