"""Which forms of `gsan_plus` a search trains, judged from the data and `recipe.effort`.

Forms that see different channels make different mistakes, so their committee beats each of them.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from wavescale.models.config import DataShape, GsanPlusConfig, ModelConfig
from wavescale.models.config.gsan_plus import MANY_ROWS
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.stage import Stage

MANY_NODES = 200_000
"""From this many, a committee would spend longer on predicting than on training."""
_ROWS_FOR_ALL = 8000
"""From this many, label channels beside the whole concatenation are no longer learned by heart."""


@dataclass(frozen=True)
class Form:
    name: str
    keys: dict[str, Any] = field(default_factory=dict)
    """`model.*` keys. Those that the user has set are left alone."""
    length: float = 1.0
    repeat: int = 0
    relay: bool = True
    """Whether it reads the relay channel, if there is one."""

    def changes(self, model: ModelConfig) -> dict[str, Any]:
        return {key: value for key, value in self.keys.items() if getattr(model, key) is None}

    def of(self, stage: Stage) -> Stage:
        model = replace(stage.model, **self.changes(stage.model))
        return replace(stage, name=self.name, model=model, length=self.length, repeat=self.repeat)


@dataclass(frozen=True)
class Forms:
    base: Form = Form("base")
    plain: list[Form] = field(default_factory=list)
    """Tried after the base, without label channels."""
    labelled: list[Form] = field(default_factory=lambda: [Form("labels")])
    pooled: bool = False
    """Whether the stages form a committee."""
    continues: bool = False
    """Whether the first labelled form starts from the weights of the base."""
    trusts_smooth: bool = False
    """Whether label channels are left out if the best plain form reads no wavelets."""


def is_large(shape: DataShape) -> bool:
    return shape.train_rows >= MANY_ROWS or shape.num_nodes >= MANY_NODES


def plan_forms(model: ModelConfig, shape: DataShape, recipe: RecipeConfig, labels: bool) -> Forms:
    if not (isinstance(model, GsanPlusConfig) and recipe.select):
        return Forms()
    leans_on_bankless = labels and shape.rare_rows and shape.origins and model.focus is None
    if is_large(shape) and not shape.has_scarce_labels:
        forms = _for_large_graphs(labels, recipe.is_thorough)
    elif shape.has_wide_features and shape.has_other_types:
        forms = _for_several_types(labels, recipe.is_thorough)
    elif shape.has_wide_features:
        forms = _for_wide_features(shape, labels, recipe.is_thorough)
    elif leans_on_bankless and not recipe.is_thorough:
        forms = _for_rare_class_and_paths(recipe)
    else:
        forms = _for_narrow_features(shape, labels, recipe.is_thorough)
    first, *others = forms.labelled
    if shape.rare_rows:
        # With few examples of a class, the bank may add only noise.
        others.append(Form("labels-none", {"focus": "none"}, relay=bool(recipe.relay)))

    def differing(some: list[Form]) -> list[Form]:
        return [form for form in some if form.repeat or form.changes(model) == form.keys]

    plain, labelled = differing(forms.plain), [first, *differing(others)]
    pooled = forms.pooled and (recipe.is_thorough or not is_large(shape))
    return replace(forms, plain=plain, labelled=labelled, pooled=pooled)


def _for_large_graphs(labels: bool, thorough: bool) -> Forms:
    if not thorough:
        return Forms(Form("base", length=0.5 if labels else 1), continues=True)
    keys = {"width": 96, "dropout": 0.2}
    repeats = [Form(f"repeat-{repeat}", keys, 3, repeat) for repeat in (1, 2)]
    if not labels:
        return Forms(Form("base", keys, 3), repeats, pooled=True)
    return Forms(labelled=[Form("labels", keys, 3), *repeats], pooled=True)


def _for_wide_features(shape: DataShape, labels: bool, thorough: bool) -> Forms:
    attention, scarce = {"focus": "all", "concatenate": False}, shape.has_scarce_labels
    plain, labelled = [Form("focus-own", {"focus": "own"})], [Form("labels", attention)]
    if not (labels or scarce):
        plain.append(Form("attention", attention))
    if thorough and scarce:
        plain += [Form("unstretched", {"stretch": False}, 2), Form("repeat-1", {}, 2, 1)]
    elif thorough:
        plain += [Form("focus-none", {"focus": "none"}, 2), Form("repeat-1", {}, 2, 1)]
    if thorough or shape.train_rows >= _ROWS_FOR_ALL:
        labelled.append(Form("labels-all", {"focus": "all"}, 1 + thorough))
    if thorough:
        labelled += [
            Form("labels-low", {"focus": "low"}, 2),
            Form("labels-own", {"focus": "own", "layers": 1}),
            Form("labels-lean", attention | {"layers": 0, "input_dropout": 0.6}, 0.5),
            Form("labels-repeat-1", attention, 2, 1),
        ]
    return Forms(plain=plain, labelled=labelled, pooled=True, trusts_smooth=scarce)


def _for_several_types(labels: bool, thorough: bool) -> Forms:
    """The paths give so many channels that two short stages suffice."""
    if not thorough:
        base, labelled = Form("base", length=0.5 if labels else 1), [Form("labels", length=0.5)]
        return Forms(base, labelled=labelled, pooled=True, continues=True)
    more = [
        Form("linear", {"layers": 0}, 1, 1),
        Form("attention", {"concatenate": False}),
        Form("repeat-1", {}, 2, 2),
    ]
    return Forms(
        plain=[] if labels else more, labelled=[Form("labels"), *more], pooled=True, continues=True
    )


def _for_rare_class_and_paths(recipe: RecipeConfig) -> Forms:
    """The form without the bank carries the committee, so those with many channels are brief."""
    labelled = [Form("labels", length=0.35, relay=bool(recipe.relay))]
    return Forms(Form("base", length=0.5), labelled=labelled, pooled=True, continues=True)


def _for_narrow_features(shape: DataShape, labels: bool, thorough: bool) -> Forms:
    forest = {"ensemble": True}
    plain = [Form("focus-low", {"focus": "low"})] * shape.has_scarce_labels
    more = thorough * [
        Form("deep", forest | {"layers": 2, "dropout": 0.2, "focus": "low"}, 3),
        Form("broad", forest | {"width": 64, "subspace": 0.5, "focus": "low"}, 2),
        Form("repeat-1", forest, 2, 1),
    ]
    if not labels:
        return Forms(Form("base", forest), [*plain, *more], pooled=True)
    labelled = [Form("labels", forest, 0.7), *more]
    return Forms(Form("base", forest, 0.5), plain, labelled, pooled=True, continues=True)
