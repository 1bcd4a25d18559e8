"""Trying the recipes in turn, each on top of those that validation has kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from wavescale.channels.plan import ChannelPlan
from wavescale.common.errors import ClusterError, UserError
from wavescale.common.progress import log
from wavescale.models.config import GsanPlusConfig, Optimisation
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.defaults import other_forms, resolve_recipe
from wavescale.training.recipes.label_channels import with_labels
from wavescale.training.recipes.smoothing import discard_unused, try_smoothing
from wavescale.training.recipes.unlabelled import Consistency, pseudo_labels, unlabelled_pool
from wavescale.training.stage import Fitted, Stage
from wavescale.training.trainer import Trainer

_FEWEST_UNLABELLED = 2048
_MOST_COPIES = 4
_RAMP = 0.3
"""The share of the epochs over which the consistency loss comes in."""


class Selection:
    """The best stage so far. With `recipe.select=false`, only those that are needed are trained."""

    def __init__(self, session: Trainer, stage: Stage) -> None:
        self.session, self.stage, self.plan = session, stage, ChannelPlan()
        self.tried: list[dict[str, Any]] = []
        self._fitted: Fitted | None = None

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            self._fitted = self.session.fit(self.stage)
            self.tried.append({"name": self.stage.name, "valid": self._fitted.valid, "kept": True})
        return self._fitted

    def offer(self, name: str, **changes: Any) -> bool:
        """Try the best stage with these changes, and return whether they are kept."""
        stage, fitted = replace(self.stage, name=name, **changes), None
        if self.session.spec.recipe.select:
            standing = self.fitted.valid
            fitted = self.session.fit(stage)
            if not self.judge(name, fitted.valid, standing):
                return False
        self.stage, self._fitted = stage, fitted
        return True

    def offer_channels(self, name: str, plan: ChannelPlan) -> None:
        session, spec = self.session, self.session.spec
        store, extra = plan.add_to(
            session.store, session.task, session.train, session.executor, spec.memory, spec.scratch
        )
        if extra != self.stage.extra and self.offer(name, store=store, extra=extra):
            self.plan = plan

    def judge(self, name: str, valid: float, standing: float) -> bool:
        kept = self.session.better(valid, standing) or not self.session.spec.recipe.select
        verdict = "kept" if kept else "dropped"
        log.info("Recipe %s: valid %.4f against %.4f, %s.", name, valid, standing, verdict)
        self.tried.append({"name": name, "valid": valid, "kept": kept})
        return kept


def apply_recipes(session: Trainer) -> tuple[Fitted, dict[str, Any]]:
    """The run's model, and a report of what was tried and how to predict with it."""
    asked, recipe, model = session.spec.recipe, resolve_recipe(session), session.spec.model
    best = Selection(session, Stage("base", model))
    if isinstance(model, GsanPlusConfig) and recipe.select:
        for name, changes in other_forms(session, model).items():
            standing = best.fitted.stage.model  # Trains the base, whose failure must end the run.
            with _optional(name, automatic=True):
                best.offer(name, model=replace(standing, **changes))
    plain = best.fitted if recipe.select else None
    if recipe.labels:
        plan = with_labels(best.plan, recipe, session.store, session.task, session.train)
        with _optional("labels", asked.labels is None):
            best.offer_channels("labels", plan)
    if recipe.directed:
        best.offer_channels("directed", replace(best.plan, directed=True))
    teachers = _use_unlabelled(best, recipe) if recipe.consistency or recipe.stages else 0
    fitted, smooth = best.fitted, None
    if recipe.smooth:
        with _optional("smooth", asked.smooth is None):
            valid, result = try_smoothing(
                fitted.model, fitted.stage.store or session.store, session.train, session.valid,
                session.executor, session.spec.memory, session.spec.scratch, session.folder,
            )  # fmt: skip
            smooth = result if best.judge("smooth", valid, fitted.valid) else None
        discard_unused(session.folder, smooth)
    if plain and best.plan.hops:
        plain.model.save(session.folder)
    return fitted, {
        "tried": best.tried,
        "channels": asdict(best.plan),
        "smooth": smooth,
        "parameters": (1 + teachers) * fitted.model.parameters,
    }


@contextmanager
def _optional(name: str, automatic: bool) -> Iterator[None]:
    """A recipe that nobody asked for must not fail a run, as for want of memory or disk."""
    try:
        yield
    except UserError as error:
        if not automatic or isinstance(error, ClusterError):
            raise
        log.warning("Recipe %s is left out. %s", name, error)


def _use_unlabelled(best: Selection, recipe: RecipeConfig) -> int:
    """Try consistency and self-training. Returns how many earlier models taught the kept one."""
    session, labelled = best.session, len(best.session.train.nodes)
    size = recipe.unlabelled or max(labelled, _FEWEST_UNLABELLED)
    pool = unlabelled_pool(session.store, session.train.nodes, size, session.spec.seed)

    def schedule(more_rows: int) -> Optimisation:
        """As for that many labels, but with the weight decay that the true ones call for."""
        shape = session.shape(best.stage)
        model = best.stage.model.resolved(shape)
        longer = model.optimisation(replace(shape, train_rows=labelled + more_rows))
        return longer._replace(weight_decay=model.optimisation(shape).weight_decay)

    if recipe.consistency:
        optimisation = schedule(len(pool))
        ramp = _RAMP * (session.spec.train.epochs or optimisation.epochs)
        penalty = Consistency(session.task.kind, recipe.consistency, recipe.temperature, ramp)
        best.offer("consistency", unlabelled=pool, penalty=penalty, optimisation=optimisation)
    for stage in range(recipe.stages or 0):
        scores = session.logits(best.fitted, pool)
        pseudo = pseudo_labels(session.task.kind, scores, recipe.confident)
        # Where guesses far outnumber the true labels, their errors would grow from stage to stage.
        copies = min(max(len(pseudo.nodes) // (2 * labelled), 1), _MOST_COPIES)
        changes = {"pseudo": pseudo, "copies": copies, "optimisation": schedule(len(pseudo.nodes))}
        if not best.offer(f"self-training-{stage + 1}", unlabelled=None, penalty=None, **changes):
            return stage
    return recipe.stages or 0
