"""What differs between kinds of task: their labels, loss, metric and output columns.

Labels are class indices `[rows]`, -1 where missing, or float32 `[rows, outputs]`, NaN where
missing, and less the task's offset. *Scores* are what a model gives: logits, or a regression's
values.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.datasets.source import Examples, Task
from wavescale.models import metrics
from wavescale.models.dense import cross_entropy
from wavescale.models.ranking import RANKING, ranking_loss
from wavescale.models.units import Units

Columns = dict[str, pa.Array]

_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Objective(ABC):
    task: Task
    threshold: float = 0.5
    """The probability from which a label, or the positive one of two classes, is predicted."""
    classifies: ClassVar[bool] = True
    """Whether its values are the probabilities of classes."""
    exclusive: ClassVar[bool] = False
    """Whether a node has exactly one class."""

    def examples(self, stored: Examples) -> Examples:
        """A store's labels in the form that everything here takes."""
        return stored

    def count(self, labels: np.ndarray) -> int:
        """The number of terms in the summed loss."""
        return int(np.isfinite(labels).sum())

    def missing(self, rows: int) -> np.ndarray:
        """Labels that add nothing to the loss."""
        return np.full((rows, self.task.outputs), np.nan, np.float32)

    def constant(self, labels: np.ndarray) -> Tensor:
        """The scores `[1, outputs]` of the best guess that ignores the node."""
        shares = torch.tensor(labels).nanmean(0, keepdim=True).nan_to_num()
        return self.scores(torch.ones_like(shares) if self.formula == "f1" else shares)

    def units(self, labels: np.ndarray, logarithmic: bool) -> Units | None:
        """Those in which the model is to learn `labels`, if not their own."""
        return None

    def loss(self, scores: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """Summed over the rows. For an ensemble's `[rows, members, outputs]`, the members' mean."""
        if scores.ndim == 2:
            return self._loss(scores, labels, smoothing)
        members = scores.shape[1]
        repeated = labels.unsqueeze(1).expand(-1, members, *labels.shape[1:]).flatten(0, 1)
        return self._loss(scores.flatten(0, 1), repeated, smoothing) / members

    @abstractmethod
    def _loss(self, scores: Tensor, labels: Tensor, smoothing: float) -> Tensor: ...

    def verdicts(self, scores: Tensor) -> Tensor:
        """The part of the scores that the metric needs: float32 `[rows, columns]`."""
        return (scores > self._cut).float() if self.formula == "f1" else scores.float()

    @property
    def formula(self) -> str:
        """The name under which `metrics.measure` computes the task's metric."""
        return self.task.metric

    @property
    def _cut(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def truth(self, labels: np.ndarray) -> Tensor:
        """Labels in the shape of `verdicts`, NaN where missing."""
        return torch.tensor(labels)

    def measure(self, scores: Tensor, labels: np.ndarray) -> float:
        return metrics.measure(self.formula, self.verdicts(scores), self.truth(labels)).item()

    def report(self, verdicts: Tensor, labels: np.ndarray) -> float:
        """The score that a run reports: by OGB's own evaluator, for a dataset that has one."""
        if self.task.evaluator:
            return metrics.official_score(self.task, verdicts, self.truth(labels))
        return metrics.measure(self.formula, verdicts, self.truth(labels)).item()

    def is_measurable(self, labels: np.ndarray) -> bool:
        truth = self.truth(labels)
        return not metrics.measure(self.formula, torch.zeros_like(truth), truth).isnan()

    def better(self, measured: float, other: float) -> bool:
        return measured < other if self.formula in ("rmse", "mae") else measured > other

    def best[Choice](self, measured: Mapping[Choice, float]) -> Choice:
        """The first of the choices whose metric is best."""
        return (max if self.better(1, 0) else min)(measured, key=measured.__getitem__)

    @abstractmethod
    def values(self, scores: Tensor) -> Tensor:
        """Scores on the labels' scale: probabilities, for classes."""

    @abstractmethod
    def scores(self, values: Tensor) -> Tensor:
        """The inverse of `values`."""

    @abstractmethod
    def columns(self, scores: Tensor, top_k: int | None) -> Columns:
        """What `predict` writes, apart from the ids."""

    def _probabilities(self, scores: Tensor, top_k: int | None) -> Columns:
        """`probability_NAME` for each class, or the `top_k` of them."""
        probabilities = self.values(scores)
        if top_k is None:
            return self._by_name("probability", probabilities)
        # Stable, so that a tie puts the prediction first.
        ranked, columns = scores.argsort(dim=1, descending=True, stable=True)[:, :top_k], {}
        for rank, classes in enumerate(ranked.T.contiguous(), 1):
            columns[f"top{rank}"] = self._names(classes)
            chances = probabilities.gather(1, classes[:, None])[:, 0]
            columns[f"top{rank}_probability"] = pa.array(chances.numpy())
        return columns

    def _names(self, outputs: Tensor) -> pa.Array:
        return self._all_names.take(outputs.numpy())

    @cached_property
    def _all_names(self) -> pa.Array:
        return pa.array(self.task.names)

    def _by_name(self, prefix: str, values: Tensor) -> Columns:
        flat, rows = pa.array(values.numpy().T.ravel()), len(values)
        names = enumerate(self.task.names)
        return {f"{prefix}_{name}": flat.slice(at * rows, rows) for at, name in names}


class Multiclass(Objective):
    exclusive = True

    def count(self, labels: np.ndarray) -> int:
        return int((labels >= 0).sum())

    def missing(self, rows: int) -> np.ndarray:
        return np.full(rows, -1)

    def constant(self, labels: np.ndarray) -> Tensor:
        counts = np.bincount(labels[labels >= 0], minlength=self.task.outputs)
        return self.scores(torch.tensor(counts / counts.sum(), dtype=torch.float32)[None])

    def _loss(self, scores: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return cross_entropy(scores, labels, smoothing)

    @property
    def formula(self) -> str:
        """With one class a node, the micro-averaged F1 is the accuracy."""
        return "accuracy" if self.task.metric == "f1" else self.task.metric

    def verdicts(self, scores: Tensor) -> Tensor:
        if self.formula == "accuracy":
            return self._decide(scores)[:, None].float()
        return scores.float().log_softmax(1)

    def _decide(self, scores: Tensor) -> Tensor:
        return scores.argmax(1)

    def truth(self, labels: np.ndarray) -> Tensor:
        classes = torch.tensor(labels)[:, None]
        columns = classes if self.formula == "accuracy" else classes == self._scored_classes()
        return columns.float().masked_fill(classes < 0, torch.nan)

    def _scored_classes(self) -> Tensor:
        return torch.arange(self.task.outputs)

    def values(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1)

    def scores(self, values: Tensor) -> Tensor:
        return values.clamp(min=_LEAST_PROBABILITY).log()

    def columns(self, scores: Tensor, top_k: int | None) -> Columns:
        return {"prediction": self._names(self._decide(scores))} | self._probabilities(
            scores, top_k
        )


class Binary(Multiclass):
    @property
    def positive(self) -> int:
        """The class that precision and recall are about: the rare one, or else the second."""
        return 1 if self.task.rare is None else self.task.rare

    @property
    def formula(self) -> str:
        return self.task.metric

    def margins(self, scores: Tensor) -> Tensor:
        """The positive class's logit, `[rows, 1]`."""
        return (scores[:, self.positive].float() - scores[:, 1 - self.positive])[:, None]

    def constant(self, labels: np.ndarray) -> Tensor:
        return super().constant(np.array([self.positive]) if self.formula == "f1" else labels)

    def verdicts(self, scores: Tensor) -> Tensor:
        if self.formula == "accuracy":
            return super().verdicts(scores)
        margins = self.margins(scores)
        return (margins > self._cut).float() if self.formula == "f1" else margins

    def _decide(self, scores: Tensor) -> Tensor:
        return ((self.margins(scores)[:, 0] > self._cut) == bool(self.positive)).long()

    def _scored_classes(self) -> Tensor:
        return torch.tensor([self.positive])


class Multilabel(Objective):
    def _loss(self, scores: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        smoothed = labels.nan_to_num() * (1 - smoothing) + smoothing / 2
        terms = F.binary_cross_entropy_with_logits(scores.float(), smoothed, reduction="none")
        return terms.masked_fill(labels.isnan(), 0).sum()

    def values(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def scores(self, values: Tensor) -> Tensor:
        return torch.logit(values, _LEAST_PROBABILITY)

    def columns(self, scores: Tensor, top_k: int | None) -> Columns:
        chosen = scores > self._cut
        offsets = np.append(0, chosen.sum(1).cumsum(0).numpy()).astype(np.int32)
        classes = pa.ListArray.from_arrays(offsets, self._names(chosen.nonzero()[:, 1]))
        return {"prediction": classes} | self._probabilities(scores, top_k)


class Regression(Objective):
    classifies = False

    def examples(self, stored: Examples) -> Examples:
        shifted = stored.values - np.array(self.task.offset) if self.task.offset else stored.values
        return Examples(stored.nodes, shifted.astype(np.float32, copy=False))

    def constant(self, labels: np.ndarray) -> Tensor:
        if self.formula == "mae":
            return torch.tensor(labels).nanmedian(0, keepdim=True).values.nan_to_num()
        return super().constant(labels)

    def units(self, labels: np.ndarray, logarithmic: bool) -> Units:
        return Units.of(labels, logarithmic, from_zero=not self.task.offset)

    def _loss(self, scores: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        errors = (scores.float() - labels.nan_to_num()).masked_fill(labels.isnan(), 0)
        return (errors.abs() if self.formula == "mae" else errors.square()).sum()

    def values(self, scores: Tensor) -> Tensor:
        return scores

    def scores(self, values: Tensor) -> Tensor:
        return values

    def columns(self, scores: Tensor, top_k: int | None) -> Columns:
        if self.task.offset:
            scores = scores + torch.tensor(self.task.offset, dtype=torch.float64)
        if self.task.outputs == 1:
            return {"prediction": pa.array(scores[:, 0].numpy())}
        return self._by_name("prediction", scores)


class Ranking(Objective):
    """The outputs are a head's candidates, among which the labels share out its held-out edges."""

    def count(self, labels: np.ndarray) -> int:
        return int(np.isfinite(labels[:, 0]).sum())

    def _loss(self, scores: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return ranking_loss(scores.float(), labels.nan_to_num(), self.formula == "mrr")

    def values(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1)

    def scores(self, values: Tensor) -> Tensor:
        return values.clamp(min=_LEAST_PROBABILITY).log()

    def columns(self, scores: Tensor, top_k: int | None) -> Columns:
        return {"score": pa.array(scores.flatten().numpy())}


_OBJECTIVES: dict[str, type[Objective]] = {
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    RANKING: Ranking,
}


def objective_of(task: Task) -> Objective:
    kind = _OBJECTIVES[task.kind]
    return (Binary if kind is Multiclass and task.outputs == 2 else kind)(task)
