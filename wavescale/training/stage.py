"""What one model is trained on. A run has one stage or several."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from wavescale.datasets.source import Examples
from wavescale.models.config import ModelConfig, Optimisation
from wavescale.runs.model import TrainedModel
from wavescale.store import Store

Penalty = Callable[[Tensor, Callable[[], Tensor], Tensor], Tensor]
"""`penalty(scores, again, epoch)` gives a loss for each row, labelled or not.

`again()` scores the same rows under new dropout, and `epoch` is a scalar on their device. It is
replayed in a CUDA graph, so it must not read tensors back or keep state in Python.
"""


@dataclass(frozen=True)
class Stage:
    name: str
    model: ModelConfig
    store: Store
    examples: Examples
    """An epoch's rows, ascending. They may repeat, and may lack a label."""
    extra: list[list[str]] = field(default_factory=list)
    """Groups of the store's further channels for the model to read."""
    logarithmic: bool = False
    """Whether a regression learns the logarithms of its targets."""
    penalty: Penalty | None = None
    """Its mean over all rows is added to the mean loss of the labelled ones."""
    optimisation: Optimisation | None = None
    """Defaults for the `train.*` keys, in place of the model's."""


@dataclass(frozen=True)
class Fitted:
    """A trained stage, at the epoch that scored best on validation."""

    stage: Stage
    model: TrainedModel
    valid: float
    epoch: int
    history: list[dict[str, Any]]
    settings: dict[str, Any]
    """The `train.*` keys with their defaults filled in."""
