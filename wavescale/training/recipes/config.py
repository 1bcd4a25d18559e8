"""The `recipe.*` keys."""

from dataclasses import dataclass

from wavescale.options import option


@dataclass
class RecipeConfig:
    """Which recipes to try. Those left at `None` are tried where the model and the data suit."""

    labels: bool | None = option(None, "Add cross-fitted channels of the training labels.")
    consistency: float | None = option(None, "Weight of the consistency loss; 0 for none.")
    stages: int | None = option(None, "Stages of self-training on confident predictions.")
    smooth: bool | None = option(None, "Apply Correct and Smooth to the predictions.")
    select: bool = option(True, "Keep a recipe only if it improves the validation score.")
