"""Dense layers and dropout."""

import torch.nn.functional as F
from torch import Tensor, nn


def dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x Wᵀ + b`."""
    return F.linear(x, weight, bias)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    return F.dropout(x, rate, training) if rate else x


class HiddenLayer(nn.Linear):
    """`dropout(ReLU(x Wᵀ + b))`."""

    def __init__(self, in_channels: int, out_channels: int, dropout: float = 0.0) -> None:
        super().__init__(in_channels, out_channels)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        return dropout(dense(x, self.weight, self.bias).relu(), self.dropout, self.training)
