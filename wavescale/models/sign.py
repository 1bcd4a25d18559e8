"""SIGN (Frasca et al., 2020) on the bank's channels."""

import torch
from torch import Tensor, nn

from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, SignConfig
from wavescale.models.dense import HiddenLayer, dropout
from wavescale.models.residual import ResidualConvolution


class Sign(StoredModel):
    """A dense layer for each stored channel, then dense layers on their concatenation."""

    def __init__(self, config: SignConfig, shape: DataShape) -> None:
        super().__init__()
        config = config.resolved(shape)
        self.inputs = [list(shape.kinds), *shape.extra]
        self.input_dropout = config.input_dropout
        width, hidden, rate = config.width, config.hidden, config.dropout
        self.branches = nn.ModuleList(
            HiddenLayer(shape.widths[channel], width, rate)
            for group in self.inputs
            for channel in group
        )
        sizes = [len(self.branches) * width, *[hidden] * config.layers]
        self.hidden = nn.Sequential(*(HiddenLayer(size, hidden, rate) for size in sizes[:-1]))
        self.output = ResidualConvolution(sizes[-1], shape.outputs)

    def embed(self, *groups: Tensor) -> Tensor:
        dropped = [dropout(group, self.input_dropout, self.training) for group in groups]
        channels = [channel for group in dropped for channel in group.unbind(1)]
        pairs = zip(self.branches, channels, strict=True)
        return self.hidden(torch.cat([branch(channel) for branch, channel in pairs], dim=1))
