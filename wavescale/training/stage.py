"""What one model is trained on. A run is one stage, or several that recipes choose among."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from wavescale.models.config import ModelConfig, Optimisation
from wavescale.runs.model import TrainedModel
from wavescale.store.examples import Examples

if TYPE_CHECKING:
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
    store: "Store | None" = None
    """The run's store with further channels; `None` for the run's own."""
    extra: list[list[str]] = field(default_factory=list)
    """Groups of further channels for the model to read."""
    pseudo: Examples | None = None
    """More training rows."""
    copies: int = 1
    """How many times an epoch takes each of the true labels."""
    unlabelled: np.ndarray | None = None
    """Nodes that join the batches for `penalty` alone."""
    penalty: Penalty | None = None
    """Its mean over all rows is added to the mean loss of the labelled ones."""
    optimisation: Optimisation | None = None
    """Defaults for the `train.*` keys, in place of the model's."""
    notes: dict[str, Any] = field(default_factory=dict)
    """JSON. A checkpoint made under other notes is not continued."""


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
