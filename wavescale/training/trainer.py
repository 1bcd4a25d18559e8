"""The driver's side of training: what a recipe needs to train stages and compare them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

from wavescale.common.claims import Claim, differences
from wavescale.common.errors import UserError
from wavescale.common.memory import Allowance
from wavescale.common.progress import log
from wavescale.common.resources import memory_budget
from wavescale.datasets.source import Task
from wavescale.executor import Executor
from wavescale.inference.outputs import model_outputs
from wavescale.models import metrics
from wavescale.models.config import DataShape
from wavescale.models.objectives import Units, missing_like
from wavescale.runs.checkpoint import Checkpoint
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import RECIPES, STAGES
from wavescale.store import Store
from wavescale.store.examples import Examples
from wavescale.training.config import TrainConfig
from wavescale.training.loop import fit
from wavescale.training.replica import Assignment
from wavescale.training.spec import RunSpec
from wavescale.training.stage import Fitted, Stage


def data_shape(store: Store, task: Task, train_rows: int, extra: list[list[str]]) -> DataShape:
    channels = [*store.bank.channels, *(channel for group in extra for channel in group)]
    return DataShape(
        widths={channel: store.width(channel) for channel in channels},
        outputs=task.outputs,
        train_rows=train_rows,
        num_nodes=store.num_nodes,
        halo=store.has_halo,
        task=task.kind,
        extra=extra,
        walk=store.bank.walk,
    )


def decisive(settings: TrainConfig) -> dict[str, Any]:
    """The `train.*` keys that a run must keep in order to be continued."""
    free = ("epochs", "feed", "checkpoint_seconds")
    return {key: value for key, value in asdict(settings).items() if key not in free}


class Trainer:
    """One run's stages. It is never given the test labels."""

    def __init__(
        self,
        spec: RunSpec,
        store: Store,
        executor: Executor,
        claim: Claim,
        task: Task,
        train: Examples,
        valid: Examples,
        on_epoch: Callable[[int, float], None] | None = None,
    ) -> None:
        self.spec, self.store, self.executor, self.task = spec, store, executor, task
        self.train, self.valid = train, valid
        self.folder = claim.folder / RECIPES
        """Where recipes keep their files."""
        self.memory = memory_budget(spec.memory)
        self.fitted: list[Fitted] = []
        self._claim, self._on_epoch = claim, on_epoch

    def shape(self, stage: Stage) -> DataShape:
        return data_shape(stage.store or self.store, self.task, len(self.train.nodes), stage.extra)

    def fit(self, stage: Stage) -> Fitted:
        """Train a stage, continue it from its checkpoint, or reuse it if it is finished."""
        job = self._job(stage)
        state = Checkpoint.load(self._claim.folder / STAGES / stage.name)
        if state and differences(state.config, job.config):
            # Such as pseudo-labels from an earlier stage that has since been extended.
            log.info("What stage %s trains on has changed, so it starts again.", stage.name)
            (self._claim.folder / STAGES).remove(stage.name)
            state = None
        if not (state and state.finished(job.settings.epochs or 0, job.settings.patience)):
            if state:
                log.info("Continuing stage %s after epoch %d.", stage.name, state.epoch)
            state = None
            state = self.executor.gang(partial(fit, job))
        assert state.best_score is not None
        model, settings = replace(job.blank, weights=state.best), asdict(job.settings)
        fitted = Fitted(stage, model, state.best_score, state.best_epoch, state.history, settings)
        self.fitted.append(fitted)
        return fitted

    def logits(self, fitted: Fitted, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Slices of `nodes`, in order, with their float32 scores."""
        store = fitted.stage.store or self.store
        outputs = model_outputs(fitted.model, store, nodes, self.executor, self.spec.memory)
        return ((part, scores) for part, (scores,) in outputs)

    def score(self, outputs: Tensor) -> float:
        """The metric of scores for the validation nodes."""
        labels = metrics.truth(self.task, self.valid.values)
        return metrics.measure(
            self.task.metric, metrics.verdicts(self.task, outputs), labels
        ).item()

    def better(self, score: float, other: float) -> bool:
        return metrics.better(self.task.metric, score, other)

    def _job(self, stage: Stage) -> Assignment:
        spec, shape, store = self.spec, self.shape(stage), stage.store or self.store
        model, train = stage.model.resolved(shape), self._examples(stage)
        if model.needs_halo and not store.has_halo:
            raise UserError(
                f"model.alpha > 0 needs the neighbours' rows, which {store.location} lacks: "
                "precompute with halo=1, or set model.alpha=0."
            )
        settings = spec.train.resolved(
            stage.optimisation or model.optimisation(shape), len(train.nodes)
        )
        if not model.from_store:
            log.info("model=%s trains on the whole graph, which each worker holds.", model.name)
            settings.batch_size = spec.train.batch_size or len(train.nodes)
        units = Units.of(self.train.values) if self.task.kind == "regression" else None
        if units:
            train = Examples(train.nodes, units.standardise(train.values))
        blank = TrainedModel(model, shape, self.task, units, {})
        digest = xxhash.xxh3_128(train.nodes.data)
        digest.update(train.values.data)
        config = blank.header() | {"train": decisive(settings), "seed": spec.seed}
        config |= {"examples": digest.hexdigest(), "notes": stage.notes}
        allowance = Allowance.of(self.executor, spec.memory, spec.scratch)
        return Assignment(
            stage.name, store, blank, settings, spec.seed, train, self.valid, stage.penalty,
            allowance, self._claim, json.loads(json.dumps(config)), self._on_epoch,
        )  # fmt: skip

    def _examples(self, stage: Stage) -> Examples:
        """All of a stage's rows, in the store's order."""
        parts = [self.train]
        if stage.pseudo is not None:
            if stage.pseudo.values.ndim > self.train.values.ndim:
                certain = self.train.values[:, None] == np.arange(self.task.outputs)
                parts = [Examples(self.train.nodes, certain.astype(np.float32))]
            parts = [*parts * stage.copies, stage.pseudo]
        if stage.unlabelled is not None:
            missing = missing_like(parts[0].values, len(stage.unlabelled))
            parts.append(Examples(stage.unlabelled, missing))
        if len(parts) == 1:
            return self.train
        nodes, values = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(nodes, kind="stable")
        return Examples(nodes[order], values[order].astype(parts[0].values.dtype, copy=False))
