"""Responses in float16, with a scale for each column."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.threads import task_count, thread_map
from wavescale.filters.operators import allocate

_PEAK_BITS = 15
"""A column's peak lands in [2¹⁴, 2¹⁵): under float16's 65,504, and far above its subnormals."""
_FOLD = 64
"""Rows that the CPU's loops take side by side, so that narrow blocks fill its vectors too."""


def to_half(responses: Tensor) -> tuple[Tensor, Tensor]:
    """float16 values and a float32 power of two for each column, whose product is `responses`."""
    half, width = allocate(responses.shape, responses.device, torch.float16), responses.shape[1]
    if not responses.numel():
        return half, responses.new_ones(width)
    if responses.is_cuda:
        scale = _scale(responses.amax(0).maximum(-responses.amin(0)))
        return torch.mul(responses, 1 / scale, out=half), scale
    threads = torch.get_num_threads()
    count = task_count(responses.numel(), threads)
    parts, targets = (
        [part.ravel() for part in np.array_split(matrix.contiguous().numpy(), count)]
        for matrix in (responses, half.view(torch.int16))
    )
    peaks = np.zeros((count, _FOLD * width), np.int32)
    thread_map(lambda i: _peaks(parts[i].view(np.int32), peaks[i]), range(count), threads)
    scale = _scale(torch.from_numpy(peaks.reshape(-1, width).max(0).view(np.float32)))
    inverse = np.tile(1 / scale.numpy(), _FOLD)
    thread_map(lambda i: _round(parts[i], inverse, targets[i]), range(count), threads)
    return half, scale


def _scale(peak: Tensor) -> Tensor:
    if not peak.isfinite().all():
        raise UserError("The responses overflow float32: use data.normalize=standard.")
    return (torch.frexp(peak).exponent - _PEAK_BITS).clamp(min=-126).float().exp2()


@njit(nogil=True, cache=True)
def _peaks(bits: np.ndarray, peaks: np.ndarray) -> None:
    """Without their signs, floats are ordered as their bits are."""
    for first in range(0, len(bits), len(peaks)):
        run = bits[first : first + len(peaks)]
        for i in range(len(run)):
            peaks[i] = max(peaks[i], np.int32(run[i] & 0x7FFFFFFF))


@njit(nogil=True, cache=True)
def _round(values: np.ndarray, inverse: np.ndarray, half: np.ndarray) -> None:
    """Scale and round to the nearest even float16, on the bits: Numba has no such type."""
    for first in range(0, len(values), len(inverse)):
        run, target = values[first : first + len(inverse)], half[first : first + len(inverse)]
        for i in range(len(run)):
            value = np.float32(run[i] * inverse[i])
            bits = np.float32(abs(value)).view(np.uint32)
            normal = np.uint32(bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
            # Adding a half leaves the mantissa counting in float16's smallest steps.
            subnormal = np.float32(abs(value) + np.float32(0.5)).view(np.uint32)
            sign = (value.view(np.uint32) >> 16) & 0x8000
            target[i] = np.uint16(sign) | np.uint16(normal if bits >= 113 << 23 else subnormal)
