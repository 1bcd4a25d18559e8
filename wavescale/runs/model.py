"""A trained model as plain data: what is saved in a run and sent to workers."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.datasets.source import Task
from wavescale.models.base import NodeModel
from wavescale.models.config import DataShape, ModelConfig, OwnModelConfig, from_saved
from wavescale.models.objectives import Objective, objective_of
from wavescale.models.registry import build_model
from wavescale.models.units import Units
from wavescale.runs.tensorfiles import read_tensors, write_tensors

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class TrainedModel:
    config: ModelConfig
    """With every default filled in, so that later releases build the same model."""
    shape: DataShape
    task: Task
    units: Units | None
    weights: dict[str, Tensor]
    seed: int = 0
    """That it was built under: a user's module may draw what its weights do not record."""

    @property
    def objective(self) -> Objective:
        return objective_of(self.task)

    def build(self, device: torch.device | str = "cpu") -> NodeModel:
        """The module, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            module = build_model(self.config, self.shape)
        try:
            module.load_state_dict(self.weights)
        except RuntimeError as error:
            raise UserError(
                f"The weights do not fit model={self.config.name} as it now is: give the class "
                f"that was trained, or train again. {' '.join(str(error).split())}"
            ) from error
        return module.to(device).eval()

    @property
    def parameters(self) -> int:
        """How many weights can affect the output."""
        module = self.build()
        unread = sum(getattr(layer, "unread_weights", 0) for layer in module.modules())
        return sum(parameter.numel() for parameter in module.parameters()) - unread

    def header(self) -> dict[str, Any]:
        return {
            "model": self.config.saved(),
            "shape": asdict(self.shape),
            "task": self.task.saved(),
            "units": self.units and asdict(self.units),
            "seed": self.seed,
        }

    def save(self, folder: Folder) -> None:
        write_tensors(folder, MODEL_FILE, self.weights, self.header())

    @classmethod
    def load(cls, folder: Folder, given: type | str | None = None) -> Self:
        """`given` is the caller's `model=`, without which a user's own model cannot be built."""
        weights, header = read_tensors(folder, MODEL_FILE)
        config = from_saved(header["model"])
        if isinstance(config, OwnModelConfig):
            config = replace(config, given=given)
        elif given not in (None, config.name):
            raise UserError(f"The run {folder} holds model={config.name}: leave model= out.")
        units = header["units"] and Units(**header["units"])
        shape, task = DataShape(**header["shape"]), Task(**header["task"])
        return cls(config, shape, task, units, weights, header.get("seed", 0))
