"""Layers of several small networks that run side by side, each on its own span of columns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wavescale.models.dense import dropout


class SubspaceLinear(nn.Linear):
    """A linear map in which each member reads a fixed, random `share` of the inputs."""

    seen: Tensor

    def __init__(self, in_channels: int, out_channels: int, members: int, share: float) -> None:
        super().__init__(in_channels, out_channels, bias=False)
        # Each input goes to the same number of members, so that none is lost.
        turns = torch.rand(members, 1, in_channels).argsort(0)
        self.register_buffer("seen", (turns < max(round(share * members), 1)).float())

    @property
    def unread_weights(self) -> int:
        return int((self.seen == 0).sum()) * self.out_features // len(self.seen)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight.unflatten(0, (self.seen.shape[0], -1)) * self.seen
        return F.linear(input, weight.flatten(0, 1))


class MemberLayer(nn.Module):
    """`dropout(ReLU(x W + b))` with each member's own `W`; the widths are those of one member."""

    def __init__(self, in_channels: int, out_channels: int, rate: float, members: int) -> None:
        super().__init__()
        bound = in_channels**-0.5
        self.weight = nn.Parameter(torch.empty(members, in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(members * out_channels))
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -bound, bound)
        self.rate, self.activations = rate, members * out_channels

    def forward(self, x: Tensor) -> Tensor:
        product = torch.einsum("rmi,mio->rmo", x.unflatten(1, self.weight.shape[:2]), self.weight)
        hidden = (product.flatten(1) + self.bias.to(product.dtype)).relu_()
        return dropout(hidden, self.rate, self.training)


def member_scores(hidden: Tensor, output: nn.Linear, members: int) -> Tensor:
    """`[rows, members, outputs]`: what each member's columns give under its part of `output`."""
    pair = hidden.to(output.weight.dtype), output.weight
    with torch.autocast(hidden.device.type, enabled=False):  # As in `output_layer`.
        parts = (tensor.unflatten(1, (members, -1)) for tensor in pair)
        return torch.einsum("rmi,omi->rmo", *parts) + output.bias
