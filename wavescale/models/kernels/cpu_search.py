"""`searchsorted` for each column, without the branches that torch's loses its time to."""

import numpy as np
from numba import njit


@njit(nogil=True, cache=True)
def bisect(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Short of the last knot. A column's number of knots is a power of two."""
    found = np.zeros(values.shape, np.int64)
    for column in range(len(values)):
        step = knots.shape[1] // 2
        while step:
            for row in range(values.shape[1]):
                probe = np.uint64(found[column, row] + step - 1)
                found[column, row] += step * (knots[column, probe] < values[column, row])
            step //= 2
    return found
