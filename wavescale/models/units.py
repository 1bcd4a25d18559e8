"""Regression targets are learned with mean 0 and deviation 1, whatever their own units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

_HEAVY_THIRD_MOMENT = 3.0
"""Of the absolute standardised values: a normal variable has 1.6, and an exponential one 2.4."""
_LOWEST = float(np.finfo(np.float32).min)


def has_heavy_tail(values: np.ndarray) -> np.ndarray:
    """For each column."""
    known = np.ma.masked_invalid(values.astype(np.float64))
    return (abs((known - known.mean(0)) / known.std(0)) ** 3).mean(0).filled(
        0
    ) > _HEAVY_THIRD_MOMENT


def log_scales(values: np.ndarray) -> list[float]:
    """For `compressed`: small for a heavy tail, and otherwise so large that it is linear."""
    sizes, heavy = [abs(column[abs(column) > 0]) for column in values.T], has_heavy_tail(values)
    heavy |= not heavy.any()
    return [
        float(1 if not len(size) else np.quantile(size, 0.1) if tail else 10 * size.max())
        for size, tail in zip(sizes, heavy, strict=True)
    ]


def compressed(values: np.ndarray, scales: list[float] | None) -> np.ndarray:
    """`sign(y) log(1 + |y| / scale)`, or the values themselves without `scales`."""
    if not scales:
        return values
    return (np.sign(values) * np.log1p(abs(values) / np.array(scales))).astype(np.float32)


@dataclass(frozen=True)
class Units:
    mean: list[float]
    deviation: list[float]
    log_scales: list[float] | None = None
    """With these, the targets are `compressed` before they are standardised."""
    largest: list[float] | None = None
    """The largest compressed magnitude. Far above it, an error would grow exponentially."""
    floor: list[float] | None = None
    """No prediction is lower."""

    @classmethod
    def of(cls, values: np.ndarray, logarithmic: bool, from_zero: bool) -> Self:
        """With `from_zero`, a target that is never negative in `values` is never predicted so."""
        scales = log_scales(values) if logarithmic else None
        known = np.ma.masked_invalid(compressed(values, scales).astype(np.float64))
        deviation = known.std(0).filled(0)
        return cls(
            known.mean(0).filled(0).tolist(),
            np.where(deviation, deviation, 1).tolist(),
            scales,
            abs(known).max(0).filled(0).tolist() if scales else None,
            np.where(known.min(0).filled(-1) >= 0, 0, _LOWEST).tolist() if from_zero else None,
        )

    def standardise(self, values: np.ndarray) -> np.ndarray:
        centred = compressed(values, self.log_scales) - np.array(self.mean)
        return (centred / np.array(self.deviation)).astype(np.float32)

    def restorer(self, device: torch.device | str = "cpu") -> Callable[[Tensor], Tensor]:
        """The inverse of `standardise`, which a CUDA graph can replay."""
        mean, deviation, scales, largest, floor = (
            torch.tensor(part or [], device=device) for part in vars(self).values()
        )

        def restore(scores: Tensor) -> Tensor:
            values = scores * deviation + mean
            if self.log_scales:
                values = values.sign() * values.abs().clamp(max=largest + 0.5).expm1() * scales
            return values.clamp(min=floor) if self.floor else values

        return restore
