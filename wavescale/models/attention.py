"""GSAN's node-wise attention over filter responses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wavescale.models.fusion import compute_dtype, is_traced, should_fuse
from wavescale.models.kernels import head_plain
from wavescale.models.kernels.head_plain import Channels

WIDEST_ON_CHIP = 128
"""Wider heads leave `Θ` to cuBLAS: their tiles outgrow a small GPU's shared memory."""
MOST_FUSED_CHANNELS = 63
TILE_ACTIVATIONS = 2**21
"""A CPU takes rows in tiles of about this many activations, which stay in its cache."""
_WIDEST_TRANSPOSED = 128
_RECOMPUTED_TILES = 16
"""From this many, computing a tile again is quicker than fetching its activations from memory."""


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
        maps: For each channel, which of several `Θ` it takes: node types have other features.
    """

    maps: Tensor | None

    def __init__(
        self,
        in_channels: int,
        heads: int,
        width: int,
        modulus: Sequence[bool],
        attend_self: bool = False,
        channel_bias: bool = False,
        relu: bool = True,
        maps: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.heads, self.width = in_channels, heads, width
        self.channels = Channels((False, *modulus), 0 if attend_self else 1, relu)
        self.activations = (1 + len(modulus)) * heads * width
        several = (max(maps) + 1,) if maps else ()
        self.theta = nn.Parameter(torch.empty(*several, in_channels, heads * width))
        choices = torch.eye(*several)[list(maps)] if maps else None
        self.register_buffer("maps", choices, persistent=False)
        self.a = nn.Parameter(torch.empty(2, heads, width))
        prior = torch.empty(len(modulus) + attend_self, heads)
        self.prior = nn.Parameter(prior) if channel_bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Glorot's bound for each head by itself, with the authors' gain of √2.
        bound = (12 / (self.in_channels + self.width)) ** 0.5
        nn.init.uniform_(self.theta, -bound, bound)
        bound = (12 / (2 * self.width + 1)) ** 0.5
        nn.init.uniform_(self.a, -bound, bound)
        if self.prior is not None:
            nn.init.zeros_(self.prior)

    def forward(self, responses: Tensor) -> Tensor:
        """`[rows, channels, in_channels]` signed responses to `[rows, heads * width]`."""
        self._check(responses, self.in_channels)
        if self.channels == ((False,), 0, False):  # Nothing to choose from.
            return self.project(responses[:, 0])
        narrow = self.heads * self.width <= _WIDEST_TRANSPOSED
        if responses.is_cpu and narrow and (is_traced() or self._tiles(responses) <= 1):
            weights = self._thetas(), self.a, self.prior
            return head_plain.attend_transposed(responses, *weights, self.channels)
        if self.maps is not None:
            return self.combine(self.project(responses))
        # Summing channels before Θ pays unless they are much wider than after it.
        if responses.is_cpu and self.in_channels <= 2 * self.heads * self.width:
            return self._on_cpu(responses, self.theta)
        dtype = compute_dtype(responses)
        on_chip = responses.is_cuda and dtype.itemsize == 2 and self.width <= WIDEST_ON_CHIP
        if on_chip and self._fused(responses):
            from wavescale.models.kernels.head_gpu import attend

            return attend(responses.to(dtype), self.theta, self.a, self.prior, self.channels)
        return self.combine(self.project(responses))

    def project(self, x: Tensor) -> Tensor:
        """`X Θ` for all heads, on the last axis. It commutes with the filters."""
        if self.maps is None:
            return x @ self.theta
        return (x.transpose(0, 1) @ self._thetas()).transpose(0, 1)

    def _thetas(self) -> Tensor:
        """With `maps`, one for each channel. A product adds their gradients in a fixed order."""
        if self.maps is None:
            return self.theta
        return torch.einsum("cm,mfw->cfw", self.maps, self.theta)

    def combine(self, projected: Tensor) -> Tensor:
        """The output from signed, projected responses `[rows, channels, heads * width]`."""
        self._check(projected, self.heads * self.width)
        if projected.is_cpu:
            return self._on_cpu(projected, None)
        if not self._fused(projected):
            return self.plain(projected)[0]
        from wavescale.models.kernels.head_gpu import attend

        return attend(projected, None, self.a, self.prior, self.channels)

    def weights(self, projected: Tensor) -> Tensor:
        """`α`, as `[rows, attended channels, heads]`."""
        return self.plain(projected)[1]

    def plain(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        """The output and `α`, by the formula."""
        return head_plain.attend(projected, self.a, self.prior, self.channels)

    def _on_cpu(self, x: Tensor, theta: Tensor | None) -> Tensor:
        weights = theta, self.a, self.prior, self.channels
        tiles = 1 if is_traced() else self._tiles(x)
        if tiles <= 1:
            return head_plain.attend_by_channel(x, *weights)
        if tiles >= _RECOMPUTED_TILES:
            return head_plain.RecomputedTiles.apply(x, *weights, tiles)
        return torch.cat([head_plain.attend_by_channel(tile, *weights) for tile in x.chunk(tiles)])

    def _tiles(self, x: Tensor) -> int:
        return len(x) * self.activations // TILE_ACTIVATIONS

    def _fused(self, x: Tensor) -> bool:
        few = len(self.channels.modulus) <= MOST_FUSED_CHANNELS
        return (
            few and self.a.dtype == torch.float32 and should_fuse(x, x.shape[0] * self.activations)
        )

    def _check(self, x: Tensor, columns: int) -> None:
        channels = len(self.channels.modulus)
        if not torch.jit.is_tracing() and x.shape[1:] != (channels, columns):
            raise ValueError(f"Expected [rows, {channels}, {columns}], not {list(x.shape)}.")
