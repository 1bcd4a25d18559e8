"""The description of a run."""

from dataclasses import dataclass, field
from typing import Any

from wavescale.models.config import ModelConfig
from wavescale.training.config import TrainConfig
from wavescale.training.recipes.config import RecipeConfig


@dataclass
class RunSpec:
    """Everything that `train_run` needs."""

    store: str
    run: str
    model: ModelConfig
    split: int = 0
    train: TrainConfig = field(default_factory=TrainConfig)
    recipe: RecipeConfig = field(default_factory=RecipeConfig)
    seed: int = 0
    memory: str | None = None
    """The `memory=` key: the budget of each host."""
    scratch: str | None = None
    overwrite: bool = False
    test: bool = True
    """Whether to score the test nodes; a search for settings must not."""
    config: dict[str, Any] = field(default_factory=dict)
    """The command's resolved config, saved as RUN/config.json."""
