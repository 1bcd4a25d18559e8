"""The validation score, shared out over the workers and computed on their devices."""

import torch
import torch.distributed as dist
from torch import Tensor

from wavescale.datasets.source import Task
from wavescale.training.metrics import measure, truth, verdicts
from wavescale.training.stage import Examples
from wavescale.training.step import captured, precision
from wavescale.training.tasks import Units
from wavescale.training.views import View


class Validation:
    """Scores `examples`, of which this worker runs the part `own` through `view`."""

    def __init__(
        self,
        view: View,
        task: Task,
        units: Units | None,
        examples: Examples,
        own: slice,
        feed: str,
        device: torch.device,
    ) -> None:
        self.view, self.task, self.own, self.device = view, task, own, device
        self.labels = truth(task, examples.values).to(device)
        self.verdicts = torch.zeros_like(self.labels)
        self.units = units and torch.tensor([units.deviation, units.mean], device=device)
        self.parts = view.cut(examples.nodes[own]) if own.stop > own.start else []
        self.kept = view.plan(self.parts, feed) if self.parts else []
        self._judge = captured(self._verdicts) if view.capturable else self._verdicts
        self._measure = captured(lambda verdict: measure(task.metric, verdict, self.labels))

    @torch.no_grad()
    def score(self) -> float:
        """Every worker must call this, with its model in evaluation mode."""
        self.verdicts.zero_()
        start = self.own.start
        for batch in self.view.batches(self.parts) if self.kept is None else self.kept:
            found = self._judge(*batch)
            self.verdicts[start : start + len(found)] = found
            start += len(found)
        if dist.is_initialized():
            dist.all_reduce(self.verdicts)
        return self._measure(self.verdicts).item()

    def _verdicts(self, *batch: Tensor) -> Tensor:
        with precision(self.device):
            scores = self.view.scores(*batch)
        if self.units is not None:
            scores = scores * self.units[0] + self.units[1]
        return verdicts(self.task, scores)
