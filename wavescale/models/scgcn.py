"""The paper's hybrid Sc-GCN on stored responses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wavescale.common.options import require
from wavescale.models.base import StoredModel, require_channels
from wavescale.models.config import DataShape, ScGcnConfig
from wavescale.models.dense import dropout
from wavescale.models.residual import ResidualConvolution


class HybridChannels(nn.Module):
    """The Sc-GCN layer after its filters: `|U_c X Θ_c + b_c|^q`, concatenated over channels c."""

    def __init__(self, in_channels: int, widths: Sequence[int], q: float) -> None:
        super().__init__()
        require("q", q, q >= 1, "at least 1")
        self.widths, self.q = list(widths), q
        self.theta = nn.Parameter(torch.empty(in_channels, sum(widths)))
        self.bias = nn.Parameter(torch.empty(sum(widths)))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # A zero bias would start |·|^q where it has no gradient.
        parts = self.theta.split(self.widths, dim=1), self.bias.split(self.widths)
        for theta, bias in zip(*parts, strict=True):
            theta.uniform_(-(len(bias) ** -0.5), len(bias) ** -0.5)
            bias.uniform_(-(len(bias) ** -0.5), len(bias) ** -0.5)

    def forward(self, responses: Tensor) -> Tensor:
        """`[rows, channels, in_channels]` signed responses to `[rows, sum(widths)]`."""
        pairs = zip(responses.unbind(1), self.theta.split(self.widths, dim=1), strict=True)
        return self.activate([response @ theta for response, theta in pairs])

    def activate(self, filtered: list[Tensor]) -> Tensor:
        return (torch.cat(filtered, dim=1) + self.bias).abs().pow(self.q)


class ScGcn(StoredModel):
    """One hybrid layer with first-order paths, then the residual convolution."""

    def __init__(self, config: ScGcnConfig, shape: DataShape) -> None:
        super().__init__()
        self.config = config = config.resolved(shape)
        channels, widths = config.channels, config.widths
        if shape.origins:  # Paths of relations are as wide as the first channel.
            own, channels = dict(zip(channels, widths, strict=True)), [*config.stored_kinds(shape)]
            widths = [own.get(channel, widths[0]) for channel in channels]
        self.inputs = [channels]
        require_channels(channels, shape)
        self.head = HybridChannels(shape.widths["x"], widths, config.q)
        self.output = ResidualConvolution(sum(widths), shape.outputs, config.alpha)

    def embed(self, *groups: Tensor) -> Tensor:
        hidden = self.head(dropout(groups[0], self.config.input_dropout, self.training))
        return dropout(hidden, self.config.dropout, self.training)
