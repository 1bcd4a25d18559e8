"""GSAN's attention, extended to graphs whose neighbours differ."""

import torch
from torch import Tensor, nn

from wavescale.models.attention import ScatteringAttention
from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, GsanPlusConfig
from wavescale.models.dense import HiddenLayer, dropout
from wavescale.models.residual import ResidualConvolution


class GsanPlus(StoredModel):
    """Attention over every channel of the bank, beside a linear map of their concatenation."""

    scale: Tensor

    def __init__(self, config: GsanPlusConfig, shape: DataShape) -> None:
        super().__init__()
        config = config.resolved(shape)
        extra = {channel for group in shape.extra for channel in group}
        bank = [channel for channel in shape.widths if channel not in extra]
        self.inputs = [bank, *shape.extra]
        modulus = [channel.startswith("psi") for channel in bank[1:]]
        width, hidden = config.width or 0, config.hidden or 0
        self.dropout = config.dropout or 0.0
        self.head = ScatteringAttention(
            shape.widths["x"], config.heads, width, modulus, True, channel_bias=True, relu=False
        )
        columns = sum(shape.widths[channel] for group in self.inputs for channel in group)
        self.concatenation = nn.Linear(columns, config.heads * width)
        self.hidden = HiddenLayer(config.heads * width, hidden, self.dropout)
        self.output = ResidualConvolution(hidden, shape.outputs)
        self.register_buffer("scale", torch.ones(len(bank), 1))

    @property
    def attended(self) -> list[str]:
        return self.inputs[0]

    def calibrate(self, *groups: Tensor) -> None:
        size = groups[0].float().square().mean((0, 2)).sqrt()
        self.scale.copy_(torch.where(size > 0, 1 / size, 1).unsqueeze(1))

    def embed(self, *groups: Tensor) -> Tensor:
        bank = groups[0] * self.scale
        flat = torch.cat([group.flatten(1) for group in (bank, *groups[1:])], dim=1)
        mixed = (self.head(bank) + self.concatenation(flat)).relu()
        return self.hidden(dropout(mixed, self.dropout, self.training))

    def attention(self, *groups: Tensor) -> Tensor:
        return self.head.weights(self.head.project(groups[0] * self.scale))
