"""Weighing the models that were trained anyway, on the validation nodes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wavescale.inference.newton import minimise
from wavescale.models.objectives import Objective

_FITTED_SCORES = 1 << 17
_PULL = 2.0
"""Towards equal shares, so that a few labels cannot go to extremes."""
_SMALLEST = 0.05
"""Of all shares together. A smaller one is not worth its time at prediction."""


def fit_shares(objective: Objective, scores: Sequence[Tensor], labels: np.ndarray) -> list[float]:
    """The weights, from 0 up, under which the sum of the `scores` has the least loss."""
    step = -(-scores[0].numel() // _FITTED_SCORES)
    even = torch.full((1, len(scores)), 1 / len(scores))

    def loss(shares: Tensor) -> Tensor:
        return objective.loss(sample @ shares[0], targets) + _PULL * (shares - even).square().sum()

    with torch.inference_mode(False), torch.enable_grad():
        sample = torch.stack([each[::step] for each in scores], dim=2)
        targets = torch.tensor(labels[::step])
        shares = minimise(loss, even.clone(), torch.tensor(0.0), torch.tensor(torch.inf))[0]
    kept = shares * (shares > _SMALLEST * shares.sum())
    return (kept * shares.sum() / kept.sum()).nan_to_num().tolist()
