"""A stage's state after an epoch, in one file that is replaced atomically."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from torch import Tensor

from wavescale.common.folders import Folder
from wavescale.runs.history import Record
from wavescale.runs.tensorfiles import read_tensors, write_tensors

CHECKPOINT_FILE = "checkpoint.safetensors"
_TENSORS = ("model", "optimiser", "best")


@dataclass
class Checkpoint:
    """The learning rate and every random number follow from `config`'s seed and the epoch."""

    config: dict[str, Any]
    """The stage's resolved settings, with digests of its data."""
    epoch: int = 0
    best_epoch: int = 0
    best_score: float | None = None
    best_loss: float = 0.0
    """The summed validation loss, which decides between epochs of the same score."""
    gain_epoch: int = 0
    """When the score last improved."""
    history: list[Record] = field(default_factory=list)
    model: dict[str, Tensor] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)

    def finished(self, epochs: int, patience: int) -> bool:
        stalled = 0 < patience <= self.epoch - self.gain_epoch
        return self.epoch >= epochs or (stalled and self.history[-1]["valid"] is not None)

    def save(self, folder: Folder) -> None:
        header = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _TENSORS}
        tensors = {
            f"{part}/{name}": tensor
            for part in _TENSORS
            for name, tensor in getattr(self, part).items()
        }
        write_tensors(folder, CHECKPOINT_FILE, tensors, header)

    @classmethod
    def load(cls, folder: Folder) -> Self | None:
        if not folder.exists(CHECKPOINT_FILE):
            return None
        tensors, header = read_tensors(folder, CHECKPOINT_FILE)
        checkpoint = cls(**header)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            getattr(checkpoint, part)[name] = tensor
        return checkpoint
