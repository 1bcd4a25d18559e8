"""The metrics, computed on the device that holds the outputs."""

import sys

import torch
from torch import Tensor

from wavescale.datasets.source import Task
from wavescale.models.ranking import LISTED, ranks_of_first


def measure(metric: str, verdict: Tensor, labels: Tensor) -> Tensor:
    """The metric's mean over the columns that define it, in float64. Reads nothing back."""
    known = ~labels.isnan()
    if metric == "accuracy":
        columns = (verdict == labels).sum(0).double() / known.sum(0)
    elif metric == "f1":  # Micro-averaged: over all columns together.
        guessed, true = (verdict == 1) & known, labels == 1
        f1 = 2 * (guessed & true).sum().double() / (guessed.sum() + true.sum())
        return torch.where(true.any(), f1, torch.nan)
    elif metric == "mae":
        columns = torch.where(known, verdict - labels, 0).double().abs().sum(0) / known.sum(0)
    elif metric == "ap":
        columns = _average_precision(verdict.T.contiguous(), labels.T)
    elif metric == "mrr":
        columns = 1 / ranks_of_first(verdict)
    elif metric == f"recall@{LISTED}":
        columns = labels.gather(1, verdict.topk(LISTED).indices).sum(1).double()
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


def _average_precision(scores: Tensor, labels: Tensor) -> Tensor:
    """For each row, the mean over its positives of the precision at their scores."""
    positive = labels == 1

    def at_least(chosen: Tensor) -> Tensor:
        ranked = torch.where(chosen, -scores, torch.inf).sort().values.contiguous()
        return torch.searchsorted(ranked, -scores, right=True).double()

    precision = at_least(positive) / at_least(~labels.isnan())
    return torch.where(positive, precision, 0).sum(1) / positive.sum(1)


def official_score(task: Task, verdict: Tensor, labels: Tensor) -> float:
    """By OGB's own evaluator."""
    # Unless `outdated` fails to import, ogb asks the network for its latest version.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    from ogb.nodeproppred import Evaluator

    result = Evaluator(task.evaluator).eval({"y_true": labels.numpy(), "y_pred": verdict.numpy()})
    return float(next(iter(result.values())))
