"""The attention head on a GPU: tiles, launches and autograd around `head_kernels`."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from wavescale.models.kernels import head_kernels
from wavescale.models.kernels.head_plain import Channels
from wavescale.models.kernels.layers_gpu import multiprocessors, unrounded_product

RESIDENT_COLUMNS = 128
"""Up to this many input columns, `Θ` and its gradient stay on the chip."""


class Tile(NamedTuple):
    rows: int
    features: int
    heads: int
    warps: int
    stages: int
    waves: int = 2
    """Programs of the backward pass for each multiprocessor."""


def choose_tile(features: int, width: int) -> Tile:
    """The tile for `features` input columns, 0 if projected, and a padded head `width`."""
    heads = max(1, 64 // width)
    if not features:
        return Tile(16, 0, heads, min(16, max(4, width // 64)), 2, waves=4)
    block = max(16, triton.next_power_of_2(features)) if features <= RESIDENT_COLUMNS else 64
    return Tile(64, block, heads, 4 if width <= 64 else 8, 3)


def attend(
    x: Tensor, theta: Tensor | None, a: Tensor, prior: Tensor | None, channels: Channels
) -> Tensor:
    """The head's output for responses `x`, which are already projected if `theta` is `None`."""
    if theta is not None and (spare := -x.shape[2] % 4):
        # Asynchronous copies need rows that start at multiples of 8 bytes.
        x, theta = F.pad(x, (0, spare)), F.pad(theta, (0, 0, 0, spare))
    return _Attend.apply(x if x.stride(2) == 1 else x.contiguous(), theta, a, prior, channels)


def _settings(
    x: Tensor, theta: Tensor | None, a: Tensor, channels: Channels
) -> tuple[Tile, dict[str, Any]]:
    _, heads, width = a.shape
    padded = max(16, triton.next_power_of_2(width))
    tile = choose_tile(0 if theta is None else len(theta), padded)
    # The stride may vary with the rows, so only its alignment is compiled in.
    align = math.gcd(x.stride(1), 8)
    return tile, {
        "channel_stride": x.stride(1) // align,
        "ALIGN": align,
        "ROW_STRIDE": x.stride(0),
        "C": x.shape[1],
        "F": x.shape[2],
        "H": heads,
        "W": width,
        "MODULUS": sum(takes << c for c, takes in enumerate(channels.modulus)),
        "FIRST": channels.first,
        "RELU": channels.relu,
        "BLOCK_N": tile.rows,
        "BLOCK_F": tile.features,
        "BLOCK_H": tile.heads,
        "BLOCK_W": padded,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
        "enable_fp_fusion": True,  # Triton's own default changes between versions.
    }


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, theta: Tensor | None, a: Tensor, prior: Tensor | None,
        channels: Channels,
    ) -> Tensor:  # fmt: skip
        n, (_, heads, width) = len(x), a.shape
        theta = None if theta is None else theta.to(x.dtype)
        out = x.new_empty(n, heads * width)
        saved = x.new_empty(n, 2, heads, dtype=torch.float32)
        tile, settings = _settings(x, theta, a, channels)
        programs = triton.cdiv(n, tile.rows) * triton.cdiv(heads, tile.heads)
        with torch.cuda.device_of(x):
            head_kernels.forward[(programs,)](x, theta, a, prior, out, saved, n, **settings)
        ctx.channels = channels
        ctx.save_for_backward(x, theta, a, prior, out, saved)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, theta, a, prior, out, saved = ctx.saved_tensors
        (n, count, features), heads = x.shape, a.shape[1]
        tile, settings = _settings(x, theta, a, ctx.channels)
        groups = triton.cdiv(heads, tile.heads)
        splits = max(1, tile.waves * multiprocessors(x.device) // groups)
        splits = min(splits, triton.cdiv(n, tile.rows))
        on_chip = features <= tile.features and not ctx.needs_input_grad[0]
        sums = saved.new_empty(splits, 2 + features * on_chip, out.shape[1])
        d_z = None if on_chip else x.new_empty(n, count, out.shape[1])
        d_scores = None if prior is None else saved.new_empty(len(prior), n, heads)
        head_kernels.backward[(splits * groups,)](
            x, theta, a, prior, out, saved, d_out.contiguous(), sums, d_z, d_scores, n, splits,
            **settings,
        )  # fmt: skip
        total = sums.sum(0)
        d_a, d_prior = total[:2].view_as(a), None if d_scores is None else d_scores.sum(1)
        if d_z is None:
            return None, total[2:], d_a, d_prior, None
        if theta is None:
            return d_z, None, d_a, d_prior, None
        d_x = d_z @ theta.T if ctx.needs_input_grad[0] else None
        d_theta = unrounded_product(x.flatten(0, 1).T, d_z.flatten(0, 1))
        return d_x, d_theta, d_a, d_prior, None
