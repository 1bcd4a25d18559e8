"""The default scale of a column of numbers: a rising curve through some of its own values.

A column without long tails is standardised. Any other is replaced by the normal scores of its
ranks, so that neither an outlier nor a heavy tail drowns the rest, in float16 or in the filters.
"""

from statistics import NormalDist

import numpy as np

_MOST_DEVIATIONS = 5
_NORMAL = NormalDist()
_SHARES = np.array([_NORMAL.cdf(z) for z in np.linspace(-4, 4, 65)])
"""The quantiles that become knots."""
_TAIL = 3.0
"""How far beyond the outer knots' scores any value can get."""


def fit_curve(sample: np.ndarray, low: float, high: float) -> tuple[list[float], list[float]]:
    """Knots and their scores, from some of a column's values and the extremes of all."""
    ordered = np.sort(sample[~np.isnan(sample)])
    if not len(ordered) or ordered[0] == ordered[-1]:
        ordered = np.sort(np.append(ordered, [low, high]))
    if low == high:
        return [low, low + max(abs(low), 1.0)], [0.0, 1.0]
    unit = ordered / abs(ordered[[0, -1]]).max()  # Its squares cannot overflow.
    ends = (unit[[0, -1]] - unit.mean()) / unit.std()
    if abs(ends).max() <= _MOST_DEVIATIONS:
        return ordered[[0, -1]].tolist(), ends.tolist()
    knots = np.unique(ordered[np.rint(_SHARES * (len(ordered) - 1)).astype(np.int64)])
    # Equal values share the middle of their ranks.
    ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
    scores = (_NORMAL.inv_cdf(share) for share in (ranks / (2 * len(ordered))).tolist())
    return knots.tolist(), [round(score, 5) for score in scores]


def apply_curve(values: np.ndarray, knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Linear between the knots. Beyond them it leaves at the same slope, and levels off."""
    result = np.interp(values, knots, scores)
    for end, inner in ((0, 1), (-1, -2)):
        with np.errstate(over="ignore"):
            steps = (values - knots[end]) / (knots[end] - knots[inner])
        if (outside := steps > 0).any():
            rise = np.minimum(steps[outside], 1e30) * (scores[end] - scores[inner])
            result[outside] += rise / (1 + abs(rise) / _TAIL)
    return result
