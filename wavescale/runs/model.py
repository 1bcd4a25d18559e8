"""A trained model as plain data: what is saved in a run and sent to workers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.datasets.source import Task
from wavescale.models.base import NodeModel, StoredModel
from wavescale.models.committee import Committee
from wavescale.models.config import DataShape, ModelConfig, OwnModelConfig, from_saved
from wavescale.models.objectives import Objective, objective_of
from wavescale.models.registry import build_model
from wavescale.models.units import Units
from wavescale.runs.tensorfiles import read_tensors, write_tensors

MODEL_FILE = "model.safetensors"


class Member(NamedTuple):
    """One model of a committee."""

    config: ModelConfig
    shape: DataShape
    share: float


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
    members: list[Member] = field(default_factory=list)
    """If it is a committee. `config` is then the first one's, and `shape` has all their inputs."""

    @classmethod
    def committee(cls, models: Sequence[Self], shares: Sequence[float]) -> Self:
        """Of stored models at α = 0 that have the same units."""
        members = [Member(m.config, m.shape, s) for m, s in zip(models, shares, strict=True)]
        weights = {
            f"models.{index}.{name}": weight
            for index, model in enumerate(models)
            for name, weight in model.weights.items()
        }
        widths = {name: width for model in models for name, width in model.shape.widths.items()}
        extra = dict.fromkeys(tuple(group) for model in models for group in model.shape.extra)
        shape = replace(models[0].shape, widths=widths, extra=[*map(list, extra)])
        return replace(models[0], shape=shape, weights=weights, members=members)

    @property
    def objective(self) -> Objective:
        return objective_of(self.task)

    def build(self, device: torch.device | str = "cpu") -> NodeModel:
        """The module, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            module = self._untrained()
        try:
            module.load_state_dict(self.weights)
        except RuntimeError as error:
            raise UserError(
                f"The weights do not fit model={self.config.name} as it now is: give the class "
                f"that was trained, or train again. {' '.join(str(error).split())}"
            ) from error
        return module.to(device).eval()

    def _untrained(self) -> NodeModel:
        if not self.members:
            return build_model(self.config, self.shape)
        models = [cast(StoredModel, build_model(each.config, each.shape)) for each in self.members]
        return Committee(models, [each.share for each in self.members])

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
            "members": [(m.config.saved(), asdict(m.shape), m.share) for m in self.members],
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
        members = [
            Member(from_saved(keys), DataShape(**own), share)
            for keys, own, share in header.get("members", ())
        ]
        return cls(config, shape, task, units, weights, header.get("seed", 0), members)
