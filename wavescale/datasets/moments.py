"""The mean and deviation of columns that arrive in batches, and standardising by them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Moments:
    """float64 [columns]. `a + b` are the moments of `a`'s rows followed by `b`'s."""

    count: np.ndarray = field(default_factory=lambda: np.zeros(1))
    mean: np.ndarray = field(default_factory=lambda: np.zeros(1))
    squares: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """The sum of the squared deviations from the mean."""

    @staticmethod
    def of(values: np.ndarray, usable: np.ndarray | None = None) -> "Moments":
        """Of `values` [rows, columns], or of only those that are `usable`."""
        deviations, count = values.astype(np.float64), np.full(values.shape[1], len(values))
        if usable is not None:
            deviations[~usable], count = 0, usable.sum(axis=0)
        mean = deviations.sum(axis=0) / np.maximum(count, 1)
        np.subtract(deviations, mean, out=deviations, where=True if usable is None else usable)
        return Moments(count, mean, np.einsum("ij,ij->j", deviations, deviations))

    def __add__(self, more: "Moments") -> "Moments":
        # Chan's update, which a large mean cannot swamp. Tables' fingerprints include its results,
        # so another order of operations would make their stores look out of date.
        count, step = self.count + more.count, more.mean - self.mean
        share = more.count / np.maximum(count, 1)
        squares = self.squares + more.squares + step**2 * self.count * share
        return Moments(count, self.mean + step * share, squares)

    def scale(self, if_constant: ArrayLike) -> np.ndarray:
        """The standard deviation. What rounding leaves of a constant's must not be scaled up."""
        deviation = np.sqrt(self.squares / self.count)
        return np.where(deviation > 1e-14 * np.abs(self.mean), deviation, if_constant)

    def saved(self) -> dict[str, list[float]]:
        """As a store's encoding has them."""
        return {"mean": self.mean.tolist(), "deviation": self.scale(if_constant=1).tolist()}


def standardise(values: np.ndarray, centre: ArrayLike, scale: ArrayLike) -> np.ndarray:
    """`(values − centre) / scale`, in a new float64 array."""
    result = np.subtract(values, centre, dtype=np.float64)
    return np.divide(result, scale, out=result)
