"""Responses in float16, with a scale for each column."""

from math import gcd

import torch
from torch import Tensor

from wavescale.filters.operators import allocate

_PEAK_BITS = 15
"""A column's peak lands in [2¹⁴, 2¹⁵): under float16's 65,504, and far above its subnormals."""
_VALUES_IN_CACHE = 1 << 19
_FOLD = 64
"""Rows that are laid side by side, because torch's loops over short rows are slow."""


def to_half(responses: Tensor) -> tuple[Tensor, Tensor]:
    """float16 values and a float32 power of two for each column, whose product is `responses`."""
    rows, width = responses.shape
    half = allocate((rows, width), responses.device, torch.float16)
    if not responses.numel():
        return half, responses.new_ones(width)
    piece = _FOLD * (1 + (rows if responses.is_cuda else _VALUES_IN_CACHE // width) // _FOLD)
    parts = [part.reshape(-1, gcd(len(part), _FOLD) * width) for part in responses.split(piece)]
    peaks = torch.cat([part.amax(0).maximum(-part.amin(0)) for part in parts])
    exponent = torch.frexp(peaks.view(-1, width).amax(0)).exponent
    scale = torch.exp2((exponent - _PEAK_BITS).clamp(min=-126).float())
    inverse = (1 / scale).repeat(_FOLD)
    buffer = torch.empty(0 if responses.is_cuda else piece, width)
    for part, target in zip(parts, half.split(piece), strict=True):
        # On the CPU, a product into another dtype would allocate a temporary for each piece.
        scaled = (target if responses.is_cuda else buffer[: len(target)]).view_as(part)
        target.view_as(part).copy_(torch.mul(part, inverse[: part.shape[1]], out=scaled))
    return half, scale
