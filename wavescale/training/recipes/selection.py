"""The stages that a search has trained, and validation's choice among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from torch import Tensor

from wavescale.channels.plan import ChannelPlan
from wavescale.common.errors import DivergedError, InfeasibleError
from wavescale.common.progress import log
from wavescale.inference.outputs import model_scores
from wavescale.runs.model import TrainedModel
from wavescale.training.recipes.committee import fit_shares
from wavescale.training.stage import Fitted, Stage
from wavescale.training.trainer import Trainer


@dataclass
class Selection:
    trainer: Trainer
    select: bool
    """Whether validation decides. If not, every offer is kept, untrained until it is needed."""
    best: Stage
    tried: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    _fitted: Fitted | None = None
    _scores: dict[str, Tensor] = field(default_factory=dict)

    def train_best(self) -> Fitted:
        """Train the best stage so far, unless that has been done."""
        if self._fitted is None:
            self._fitted = self.trainer.fit(self.best)
            self.tried.append({"name": self.best.name, "valid": self._fitted.valid, "kept": True})
        return self._fitted

    def offer(self, stage: Stage) -> bool:
        """Try a stage, and return whether it is now the best."""
        fitted = None
        if self.select:
            standing, fitted = self.train_best(), self.trainer.fit(stage)
            if not self.judge(stage.name, fitted.valid, standing.valid):
                return False
        self.best, self._fitted = stage, fitted
        return True

    def with_channels(self, stage: Stage, plan: ChannelPlan) -> Stage:
        """`stage`, reading the channels of `plan`, which are added to its store."""
        trainer = self.trainer
        resources = trainer.executor, trainer.memory, trainer.scratch
        store, extra = plan.add_to(stage.store, trainer.objective.task, trainer.train, *resources)
        return replace(stage, store=store, extra=extra, channels=plan)

    def judge(self, name: str, valid: float, standing: float) -> bool:
        kept = self.trainer.objective.better(valid, standing) or not self.select
        verdict = "kept" if kept else "dropped"
        log.info("Recipe %s: valid %.4f against %.4f, %s.", name, valid, standing, verdict)
        self.tried.append({"name": name, "valid": valid, "kept": kept})
        return kept

    @contextmanager
    def optional(self, name: str, automatic: bool) -> Iterator[None]:
        """A recipe that nobody asked for must not fail a run, as for want of memory or disk."""
        try:
            yield
        except InfeasibleError as error:
            if not automatic:
                raise
            again = not isinstance(error, DivergedError)
            log.warning("Recipe %s is left out. %s", name, error)
            self.left_out.append({"name": name, "reason": str(error), "again": again})

    def committee(self) -> Fitted:
        """All stages so far as one model, or the best of them alone if that is no worse."""
        best, objective, labels = self.train_best(), self.trainer.objective, self.trainer.valid[1]
        units = best.model.units
        stages = [each for each in self.trainer.fitted if each.model.units == units]
        if len(stages) < 2:
            return best
        scores = [self._standard_scores(each) for each in stages]
        shares = fit_shares(objective, scores, units.standardise(labels) if units else labels)
        ranked = sorted(zip(shares, stages, scores, strict=True), key=lambda each: -each[0])
        members = [each for each in ranked if each[0]]
        if len(members) < 2:
            return best
        total = reduce(Tensor.add, (share * own for share, _, own in members))
        valid = objective.measure(units.restorer()(total) if units else total, labels)
        if objective.better(best.valid, valid):
            return best
        kept, fitted, _ = zip(*members, strict=True)
        channels = reduce(ChannelPlan.joined, (each.stage.channels for each in fitted))
        return replace(
            fitted[0],
            stage=self.with_channels(fitted[0].stage, channels),
            model=TrainedModel.committee([each.model for each in fitted], kept),
            valid=valid,
            shares={each.stage.name: share for each, share in zip(fitted, kept, strict=True)},
        )

    def _standard_scores(self, fitted: Fitted) -> Tensor:
        """On the validation nodes, in the units that the model has learned."""
        trainer, stage = self.trainer, fitted.stage
        if stage.name not in self._scores:
            model, nodes = replace(fitted.model, units=None), trainer.valid.nodes
            self._scores[stage.name] = model_scores(
                model, stage.store, nodes, trainer.executor, trainer.memory
            )
        return self._scores[stage.name]
