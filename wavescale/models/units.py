"""Regression targets are learned with mean 0 and deviation 1, whatever their own units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Units:
    mean: list[float]
    deviation: list[float]

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        known = np.ma.masked_invalid(values.astype(np.float64))
        deviation = known.std(0).filled(0)
        return cls(known.mean(0).filled(0).tolist(), np.where(deviation, deviation, 1).tolist())

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return ((values - np.array(self.mean)) / np.array(self.deviation)).astype(np.float32)

    def restore(self, scores: Tensor) -> Tensor:
        return scores * scores.new_tensor(self.deviation) + scores.new_tensor(self.mean)
