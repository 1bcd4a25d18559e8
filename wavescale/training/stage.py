"""What one model is trained on. A run has one stage or several."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from wavescale.channels.plan import ChannelPlan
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
    channels: ChannelPlan = field(default_factory=ChannelPlan)
    """Makes them. With its `log_scales`, a regression learns the logarithms of its targets."""
    penalty: Penalty | None = None
    """Its mean over all rows is added to the mean loss of the labelled ones."""
    optimisation: Optimisation | None = None
    """Defaults for the `train.*` keys, in place of the model's."""
    length: float = 1.0
    """Multiplies the default number of epochs."""
    start: TrainedModel | None = None
    """A stored model of the same form, whose weights are the first ones."""
    repeat: int = 0
    """Stages that differ in this draw different random numbers."""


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
    shares: dict[str, float] = field(default_factory=dict)
    """Of a committee's stages, by name. All but `model` and `valid` is then the first one's."""
