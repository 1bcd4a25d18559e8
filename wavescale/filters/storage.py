"""Responses in float16, with a scale for each column."""

import torch
from torch import Tensor

_HEADROOM_BITS = 15
"""A column's peak lands in [2¹⁴, 2¹⁵): under float16's 65,504, and far above its subnormals."""


def to_half(responses: Tensor) -> tuple[Tensor, Tensor]:
    """float16 values and a float32 power of two for each column, whose product is `responses`."""
    peak = responses.abs().amax(0) if len(responses) else responses.new_zeros(responses.shape[1])
    scale = torch.exp2((torch.frexp(peak).exponent - _HEADROOM_BITS).clamp(min=-126).float())
    return (responses / scale).half(), scale
