"""The `recipe.*` keys."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from wavescale.common.options import option, require, require_choice


@dataclass
class RecipeConfig:
    """Which recipes to try. For `gsan_plus`, those left at `None` follow from the data."""

    effort: str = option("default", "How much work the search may do: default or high.")
    log_target: bool | None = option(None, "Learn the logarithm of a regression's targets.")
    labels: bool | None = option(None, "Add cross-fitted channels of the training labels.")
    hops: list[int] | None = option(None, "Hops after which the labels are read, a channel each.")
    folds: int | None = option(None, "Folds of the label channels.")
    relay: bool | None = option(None, "Also weigh two-hop labels by the features in between.")
    directed: bool = option(False, "Add separate channels for in- and out-edges.")
    consistency: float = option(0.0, "Weight of the consistency loss; 0 for none.")
    temperature: float = option(0.3, "Sharpens the consistency loss's targets; 1 leaves them.")
    stages: int | None = option(None, "Stages of self-training on confident predictions.")
    confident: float | None = option(
        None, "Share of each predicted class that self-training labels."
    )
    unlabelled: int | None = option(None, "Unlabelled nodes for consistency and self-training.")
    smooth: bool | None = option(None, "Apply Correct and Smooth to the predictions.")
    select: bool = option(
        True, "Let validation choose the recipes, the calibration and the threshold."
    )

    def __post_init__(self) -> None:
        require_choice("recipe.effort", self.effort, ("default", "high"))
        hops, weight = self.hops, self.consistency
        require("recipe.hops", hops, hops is None or min(hops, default=0) >= 1, "hops from 1 up")
        for key, least in (("folds", 2), ("stages", 0), ("unlabelled", 1)):
            value = getattr(self, key)
            require(f"recipe.{key}", value, value is None or value >= least, f"at least {least}")
        require("recipe.consistency", weight, 0 <= weight < math.inf, "a finite number from 0 up")
        for key in ("temperature", "confident"):
            value = getattr(self, key)
            require(
                f"recipe.{key}", value, value is None or 0 < value <= 1, "above 0 and at most 1"
            )

    def decisive(self) -> dict[str, Any]:
        """What identifies a run. Those of format 1 record `confident` as 0.5 where it was unset."""
        return asdict(self) | {"confident": self.confident or 0.5}

    @property
    def is_thorough(self) -> bool:
        return self.effort == "high"
