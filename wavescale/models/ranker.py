"""The model of links: a learned mix of the channels of a pair of nodes."""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, RankerConfig
from wavescale.models.ranking import ABSENT

_ROWS_AT_ONCE = 128
"""Their activations stay in the cache."""


class Ranker(StoredModel):
    """From `[rows, channels, candidates]` to `[rows, candidates]`, each candidate by itself.

    The last two channels are the logarithm of the head's degree, and `OFFSET`.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, config: RankerConfig, shape: DataShape) -> None:
        super().__init__()
        self.inputs, channels = [list(shape.kinds)], len(shape.kinds) - 1
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        sizes = [channels, *[config.hidden] * config.layers, 1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))

    @property
    def alpha(self) -> float:
        return 0.0

    def calibrate(self, *groups: Tensor) -> None:
        pairs = groups[0].transpose(1, 2).flatten(0, 1)
        deviation, mean = torch.std_mean(pairs[pairs[:, -1] > ABSENT / 2, :-1], 0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(deviation > 1e-3, 1 / deviation, 0))

    def forward(self, *groups: Tensor) -> Tensor:
        parts = groups if self.training else groups[0].split(_ROWS_AT_ONCE)
        return torch.cat([self._mixed(rows[:, :-1]) + rows[:, -1] for rows in parts])

    def log_odds(self, channels: Tensor) -> Tensor:
        """For `[channels, pairs]` without an offset. Busier heads get more edges."""
        return self._mixed(channels[None])[0] + channels[-1]

    def _mixed(self, channels: Tensor) -> Tensor:
        """Standardising is folded into the first layer, which saves two passes."""
        first, *others = cast(list[nn.Linear], self.layers)
        weight = first.weight * self.scale
        bias = first.bias - weight @ self.mean
        with torch.autocast(channels.device.type, enabled=False):
            hidden = _linear(channels.float(), weight.float(), bias.float())
            for layer in others:
                hidden = _linear(nn.functional.silu(hidden), layer.weight, layer.bias)
        return hidden[:, 0]


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Along the middle axis."""
    return torch.baddbmm(bias[:, None], weight.expand(len(x), -1, -1), x)
