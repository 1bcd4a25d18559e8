"""Which recipes are worth their time, judged from the model and the data."""

from typing import NamedTuple

from wavescale.common.errors import UserError
from wavescale.models.config import DataShape, GsanPlusConfig, SignConfig
from wavescale.models.objectives import Objective
from wavescale.models.units import has_heavy_tail
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.forms import is_large
from wavescale.training.stage import Stage

_STAGES = {"default": 3, "high": 6}
_MOST_NODES_A_LABEL = 4
"""Smoothing scores every node. With more of them, that would take longer than the training."""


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
    automatic, few = isinstance(model, GsanPlusConfig) and recipe.select, shape.has_scarce_labels
    skewed = not objective.classifies and bool(has_heavy_tail(base.examples.values).any())
    # Between scarce labels and many, label channels leave smoothing nothing to add.
    pays = shape.num_nodes <= _MOST_NODES_A_LABEL * shape.train_rows if is_large(shape) else few
    spreads = base.store.complete and not base.store.types
    suited = Candidates(
        log_target=recipe.select and skewed,
        labels=automatic,
        stages=_STAGES[recipe.effort] if automatic and few and objective.classifies else 0,
        smooth=automatic and spreads and (recipe.is_thorough or pays),
    )
    asked = {key: getattr(recipe, key) for key in suited._fields}
    return suited._replace(**{key: value for key, value in asked.items() if value is not None})
