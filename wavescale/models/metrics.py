"""Accuracy, ROC AUC and RMSE, computed on the device that holds the outputs."""

import sys

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.datasets.source import Task


def better(metric: str, score: float, other: float) -> bool:
    return score < other if metric == "rmse" else score > other


def verdicts(task: Task, scores: Tensor) -> Tensor:
    """The part of a model's scores that the metric needs: float32 `[rows, columns]`."""
    scores = scores.float()
    if task.kind == "multiclass":
        if task.metric == "accuracy":
            return scores.argmax(1, keepdim=True).float()
        if task.outputs == 2:
            return scores[:, 1:] - scores[:, :1]
        return scores.log_softmax(1)
    return (scores > 0).float() if task.metric == "accuracy" else scores


def truth(task: Task, values: np.ndarray) -> Tensor:
    """Labels in the shape of `verdicts`, NaN where missing."""
    labels = torch.tensor(values)
    if labels.ndim == 2:
        return labels
    labels = labels[:, None]
    if task.metric == "accuracy" or task.outputs == 2:
        columns = labels.float()
    else:
        columns = (labels == torch.arange(task.outputs)).float()
    return columns.masked_fill(labels < 0, torch.nan)


def measure(metric: str, verdict: Tensor, labels: Tensor) -> Tensor:
    """The metric's mean over the columns that define it, in float64. Reads nothing back."""
    known = ~labels.isnan()
    if metric == "accuracy":
        columns = (verdict == labels).sum(0).double() / known.sum(0)
    elif metric == "rmse":
        squares = torch.where(known, verdict - labels, 0).double().square()
        columns = (squares.sum(0) / known.sum(0)).sqrt()
    else:
        columns = _roc_auc(verdict.T.contiguous(), labels.T)
    return columns.nanmean()


def _roc_auc(scores: Tensor, labels: Tensor) -> Tensor:
    """For each row, the chance that a positive outscores a negative, a tie counting half."""
    positive, negative = labels == 1, labels == 0
    ranked = torch.where(negative, scores, torch.inf).sort().values.contiguous()
    twice = torch.searchsorted(ranked, scores) + torch.searchsorted(ranked, scores, right=True)
    return (twice * positive).sum(1).double() / (2 * positive.sum(1) * negative.sum(1))


def require_measurable(task: Task, labels: Tensor, part: str) -> None:
    if measure(task.metric, torch.zeros_like(labels), labels).isnan():
        needs = "both classes" if task.metric == "rocauc" else "a label"
        raise UserError(
            f"The {part} nodes must include {needs} for {task.metric}: change the split."
        )


def final_score(task: Task, verdict: Tensor, labels: Tensor) -> float:
    """The score that a run reports: by OGB's own evaluator, for a dataset that has one."""
    if task.evaluator is None:
        return measure(task.metric, verdict, labels).item()
    # Unless `outdated` fails to import, ogb asks the network for its latest version.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    from ogb.nodeproppred import Evaluator

    result = Evaluator(task.evaluator).eval({"y_true": labels.numpy(), "y_pred": verdict.numpy()})
    return float(next(iter(result.values())))
