"""Which recipes are worth their time, judged from the model and the data."""

from dataclasses import replace
from typing import Any, NamedTuple

from wavescale.common.errors import UserError
from wavescale.models.config import DataShape, GsanPlusConfig, ModelConfig, SignConfig
from wavescale.models.config.gsan_plus import MANY_ROWS
from wavescale.models.objectives import Objective
from wavescale.models.units import has_heavy_tail
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.stage import Stage

FEW_PER_CLASS, FEW_IN_ALL = 50, 2000
"""Training labels are few where both hold."""


class Candidates(NamedTuple):
    """The `recipe.*` keys of these names, with their defaults filled in."""

    log_target: bool
    labels: bool
    stages: int
    smooth: bool


def candidates(
    recipe: RecipeConfig, base: Stage, objective: Objective, shape: DataShape
) -> Candidates:
    """The recipes to try: those that were asked for, and for `gsan_plus` those that suit."""
    model = base.model
    if recipe.log_target and objective.classifies:
        raise UserError("recipe.log_target is for a regression: leave it out.")
    if (recipe.labels or recipe.directed) and not isinstance(model, GsanPlusConfig | SignConfig):
        raise UserError(
            f"recipe.{'labels' if recipe.labels else 'directed'} adds channels that "
            f"model={model.name} does not read: use model=gsan_plus or sign."
        )
    if recipe.stages and not objective.classifies:
        raise UserError(
            "recipe.stages needs classes, to tell confident predictions from the rest: "
            "for regression use recipe.consistency."
        )
    # A recipe that was not asked for is tried only where validation can turn it down.
    automatic, few = isinstance(model, GsanPlusConfig) and recipe.select, _few_labels(shape)
    skewed = not objective.classifies and bool(has_heavy_tail(base.examples.values).any())
    suited = Candidates(
        log_target=recipe.select and skewed,
        labels=automatic and not (few and shape.has_wide_features),
        stages=2 if automatic and few and objective.classifies else 0,
        smooth=automatic and base.store.complete,
    )
    asked = {key: getattr(recipe, key) for key in suited._fields}
    return suited._replace(**{key: value for key, value in asked.items() if value is not None})


def other_forms(model: ModelConfig, shape: DataShape) -> dict[str, dict[str, Any]]:
    """Changes to the model to try in turn, by stage name. A key that the user set is left alone."""
    wide, forms = shape.has_wide_features, dict[str, dict[str, Any]]()
    if not isinstance(model, GsanPlusConfig):
        return forms
    if wide and model.focus is None:
        forms["focus-own"] = {"focus": "own"}
    if wide and model.concatenate is None:
        forms["concatenation"] = {"concatenate": True}
    if _few_labels(shape) and model.focus is None:
        forms["focus-low"] = {"focus": "low", "concatenate": model.concatenate}
    if not wide and shape.train_rows < MANY_ROWS and model.ensemble is None:
        forms["ensemble"] = {"ensemble": True}
    return forms


def leaner_form(model: ModelConfig, shape: DataShape) -> ModelConfig | None:
    """To try beside label channels: with few examples of a class, the bank may add only noise."""
    if isinstance(model, GsanPlusConfig) and model.focus is None and shape.rare_rows:
        return replace(model, focus="none")
    return None


def _few_labels(shape: DataShape) -> bool:
    return shape.train_rows <= min(FEW_PER_CLASS * max(shape.outputs, 2), FEW_IN_ALL)
