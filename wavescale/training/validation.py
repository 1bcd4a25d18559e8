"""The validation score, shared out over the workers and computed on their devices."""

from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from wavescale.common.cuda_graphs import captured
from wavescale.datasets.source import Examples
from wavescale.executor import in_gang
from wavescale.inference.scorers import Scorer
from wavescale.models.metrics import measure
from wavescale.runs.model import TrainedModel
from wavescale.training.precision import products_in


class Validation:
    """Scores `examples`, of which this worker runs the part `own` through `scorer`."""

    def __init__(
        self,
        scorer: Scorer,
        model: TrainedModel,
        examples: Examples,
        own: slice,
        feed: str,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.scorer, self.own, self.device, self.dtype = scorer, own, device, dtype
        self.objective, units = model.objective, model.units
        self.labels = self.objective.truth(examples.values).to(device)
        values = examples.values[own]
        targets = torch.tensor(units.standardise(values) if units else values, device=device)
        self.restore = units and units.restorer(device)
        self.parts = scorer.cut(examples.nodes[own]) if len(values) else []
        self.targets = targets.split([len(part) for part in self.parts])
        self.kept = scorer.plan(self.parts, feed) if self.parts else []
        # Each worker fills its own verdicts and adds its loss at the end; one sum joins them.
        self.found = torch.zeros(self.labels.numel() + 1, device=device)
        self._judge = captured(self._verdicts, device) if scorer.capturable else self._verdicts
        self._summarise = captured(partial(_summarise, self.objective.formula, self.labels), device)

    @torch.no_grad()
    def score(self) -> tuple[float, float]:
        """The metric and the summed loss. Every worker must call this, in evaluation mode."""
        table, start = self.found.zero_()[:-1].view_as(self.labels), self.own.start
        batches = self.scorer.batches(self.parts) if self.kept is None else self.kept
        for batch, targets in zip(batches, self.targets, strict=True):
            table[start : start + len(targets)] = self._judge(*batch, targets)
            start += len(targets)
        if in_gang.get():
            dist.all_reduce(self.found)
        score, loss = self._summarise(self.found).tolist()
        return score, loss

    def close(self) -> None:
        """Free the rows and the CUDA graphs now, not when the cycle is collected."""
        del self._judge, self._summarise

    def _verdicts(self, *batch: Tensor) -> Tensor:
        with products_in(self.dtype, self.device):
            scores = self.scorer.scores(*batch[:-1])
            self.found[-1] += self.objective.loss(scores, batch[-1])
        return self.objective.verdicts(self.restore(scores) if self.restore else scores)


def _summarise(metric: str, labels: Tensor, found: Tensor) -> Tensor:
    return torch.stack([measure(metric, found[:-1].view_as(labels), labels), found[-1].double()])
