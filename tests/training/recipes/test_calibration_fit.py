import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from wavescale.datasets import Task
from wavescale.inference.calibration import Calibration
from wavescale.models.objectives import objective_of


@pytest.mark.parametrize("gain", [1e-3, 0.3, 1, 30, 1000, -1])
@pytest.mark.parametrize(
    ("kind", "outputs", "slopes", "shifts"),
    [("multiclass", 5, 1, 0), ("multiclass", 2, 1, 2), ("multilabel", 4, 4, 4)],
)
def test_the_fit_is_as_good_as_scipys(kind, outputs, slopes, shifts, gain):
    objective = objective_of(Task(kind, outputs, "accuracy", list(range(outputs))))
    logits = 3 * torch.randn(2000, outputs)
    if kind == "multiclass":
        labels = logits.softmax(1).multinomial(1)[:, 0]
    else:
        labels = logits.sigmoid().bernoulli()
        labels[::3, 1], labels[:, 2] = torch.nan, torch.nan
    scores = gain * (logits + torch.arange(outputs) * 0.5)

    def loss_and_gradient(point):
        free = torch.tensor(point, dtype=torch.float32, requires_grad=True)
        log_slope, shift = free[:slopes], free[slopes:]
        loss = objective.loss(scores * log_slope.exp() + (shift if shifts else 0), labels)
        loss = loss + log_slope.square().sum() + shift.square().sum() / 10
        return loss.item(), torch.autograd.grad(loss, free)[0].double().numpy()

    bounds = [(-3, 3)] * slopes + [(None, None)] * shifts
    best = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).fun
    with torch.inference_mode():
        fitted = Calibration.fit(objective, scores.clone(), labels.numpy())
    point = np.r_[np.log(fitted.slope), fitted.shift[:shifts]]
    assert abs(point[:slopes]).max() < 3.001
    assert loss_and_gradient(point)[0] <= best * 1.0001
