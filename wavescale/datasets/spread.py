"""How the values of feature columns are spread, judged from a sample that no chunking changes."""

import numpy as np

_SAMPLED_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1 << 23, 256, 1 << 14
WIDEST_CHECKED = 256
"""Wider rows are bags of words or embeddings, whose columns have no units of their own."""
_BLURRING_SPREADS = 256
"""This far from zero, float16 has under ten values across most of a column."""


def sampled_rows(rows: int, columns: int) -> np.ndarray:
    """Ascending, and set by the shape alone."""
    size = min(max(_SAMPLED_CELLS // max(columns, 1), _FEWEST_ROWS), _MOST_ROWS, rows)
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def centre_and_spread(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of [rows, columns]: the median, and the range of the middle 80%."""
    low, median, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
    return median, high - low


def float16_blurs(sample: np.ndarray, peaks: np.ndarray | None, rows: int) -> bool:
    """Whether a column's usual values are close together, far from the zero that they get.

    That is their own zero, or their mean if they are to be standardised. `peaks` are then the
    largest magnitudes of all `rows`, since one outlier that the sample lacks moves the mean.
    """
    median, spread = centre_and_spread(sample)
    distance = abs(median) if peaks is None else abs(median - sample.mean(0)) + peaks / rows
    return bool(((spread > 0) & (distance > _BLURRING_SPREADS * spread)).any())
