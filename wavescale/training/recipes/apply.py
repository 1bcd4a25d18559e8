"""Trying the recipes in turn, each on top of those that validation has kept."""

from dataclasses import asdict, replace
from typing import Any

from wavescale.errors import UserError
from wavescale.models.config import GsanPlusConfig, SignConfig
from wavescale.progress import log
from wavescale.training.recipes.channels import ChannelPlan
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.smooth_run import discard_unused, try_smoothing
from wavescale.training.recipes.unlabelled import Consistency, pseudo_labels, unlabelled_pool
from wavescale.training.session import Session
from wavescale.training.stage import Fitted, Stage

_FEWEST_UNLABELLED = 2048
_RAMP = 0.3
"""The share of the epochs over which the consistency loss comes in."""


class Selection:
    """The best stage so far. With `recipe.select=false`, only those that are needed are trained."""

    def __init__(self, session: Session, stage: Stage) -> None:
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


def apply_recipes(session: Session) -> tuple[Fitted, dict[str, Any]]:
    """The run's model, and a report of what was tried and how to predict with it."""
    recipe = resolve_recipe(session)
    best = Selection(session, Stage("base", session.spec.model))
    if recipe.labels:
        plan = best.plan.with_labels(recipe, session.store, session.task, session.train)
        best.offer_channels("labels", plan)
    if recipe.directed:
        best.offer_channels("directed", replace(best.plan, directed=True))
    teachers = _use_unlabelled(best, recipe) if recipe.consistency or recipe.stages else 0
    fitted, smooth = best.fitted, None
    if recipe.smooth:
        valid, result = try_smoothing(session, fitted)
        smooth = result if best.judge("smooth", valid, fitted.valid) else None
        discard_unused(session, smooth)
    if best.plan.hops and recipe.select:
        session.fitted[0].model.save(session.folder)
    return fitted, {
        "tried": best.tried,
        "channels": asdict(best.plan),
        "smooth": smooth,
        "parameters": (1 + teachers) * fitted.model.parameters,
    }


def _use_unlabelled(best: Selection, recipe: RecipeConfig) -> int:
    """Try consistency and self-training. Returns how many earlier models taught the kept one."""
    session, labelled = best.session, len(best.session.train.nodes)
    size = recipe.unlabelled or max(labelled, _FEWEST_UNLABELLED)
    pool = unlabelled_pool(session.store, session.train.nodes, size, session.spec.seed)
    shape = session.shape(best.stage)
    optimisation = best.stage.model.resolved(shape).optimisation(shape)
    if recipe.consistency:
        epochs = session.spec.train.epochs or optimisation.epochs
        penalty = Consistency(
            session.task.kind, recipe.consistency, recipe.temperature, _RAMP * epochs
        )
        best.offer("consistency", unlabelled=pool, penalty=penalty)
    for stage in range(recipe.stages):
        pseudo = pseudo_labels(
            session.task.kind, session.logits(best.fitted, pool), recipe.confident
        )
        if not best.offer(f"self-training-{stage + 1}", pseudo=pseudo):
            return stage
    return recipe.stages


def resolve_recipe(session: Session) -> RecipeConfig:
    """The recipes to try: those that were asked for, and for `gsan_plus` those that suit."""
    recipe, model, store = session.spec.recipe, session.spec.model, session.store
    automatic = isinstance(model, GsanPlusConfig)
    if (recipe.labels or recipe.directed) and not isinstance(model, GsanPlusConfig | SignConfig):
        raise UserError(
            f"recipe.{'labels' if recipe.labels else 'directed'} adds channels that "
            f"model={model.name} does not read: use model=gsan_plus or sign."
        )
    if recipe.stages and session.task.kind == "regression":
        raise UserError(
            "recipe.stages needs classes, to tell confident predictions from the rest: "
            "for regression use recipe.consistency."
        )
    defaults = {
        "labels": automatic,
        "consistency": 0.0,
        "smooth": automatic and store.complete,
    }
    return replace(recipe, **{k: v for k, v in defaults.items() if getattr(recipe, k) is None})
