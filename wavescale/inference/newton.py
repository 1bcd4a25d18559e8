"""Minimising a smooth loss of a few numbers."""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_STEPS, _TOLERANCE, _NUDGE = 50, 1e-3, 1e-2


def minimise(loss: Callable[[Tensor], Tensor], point: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Newton's method for the independent rows of `point`, each between `low` and `high`.

    Importing SciPy's optimisers, or torch's, takes far longer than these few steps.
    """

    def evaluate(at: Tensor) -> tuple[float, Tensor]:
        value = loss(free := at.clone().requires_grad_())
        return value.item(), torch.autograd.grad(value, free)[0]

    value, gradient = evaluate(point)
    for _ in range(_MOST_STEPS):
        nudges = _NUDGE * torch.eye(point.shape[1])
        columns = [(evaluate(point + nudge)[1] - gradient) / _NUDGE for nudge in nudges]
        moves = torch.where(gradient > 0, point > low, point < high)
        hessian = torch.stack(columns, 1) * moves[:, None] * moves[:, :, None]
        curvature, axes = torch.linalg.eigh((hessian + hessian.mT) / 2)
        # Where the loss is concave or flat the step must still go down, and not far.
        along = (axes.mT @ (gradient * moves)[:, :, None])[:, :, 0]
        step = (axes @ (along / curvature.abs().clamp(min=0.1))[:, :, None])[:, :, 0]
        step /= step[:, :1].abs().clamp(min=1)
        while step.abs().max() > _TOLERANCE:
            trial = (point - step).clamp(low, high)
            if (reached := evaluate(trial))[0] < value:
                break
            step /= 2
        else:
            break
        point, (value, gradient) = trial, reached
    return point
