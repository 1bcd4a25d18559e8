"""Random values that follow from their place, so that blocks and workers make no difference."""

import numpy as np

from wavescale.common.spans import slices

_VALUES_IN_CACHE = 1 << 15


def noise(seed: int, rows: np.ndarray, columns: range) -> np.ndarray:
    """float32 [len(rows), len(columns)], uniform in ±1: a hash of the seed, row and column."""
    result = np.empty((len(rows), len(columns)), np.float32)
    # Complemented, so that no column has the key of a row.
    keys = _mixed(~(np.arange(columns.start, columns.stop, dtype=np.uint64) + (seed << 24)))
    for part in slices(len(rows), max(_VALUES_IN_CACHE // len(columns), 1)):
        hashes = _mixed(_mixed(rows[part].astype(np.uint64))[:, None] + keys)
        result[part] = hashes.view(np.int64) >> 40
    result *= 2.0**-23
    return result


def _mixed(values: np.ndarray) -> np.ndarray:
    """In place, with SplitMix64's multipliers. The high bits depend on all of a value's."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= multiplier
    return values
