"""GSAN's node-wise attention over filter responses."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.2
"""Of the scores' LeakyReLU."""


class ScatteringAttention(nn.Module):
    """The multi-head GSAN layer, after its filters.

    Channel 0 of the input is the node's own features `X`, and channel `c` is `U_c X`. With
    `Z_c = U_c X Θ`, or its modulus, each head gives

        e_c = LeakyReLU([X Θ ‖ Z_c] a),   α = softmax(e),   out = ReLU(Σ_c α_c Z_c) / C

    over the `C` attended channels, and the heads are concatenated.

    Args:
        in_channels: Columns of each channel.
        heads: Number of heads.
        width: Width of each head.
        modulus: For each channel after the first, whether it takes the modulus.
        attend_self: Attend to channel 0 too, which the paper does not.
        channel_bias: Add a learned prior for each channel and head to `e`.
        relu: Apply `ReLU(·) / C`; otherwise return the weighted sum itself.
    """

    def __init__(
        self,
        in_channels: int,
        heads: int,
        width: int,
        modulus: Sequence[bool],
        attend_self: bool = False,
        channel_bias: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.width, self.relu = heads, width, relu
        self.modulus = (False, *modulus)
        self.first = 0 if attend_self else 1
        self.theta = nn.Parameter(torch.empty(in_channels, heads * width))
        self.a = nn.Parameter(torch.empty(2, heads, width))
        prior = torch.empty(len(self.modulus) - self.first, heads)
        self.prior = nn.Parameter(prior) if channel_bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Glorot's bound for each head by itself, with the authors' gain of √2.
        bound = (12 / (len(self.theta) + self.width)) ** 0.5
        nn.init.uniform_(self.theta, -bound, bound)
        bound = (12 / (2 * self.width + 1)) ** 0.5
        nn.init.uniform_(self.a, -bound, bound)
        if self.prior is not None:
            nn.init.zeros_(self.prior)

    def forward(self, responses: Tensor) -> Tensor:
        """`[rows, channels, in_channels]` signed responses to `[rows, heads * width]`."""
        return self.combine(self.project(responses))

    def project(self, x: Tensor) -> Tensor:
        """`X Θ` for all heads, on the last axis. It commutes with the filters."""
        return x @ self.theta

    def combine(self, projected: Tensor) -> Tensor:
        """The output from signed, projected responses `[rows, channels, heads * width]`."""
        return self.plain(projected)[0]

    def weights(self, projected: Tensor) -> Tensor:
        """`α`, as `[rows, attended channels, heads]`."""
        return self.plain(projected)[1]

    def plain(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        """The output and `α`, by the formula."""
        z = projected.unflatten(-1, (self.heads, self.width)).unbind(1)
        attended = [z[c].abs() if self.modulus[c] else z[c] for c in range(self.first, len(z))]
        values = torch.stack(attended, dim=1)
        own = (z[0] * self.a[0]).sum(-1)
        scores = F.leaky_relu(own.unsqueeze(1) + (values * self.a[1]).sum(-1), SLOPE)
        weights = (scores if self.prior is None else scores + self.prior).softmax(dim=1)
        out = (weights.unsqueeze(-1) * values).sum(1).flatten(1)
        return out.relu() / len(attended) if self.relu else out, weights
