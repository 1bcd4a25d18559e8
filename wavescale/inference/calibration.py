"""Making probabilities agree with how often they come true, and choosing the threshold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wavescale.inference.newton import minimise
from wavescale.models.objectives import Binary, Multiclass, Objective

FEWEST_LABELS, FEWEST_POSITIVES = 100, 10
_FITTED_SCORES = 1 << 21
_LARGEST_LOG_SLOPE = 3.0


def can_calibrate(objective: Objective, labels: np.ndarray) -> bool:
    """Whether these validation labels are enough to choose by."""
    if not objective.classifies or len(labels) < FEWEST_LABELS:
        return False
    if isinstance(objective, Binary):
        return int(np.bincount(labels, minlength=2).min()) >= FEWEST_POSITIVES
    return objective.exclusive or (labels == 1).sum() >= FEWEST_POSITIVES


@dataclass(frozen=True)
class Calibration:
    """`scores × slope + shift`, which keeps each class's ranking of the nodes.

    Two classes and separate labels get Platt's scaling. More classes get a temperature alone, so
    that each node keeps its predicted class.
    """

    slope: list[float]
    shift: list[float]

    @classmethod
    def fit(cls, objective: Objective, scores: Tensor, labels: np.ndarray) -> Self:
        outputs, step = scores.shape[1], -(-scores.numel() // _FITTED_SCORES)
        # A row holds a log slope and its shifts. Separate labels are separate problems.
        shifts = outputs if isinstance(objective, Binary) else 0
        shape = (1, 1 + shifts) if objective.exclusive else (outputs, 2)

        def loss(point: Tensor) -> Tensor:
            log_slope, shift = point[:, 0], point[:, 1:].flatten()
            scaled = sample * log_slope.exp() + (shift if len(shift) else 0)
            # The penalty keeps a few labels, or ones that are never wrong, from going to extremes.
            penalty = log_slope.square().sum() + shift.square().sum() / 10
            return objective.loss(scaled, targets) + penalty

        with torch.inference_mode(False), torch.enable_grad():
            sample, targets = scores[::step].clone(), torch.tensor(labels[::step])
            bound = torch.tensor([_LARGEST_LOG_SLOPE, *[torch.inf] * (shape[1] - 1)])
            point = minimise(loss, torch.zeros(shape), -bound, bound)
        return cls(point[:, 0].exp().tolist(), point[:, 1:].flatten().tolist() or [0.0])

    def __call__(self, scores: Tensor) -> Tensor:
        return scores * scores.new_tensor(self.slope) + scores.new_tensor(self.shift)


def with_best_threshold(objective: Objective, scores: Tensor, labels: np.ndarray) -> Objective:
    """The threshold of the best F1, where the task is to find a class rather than to be right."""
    task = objective.task
    wanted = objective.formula in ("ap", "f1") or (
        task.rare is not None and task.metric == "rocauc"
    )
    if not wanted or task.evaluator or type(objective) is Multiclass:
        return objective
    logits = objective.margins(scores) if isinstance(objective, Binary) else scores
    truth = objective.truth(labels)
    known = ~truth.isnan()
    ranked, order = logits[known].double().sort(descending=True, stable=True)
    found = truth[known][order].double().cumsum(0)
    f1 = 2 * found / (found[-1] + torch.arange(1, len(found) + 1))
    below = torch.cat([ranked[1:], ranked[-1:] - 1])
    best = int(f1.masked_fill(below == ranked, 0).argmax())
    cut = ((ranked[best] + below[best]) / 2).clamp(-30, 30)
    return replace(objective, threshold=cut.sigmoid().item())
