"""Trying the recipes in turn, each on top of those that validation has kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from wavescale.channels.plan import ChannelPlan
from wavescale.common.errors import DivergedError, InfeasibleError
from wavescale.common.progress import log
from wavescale.datasets.source import Examples
from wavescale.inference.outputs import model_outputs
from wavescale.models.config import Optimisation
from wavescale.models.units import log_scales
from wavescale.runs.run import RECIPES
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.defaults import candidates, leaner_form, other_forms
from wavescale.training.recipes.label_channels import with_labels
from wavescale.training.recipes.smoothing import discard_unused, try_smoothing
from wavescale.training.recipes.unlabelled import (
    Consistency,
    merged,
    pseudo_labels,
    unlabelled_pool,
)
from wavescale.training.stage import Fitted, Stage
from wavescale.training.trainer import Trainer

_FEWEST_UNLABELLED = 2048
_MOST_COPIES = 4
_RAMP = 0.3
"""The share of the epochs over which the consistency loss comes in."""


def search_recipes(
    trainer: Trainer, base: Stage, recipe: RecipeConfig
) -> tuple[Fitted, dict[str, Any]]:
    """The run's model, and a report of what was tried and how to predict with it."""
    objective, shape, folder = (
        trainer.objective,
        trainer.shape(base),
        trainer.claim.folder / RECIPES,
    )
    wanted = candidates(recipe, base, objective, shape)
    search, without_labels = _Search(trainer, recipe.select, base), None

    if recipe.select:
        search.train_best()  # The base, outside `optional`: its failure ends the run.
    if wanted.log_target:
        with search.optional("log-target", recipe.log_target is None):
            if search.offer("log-target", logarithmic=True):
                search.channels = ChannelPlan(log_scales=log_scales(trainer.train.values))
    if recipe.select:
        for name, changes in other_forms(base.model, shape).items():
            with search.optional(name, automatic=True):
                search.offer(name, model=replace(search.best.model, **changes))
        without_labels = search.train_best()

    if wanted.labels:
        plan = with_labels(search.channels, recipe, base.store, objective.task, trainer.train)
        with search.optional("labels", recipe.labels is None):
            search.offer_channels("labels", plan)
    if recipe.select and search.channels.hops and (lean := leaner_form(base.model, shape)):
        with search.optional("focus-none", automatic=True):
            plan = replace(search.channels, relay=search.channels.relay and bool(recipe.relay))
            search.offer_channels("focus-none", plan, model=lean)
    if recipe.directed:
        search.offer_channels("directed", replace(search.channels, directed=True))

    teachers = 0
    if recipe.consistency or wanted.stages:
        teachers = _learn_from_unlabelled(search, recipe, wanted.stages)
    chosen, smooth = search.train_best(), None

    if wanted.smooth:
        with search.optional("smooth", recipe.smooth is None):
            valid, result = try_smoothing(trainer, chosen.model, chosen.stage.store, folder)
            smooth = result if search.judge("smooth", valid, chosen.valid) else None
        discard_unused(folder, smooth)

    if without_labels and search.channels.hops:
        without_labels.model.save(folder)  # It stands in on graphs that have no training labels.
    return chosen, {
        "tried": search.tried,
        "left_out": search.left_out,
        "channels": asdict(search.channels),
        "smooth": smooth,
        "parameters": (1 + teachers) * chosen.model.parameters,
    }


@dataclass
class _Search:
    trainer: Trainer
    select: bool
    """Whether validation decides. If not, every offer is kept, untrained until it is needed."""
    best: Stage
    channels: ChannelPlan = field(default_factory=ChannelPlan)
    """Those that `best` reads beyond the bank."""
    tried: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    _fitted: Fitted | None = None

    def train_best(self) -> Fitted:
        """Train the best stage so far, unless that has been done."""
        if self._fitted is None:
            self._fitted = self.trainer.fit(self.best)
            self.tried.append({"name": self.best.name, "valid": self._fitted.valid, "kept": True})
        return self._fitted

    def offer(self, name: str, **changes: Any) -> bool:
        """Try the best stage with these changes, and return whether they are kept."""
        stage, fitted = replace(self.best, name=name, **changes), None
        if self.select:
            standing, fitted = self.train_best(), self.trainer.fit(stage)
            if not self.judge(name, fitted.valid, standing.valid):
                return False
        self.best, self._fitted = stage, fitted
        return True

    def offer_channels(self, name: str, plan: ChannelPlan, **changes: Any) -> None:
        trainer = self.trainer
        resources = trainer.executor, trainer.memory, trainer.scratch
        store, extra = plan.add_to(
            self.best.store, trainer.objective.task, trainer.train, *resources
        )
        is_new = changes or extra != self.best.extra
        if is_new and self.offer(name, store=store, extra=extra, **changes):
            self.channels = plan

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


def _learn_from_unlabelled(search: _Search, recipe: RecipeConfig, stages: int) -> int:
    """Try consistency and self-training. Returns how many earlier models taught the kept one."""
    trainer = search.trainer
    objective, train, labelled = trainer.objective, trainer.train, len(trainer.train.nodes)
    size = recipe.unlabelled or max(labelled, _FEWEST_UNLABELLED)
    pool = unlabelled_pool(search.best.store, train.nodes, size, trainer.seed)

    def schedule(more_rows: int) -> Optimisation:
        """As for that many labels, but with the weight decay that the true ones call for."""
        shape = trainer.shape(search.best)
        model = search.best.model.resolved(shape)
        longer = model.optimisation(replace(shape, train_rows=labelled + more_rows))
        return longer._replace(weight_decay=model.optimisation(shape).weight_decay)

    if recipe.consistency:
        optimisation = schedule(len(pool))
        ramp = _RAMP * (trainer.settings.epochs or optimisation.epochs)
        search.offer(
            "consistency",
            examples=merged(train, Examples(pool, objective.missing(len(pool)))),
            penalty=Consistency(objective, recipe.consistency, recipe.temperature, ramp),
            optimisation=optimisation,
        )

    def teach(name: str) -> bool:
        teacher = search.train_best()
        outputs = model_outputs(
            teacher.model, teacher.stage.store, pool, trainer.executor, trainer.memory
        )
        scores = ((part, logits) for part, (logits,) in outputs)
        pseudo = pseudo_labels(objective, scores, recipe.confident)
        # Where guesses far outnumber the true labels, their errors would grow from stage to stage.
        copies = min(max(len(pseudo.nodes) // (2 * labelled), 1), _MOST_COPIES)
        examples, optimisation = merged(*[train] * copies, pseudo), schedule(len(pseudo.nodes))
        return search.offer(name, examples=examples, penalty=None, optimisation=optimisation)

    teachers = 0
    with search.optional("self-training", recipe.stages is None):
        while teachers < stages and teach(f"self-training-{teachers + 1}"):
            teachers += 1
    return teachers
