"""The driver's side of training: from a stage to a trained model, on the executor's workers."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import xxhash

from wavescale.common.claims import Claim, differences
from wavescale.common.errors import InfeasibleError, UserError
from wavescale.common.memory import Allowance
from wavescale.common.progress import log
from wavescale.datasets.source import Examples, Task
from wavescale.executor import Executor
from wavescale.models.config import DataShape, GsanPlusConfig
from wavescale.models.objectives import Objective
from wavescale.runs.checkpoint import Checkpoint
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import STAGES
from wavescale.store import Store
from wavescale.training.config import TrainConfig
from wavescale.training.loop import run_epochs
from wavescale.training.replica import Assignment
from wavescale.training.stage import Fitted, Stage
from wavescale.training.tails import survey_columns

_SEEDS_APART = 1_000_003


def data_shape(store: Store, task: Task, train: Examples, extra: list[list[str]]) -> DataShape:
    channels = [*store.kinds, *(channel for group in extra for channel in group)]
    return DataShape(
        widths={channel: store.width(channel) for channel in channels},
        outputs=task.outputs,
        train_rows=len(train.nodes),
        num_nodes=store.num_nodes,
        halo=store.has_halo,
        task=task.kind,
        extra=extra,
        walk=store.bank.walk,
        rare_rows=None if task.rare is None else int((train.values == task.rare).sum()),
        compressed=store.compressed or any(each.compressed for each in store.types.values()),
        kinds=store.kinds,
        origins=store.schema.origins if store.schema else {},
        target=store.schema.target if store.schema else "",
    )


@dataclass
class Trainer:
    """Trains the stages of one run. It is never given the test labels."""

    objective: Objective
    train: Examples
    valid: Examples
    settings: TrainConfig
    seed: int
    claim: Claim
    """To the run's folder, which gets each stage's checkpoint, and the latest one's history."""
    executor: Executor
    memory: str | None
    scratch: str | None
    shares_stages: bool = True
    """If not, each stage trains on one worker, which leaves the others free for other stages."""
    fitted: list[Fitted] = field(default_factory=list, init=False)
    _columns: dict[str, Any] | None = field(default=None, init=False)

    def shape(self, stage: Stage) -> DataShape:
        shape = data_shape(stage.store, self.objective.task, self.train, stage.extra)
        if self._columns is None:  # The stages share the bank's channels.
            narrow = isinstance(stage.model, GsanPlusConfig) and not shape.has_wide_features
            self._columns = survey_columns(stage.store, self.train.nodes) if narrow else {}
        return replace(shape, **self._columns)

    def fit(self, stage: Stage) -> Fitted:
        """Train a stage, continue it from its checkpoint, or reuse it if it is finished."""
        assignment = self._assign(stage)
        settings, state = assignment.settings, self._finished_checkpoint(assignment)
        if state is None and self.shares_stages:
            state = self.executor.gang(partial(run_epochs, assignment))
        elif state is None:
            (state,) = self.executor.map(run_epochs, [assignment])
        assert state.best_score is not None
        model, used = replace(assignment.blank, weights=state.best), asdict(settings)
        fitted = Fitted(stage, model, state.best_score, state.best_epoch, state.history, used)
        self.fitted.append(fitted)
        return fitted

    def fit_ahead(self, stages: list[Stage]) -> None:
        """Train independent stages side by side, for `fit` to find finished or to fail on again."""
        if self.shares_stages or self.executor.workers == 1:
            return
        assignments = (
            each for each in map(self._assign, stages) if not self._finished_checkpoint(each)
        )
        for _, outcome in self.executor.as_completed(run_epochs, assignments):
            if isinstance(outcome, Exception) and not isinstance(outcome, InfeasibleError):
                raise outcome

    def _assign(self, stage: Stage) -> Assignment:
        """The stage with every default filled in."""
        shape, store, train = self.shape(stage), stage.store, stage.examples
        model = stage.model.resolved(shape)
        if model.needs_halo and not store.has_halo:
            raise UserError(
                f"model.alpha > 0 needs the neighbours' rows, which {store.location} lacks: "
                "precompute with halo=1, or set model.alpha=0."
            )
        optimisation = stage.optimisation or model.optimisation(shape)
        epochs = max(round(stage.length * optimisation.epochs), 1)
        optimisation = optimisation._replace(epochs=epochs)
        if not model.from_store:
            log.info("model=%s trains on the whole graph, which each worker holds.", model.name)
            optimisation = optimisation._replace(batch_size=len(train.nodes))
        settings = self.settings.resolved(optimisation, len(train.nodes))
        if units := self.objective.units(self.train.values, bool(stage.channels.log_scales)):
            train = Examples(train.nodes, units.standardise(train.values))
        first = stage.start.weights if stage.start and model.from_store else {}
        seed = self.seed + stage.repeat * _SEEDS_APART
        blank = TrainedModel(model, shape, self.objective.task, units, first, seed)
        digest = xxhash.xxh3_128(train.nodes.data)
        digest.update(train.values.data)
        for name in sorted(first):
            digest.update(first[name].numpy().tobytes())
        identity = {"train": settings.decisive(), "examples": digest.hexdigest()}
        return Assignment(
            name=stage.name,
            store=store,
            blank=blank,
            settings=settings,
            train=train,
            valid=self.valid,
            penalty=stage.penalty,
            allowance=Allowance.of(self.executor, self.memory),
            scratch=self.scratch,
            claim=self.claim,
            identity=json.loads(json.dumps(blank.header() | identity)),
        )

    def _finished_checkpoint(self, assignment: Assignment) -> Checkpoint | None:
        """An unfinished one is left for the workers, and one of other data is deleted."""
        name, stages, identity = assignment.name, self.claim.folder / STAGES, assignment.identity
        if (state := Checkpoint.load(stages / name)) is None:
            return None
        if differences(
            {key: state.config[key] for key in identity if key in state.config}, identity
        ):
            # As when its labels came from an earlier stage that has since been extended.
            log.info("What stage %s trains on has changed, so it starts again.", name)
            stages.remove(name)
        elif state.finished(assignment.settings.epochs, assignment.settings.patience):
            return state
        else:
            log.info("Continuing stage %s after epoch %d.", name, state.epoch)
        return None
