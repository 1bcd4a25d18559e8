"""Which recipes are worth their time, judged from the model and the data."""

from dataclasses import replace
from typing import Any

from wavescale.common.errors import UserError
from wavescale.models.config import MANY_ROWS, WIDE_FEATURES, GsanPlusConfig, SignConfig
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.trainer import Trainer

FEW_PER_CLASS, FEW_IN_ALL = 50, 2000
"""Training labels are few where both hold."""


def resolve_recipe(session: Trainer) -> RecipeConfig:
    """The recipes to try: those that were asked for, and for `gsan_plus` those that suit."""
    recipe, model = session.spec.recipe, session.spec.model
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
    # A recipe that was not asked for is tried only where validation can turn it down.
    automatic, few = isinstance(model, GsanPlusConfig) and recipe.select, _few_labels(session)
    defaults: dict[str, Any] = {
        "labels": automatic and not (few and _wide(session)),
        "stages": 2 if automatic and few and session.task.kind != "regression" else 0,
        "smooth": automatic and session.store.complete,
    }
    return replace(recipe, **{k: v for k, v in defaults.items() if getattr(recipe, k) is None})


def other_forms(session: Trainer, model: GsanPlusConfig) -> dict[str, dict[str, Any]]:
    """Changes to the model to try in turn, by stage name. A key that the user set is left alone."""
    wide, forms = _wide(session), dict[str, dict[str, Any]]()
    if wide and model.focus is None:
        forms["focus-own"] = {"focus": "own"}
    if wide and model.concatenate is None:
        forms["concatenation"] = {"concatenate": True}
    if _few_labels(session) and model.focus is None:
        forms["focus-low"] = {"focus": "low", "concatenate": model.concatenate}
    if not wide and len(session.train.nodes) < MANY_ROWS and model.ensemble is None:
        forms["ensemble"] = {"ensemble": True}
    return forms


def _few_labels(session: Trainer) -> bool:
    return len(session.train.nodes) <= min(FEW_PER_CLASS * max(session.task.outputs, 2), FEW_IN_ALL)


def _wide(session: Trainer) -> bool:
    return session.store.width("x") > WIDE_FEATURES
