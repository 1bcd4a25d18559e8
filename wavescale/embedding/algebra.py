"""The steps that mix columns. Call them on `one_blas_thread`, so that threads change no bit."""

from typing import NamedTuple, Self

import numpy as np

from wavescale.common.spans import slices
from wavescale.embedding.noise import noise

RIDGE = 1e-3
"""Of an even share of the variance. Weaker directions are not scaled up in full."""
STRUCTURE_WEIGHT = 0.5
"""The length of the structure's columns in an average row, where that of the features' is 1."""
_ROWS_IN_FLOAT32 = 1 << 12


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1, in place. Rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows


def products(rows: np.ndarray) -> np.ndarray:
    """float64 `AᵀA`, where A is `rows` with a last column that is 1 unless a row is all zeros."""
    total = np.zeros((rows.shape[1] + 1,) * 2)
    for part in slices(len(rows), _ROWS_IN_FLOAT32):
        own = rows[part]
        total[:-1, :-1] += own.T @ own
        total[-1, :-1] += own.sum(0)
        total[-1, -1] += np.count_nonzero(own.any(1))
    total[:-1, -1] = total[-1, :-1]
    return total


class Whitening(NamedTuple):
    """`(rows − mean) @ matrix` has uncorrelated columns of equal variance."""

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, totals: np.ndarray) -> Self:
        """From the `products` of unit rows."""
        moments = totals / max(totals[-1, -1], 1)
        mean = moments[-1, :-1]
        variances, axes = np.linalg.eigh(moments[:-1, :-1] - np.outer(mean, mean))
        # The symmetric root is unique, and leaves every column a like share of each direction.
        matrix = axes / np.sqrt(variances.clip(0) + RIDGE / len(mean)) @ axes.T
        return cls(mean.astype(np.float32), matrix.astype(np.float32))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Rows of zeros, which are those of isolated nodes, stay."""
        centred = rows - self.mean
        centred[~rows.any(1)] = 0
        return centred @ self.matrix


def joint_projection(totals: np.ndarray, dimensions: int, seed: int) -> np.ndarray:
    """float32 [columns, dimensions], from the `products` of rows of structure and then features.

    It weighs the two, and keeps the span of their leading principal axes.
    """
    gram = totals[:-1, :-1]
    weights = np.zeros(len(gram))
    for part, weight in ((slice(dimensions), STRUCTURE_WEIGHT), (slice(dimensions, None), 1.0)):
        if energy := gram.diagonal()[part].sum():
            weights[part] = weight / np.sqrt(energy / totals[-1, -1])
    axes = np.linalg.eigh(gram * np.outer(weights, weights))[1][:, -dimensions:]
    # On the axes themselves, a reader who standardises columns would inflate the weak ones. This
    # is the basis nearest to a random one, so the axes' arbitrary signs drop out too.
    left, _, right = np.linalg.svd(axes.T @ noise(seed, np.arange(len(gram)), range(dimensions)))
    return (weights[:, None] * (axes @ left @ right)).astype(np.float32)
