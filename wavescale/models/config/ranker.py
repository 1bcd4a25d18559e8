"""The keys of the model of links."""

from dataclasses import dataclass

from wavescale.common.options import option
from wavescale.models.config.base import DataShape, ModelConfig, Optimisation, require_at_least

_STEPS = 600


@dataclass
class RankerConfig(ModelConfig):
    name: str = option("ranker", "The model; choose it with model=NAME.")
    hidden: int = option(32, "Units in a hidden layer.")
    layers: int = option(2, "Hidden layers; 0 mixes the channels alike for every pair.")

    def __post_init__(self) -> None:
        require_at_least("model.hidden", self.hidden, 1)
        require_at_least("model.layers", self.layers, 0)

    def optimisation(self, shape: DataShape) -> Optimisation:
        batch = 64
        epochs = min(max(round(_STEPS * batch / shape.train_rows), 3), 30)
        return Optimisation(0.02, 0.0, epochs, batch, schedule="linear")
