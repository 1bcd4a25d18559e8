"""Responses in float16, with a scale for each column."""

import torch
from torch import Tensor

from wavescale.common.compiling import repays_numba
from wavescale.common.errors import UserError
from wavescale.filters.operators import allocate

_PEAK_BITS = 15
"""A column's peak lands in [2¹⁴, 2¹⁵): under float16's 65,504, and far above its subnormals."""
_VALUES_IN_CACHE = 1 << 18
_VECTOR_COLUMNS = 32


def to_half(responses: Tensor) -> tuple[Tensor, Tensor]:
    """float16 values and a float32 power of two for each column, whose product is `responses`."""
    half, width = allocate(responses.shape, responses.device, torch.float16), responses.shape[1]
    if not responses.numel():
        return half, responses.new_ones(width)
    if responses.is_cpu and repays_numba(nodes=len(responses)):
        from wavescale.filters.kernels.cpu_half import column_peaks, multiply

        scale = _scale(column_peaks(responses))
        return multiply(responses, 1 / scale, half), scale
    scale = _scale(_peaks(responses))
    # On a CPU the product passes through a float32 copy, which must stay small.
    rows = len(responses) if responses.is_cuda else -(-_VALUES_IN_CACHE // width)
    for part, target in zip(responses.split(rows), half.split(rows), strict=True):
        torch.mul(part, 1 / scale, out=target)
    return half, scale


def _peaks(responses: Tensor) -> Tensor:
    """On a CPU torch is slow on columns that fill no whole vectors, so rows go side by side."""
    count, width = responses.shape
    abreast = min(_VECTOR_COLUMNS, count) if responses.is_cpu and width % _VECTOR_COLUMNS else 1
    whole = count - count % abreast
    folded = responses[:whole].reshape(-1, abreast * width)
    extremes = [folded.amax(0).view(-1, width), folded.amin(0).view(-1, width), responses[whole:]]
    return torch.cat(extremes).abs().amax(0)


def _scale(peak: Tensor) -> Tensor:
    if not peak.isfinite().all():
        raise UserError("The responses overflow float32: use data.normalize=standard.")
    return (torch.frexp(peak).exponent - _PEAK_BITS).clamp(min=-126).float().exp2()
