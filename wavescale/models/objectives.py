"""The loss of each kind of task. Missing labels, -1 or NaN, add nothing to it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import functional

from wavescale.models.fusion import should_fuse


@dataclass(frozen=True)
class Units:
    """Regression targets are learned with mean 0 and deviation 1, whatever their own units."""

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


def missing_like(values: np.ndarray, rows: int) -> np.ndarray:
    """Labels of the same kind as `values`, all missing."""
    return np.full((rows, *values.shape[1:]), -1 if values.ndim == 1 else np.nan, values.dtype)


def count_labels(kind: str, values: np.ndarray) -> int:
    """The number of terms in the summed loss."""
    if values.ndim == 1:
        return int((values >= 0).sum())
    return int(np.isfinite(values[:, 0] if kind == "multiclass" else values).sum())


def summed_loss(kind: str, scores: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """For an ensemble's `[rows, members, outputs]`, the mean of the members' losses."""
    if scores.ndim == 3:
        members = scores.shape[1]
        repeated = targets.unsqueeze(1).expand(-1, members, *targets.shape[1:]).flatten(0, 1)
        return summed_loss(kind, scores.flatten(0, 1), repeated, smoothing) / members
    if targets.ndim == 1:
        if not smoothing:
            return cross_entropy(scores, targets)
        return functional.cross_entropy(
            scores.float(), targets, ignore_index=-1, reduction="sum", label_smoothing=smoothing
        )
    known, filled, scores = ~targets.isnan(), targets.nan_to_num(), scores.float()
    if kind == "multiclass":
        terms = -scores.log_softmax(1) * (filled * (1 - smoothing) + smoothing / scores.shape[1])
    elif kind == "multilabel":
        smoothed = filled * (1 - smoothing) + smoothing / 2
        terms = functional.binary_cross_entropy_with_logits(scores, smoothed, reduction="none")
    else:
        terms = (scores - filled).square()
    return torch.where(known, terms, 0).sum()


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """The loss summed over the rows; a target of -1 is ignored."""
    classes = scores.shape[1]
    fits = scores.is_cuda and scores.stride(1) == 1 and classes <= 8192
    if fits and should_fuse(scores, scores.numel()):
        from wavescale.models.kernels.layers_gpu import CrossEntropy

        return CrossEntropy.apply(scores, targets)
    return F.cross_entropy(scores, targets, ignore_index=-1, reduction="sum")
