"""Rounding to float16 on the CPU, three times as quickly as torch does."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from wavescale.common.threads import task_count, thread_map

_FOLD = 64
"""Rows that the loops take side by side, so that narrow blocks fill the vectors too."""


def column_peaks(values: Tensor) -> Tensor:
    """Each column's largest magnitude."""
    parts, width = _parts(values), values.shape[1]
    peaks = np.zeros((len(parts), _FOLD * width), np.int32)
    pairs = zip(parts, peaks, strict=True)
    thread_map(lambda pair: _peaks(pair[0].view(np.int32), pair[1]), pairs, torch.get_num_threads())
    return torch.from_numpy(peaks.reshape(-1, width).max(0).view(np.float32))


def multiply(values: Tensor, factors: Tensor, out: Tensor) -> Tensor:
    """`torch.mul` by a factor for each column, into float16."""
    tiled = np.tile(factors.numpy(), _FOLD)
    pairs = zip(_parts(values), _parts(out.view(torch.int16)), strict=True)
    thread_map(lambda pair: _round(pair[0], tiled, pair[1]), pairs, torch.get_num_threads())
    return out


def _parts(matrix: Tensor) -> list[np.ndarray]:
    count = task_count(matrix.numel(), torch.get_num_threads())
    return [part.ravel() for part in np.array_split(matrix.contiguous().numpy(), count)]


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
