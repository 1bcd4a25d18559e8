"""A trained model as plain data: what is saved in a run and sent to workers."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from wavescale.common.folders import Folder
from wavescale.datasets.source import Task
from wavescale.models.base import NodeModel
from wavescale.models.config import MODELS, DataShape, ModelConfig
from wavescale.models.objectives import Units
from wavescale.models.registry import build_model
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

    def build(self, device: torch.device | str = "cpu") -> NodeModel:
        """The module, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            module = build_model(self.config, self.shape)
        module.load_state_dict(self.weights)
        return module.to(device).eval()

    @property
    def parameters(self) -> int:
        """How many weights can affect the output."""
        module = self.build()
        unread = sum(getattr(layer, "unread_weights", 0) for layer in module.modules())
        return sum(parameter.numel() for parameter in module.parameters()) - unread

    def header(self) -> dict[str, Any]:
        return {
            "model": asdict(self.config),
            "shape": asdict(self.shape),
            "task": asdict(self.task),
            "units": self.units and asdict(self.units),
        }

    def save(self, folder: Folder) -> None:
        write_tensors(folder, MODEL_FILE, self.weights, self.header())

    @classmethod
    def load(cls, folder: Folder) -> Self:
        weights, header = read_tensors(folder, MODEL_FILE)
        config = type(MODELS[header["model"]["name"]])(**header["model"])
        units = header["units"] and Units(**header["units"])
        return cls(config, DataShape(**header["shape"]), Task(**header["task"]), units, weights)
