"""Trying forms of the model and recipes in turn, and combining what validation likes."""

from dataclasses import asdict, replace
from typing import Any

from wavescale.channels.plan import ChannelPlan
from wavescale.common.folders import Folder
from wavescale.models.units import log_scales
from wavescale.runs.run import RECIPES
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.defaults import candidates
from wavescale.training.recipes.forms import Form, Forms, is_large, plan_forms
from wavescale.training.recipes.label_channels import with_labels
from wavescale.training.recipes.selection import Selection
from wavescale.training.recipes.smoothing import discard_unused, smoothings, try_smoothing
from wavescale.training.recipes.unlabelled import learn_from_unlabelled
from wavescale.training.stage import Fitted, Stage
from wavescale.training.trainer import Trainer

_MOST_ERROR = 0.5
"""Of a constant guess's, for features that work."""


def search_recipes(
    trainer: Trainer, base: Stage, recipe: RecipeConfig
) -> tuple[Fitted, dict[str, Any]]:
    """The run's model, and a report of what was tried and how to predict with it."""
    shape, folder = trainer.shape(base), trainer.claim.folder / RECIPES
    wanted = candidates(recipe, base, trainer.objective, shape)
    forms = plan_forms(base.model, shape, recipe, wanted.labels)
    search, without_labels = Selection(trainer, recipe.select, forms.base.of(base)), None
    answer = search.committee if forms.pooled else search.train_best

    trainer.shares_stages = is_large(shape) or not forms.pooled
    trainer.fit_ahead(
        [search.best, *(form.of(base) for form in forms.plain if not wanted.log_target)]
    )
    if recipe.select:
        search.train_best()  # The base, outside `optional`: its failure ends the run.
    if wanted.log_target:
        with search.optional("log-target", recipe.log_target is None):
            plan = ChannelPlan(log_scales=log_scales(trainer.train.values))
            search.offer(replace(search.best, name="log-target", channels=plan))
            base = replace(base, channels=search.best.channels)
    _try_forms(search, [form.of(base) for form in forms.plain])
    if recipe.select:
        without_labels = answer()

    if wanted.labels and (recipe.labels or not (forms.trusts_smooth and _smooth_works(search))):
        with search.optional("labels", recipe.labels is None):
            _try_labels(search, base, forms, recipe)
    if recipe.directed:
        plan = replace(search.best.channels, directed=True)
        stage = search.with_channels(replace(search.best, name="directed", start=None), plan)
        if stage.extra != search.best.extra:
            search.offer(stage)
    teachers = learn_from_unlabelled(search, recipe, wanted.stages)

    chosen, smooth = answer(), None
    if chosen.shares:
        search.tried.append({"name": "committee", "valid": chosen.valid, "kept": True})
    if wanted.smooth:
        with search.optional("smooth", recipe.smooth is None):
            smooth = _try_smoothing(search, chosen, recipe, folder)
        discard_unused(folder, smooth)

    if without_labels and chosen.stage.channels.hops:
        without_labels.model.save(folder)  # It stands in on graphs that have no training labels.
    return chosen, {
        "tried": search.tried,
        "left_out": search.left_out,
        "committee": chosen.shares,
        "valid_without_labels": without_labels and without_labels.valid,
        "channels": asdict(chosen.stage.channels),
        "smooth": smooth,
        "parameters": chosen.model.parameters + sum(each.parameters for each in teachers),
    }


def _smooth_works(search: Selection) -> bool:
    """Scarce labels reach few nodes. Where the smoothed features work, they say no more."""
    best, trainer = search.train_best(), search.trainer
    objective, labels = trainer.objective, trainer.valid.values
    if not objective.classifies or best.model.config.saved()["focus"] != "low":
        return False
    guess = objective.constant(trainer.train.values).expand(len(labels), -1)
    return 1 - best.valid < _MOST_ERROR * (1 - objective.measure(guess, labels))


def _try_forms(search: Selection, stages: list[Stage]) -> None:
    search.trainer.fit_ahead(stages)
    for stage in stages:
        with search.optional(stage.name, automatic=True):
            search.offer(stage)


def _in_form(search: Selection, base: Stage, form: Form) -> Stage:
    stage = form.of(base)
    if stage.channels.relay and not form.relay:
        return search.with_channels(stage, replace(stage.channels, relay=False))
    return stage


def _try_labels(search: Selection, base: Stage, forms: Forms, recipe: RecipeConfig) -> None:
    trainer, (first, *others) = search.trainer, forms.labelled
    plan = with_labels(base.channels, recipe, base.store, trainer.objective.task, trainer.train)
    plan = replace(plan, relay=plan.relay and any(form.relay for form in forms.labelled))
    base = search.with_channels(base, plan)
    alike = (
        each.model for each in trainer.fitted if each.stage.channels.log_scales == plan.log_scales
    )
    start = next(alike) if forms.continues else None
    leading = replace(first.of(base), start=start)
    following = [_in_form(search, base, form) for form in others]
    trainer.fit_ahead([leading, *following])
    search.offer(leading)
    _try_forms(search, following)


def _try_smoothing(
    search: Selection, chosen: Fitted, recipe: RecipeConfig, folder: Folder
) -> dict[str, Any] | None:
    trainer = search.trainer
    if not (ways := smoothings(recipe, trainer.objective, bool(chosen.stage.channels.hops))):
        return None
    valid, result = try_smoothing(trainer, chosen.model, chosen.stage.store, ways, folder)
    return result if search.judge("smooth", valid, chosen.valid) else None
