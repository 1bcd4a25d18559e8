"""Normalising `[rows, channels, width]` inputs by statistics that are fixed before training."""

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from wavescale.models.fusion import is_traced

_ROW_LENGTH = 32.0
"""Of a wide row, so that its entries are of order 1, as standardised columns are."""
_SHORTEST = 1e-20
_DEVIATIONS = 8.0
"""Standardised values are clipped here: the walk piles mass onto hubs."""
_KNOTS = 128
"""A power of two."""


class Standardise(nn.Module):
    """Centres and scales each column of each channel."""

    gain: Tensor
    shift: Tensor

    def __init__(self, channels: int, width: int, pooled: bool = False) -> None:
        """`pooled` moves each column's variance halfway to its channel's typical one."""
        super().__init__()
        self.pooled = pooled
        self.register_buffer("gain", torch.ones(channels, width))
        self.register_buffer("shift", torch.zeros(channels, width))

    def calibrate(self, sample: Tensor) -> None:
        variance, mean = torch.var_mean(sample.double(), dim=0, correction=0)
        if self.pooled:
            variance = (variance + variance.median(dim=1, keepdim=True).values) / 2
        # A constant column must not have its rounding errors blown up.
        variance += 1e-4 * mean.square()
        self.gain.copy_(torch.where(variance > 0, variance.rsqrt(), 1))
        self.shift.copy_(-mean * self.gain)

    def forward(self, x: Tensor) -> Tensor:
        standard = torch.addcmul(self.shift, x, self.gain)
        return standard.clamp_(-_DEVIATIONS, _DEVIATIONS)


class EqualRows(nn.Module):
    """Scales each row of each channel to one length."""

    gain: Tensor
    shift: Tensor

    def __init__(self, channels: int, width: int, centred: bool) -> None:
        """`centred` then takes away the channel's mean row, which dominates smoothed channels."""
        super().__init__()
        self.centred = centred
        self.register_buffer("gain", torch.full((channels, 1), _ROW_LENGTH))
        self.register_buffer("shift", torch.zeros(channels, width))

    def calibrate(self, sample: Tensor) -> None:
        if self.centred:
            variance, mean = torch.var_mean(sample / row_lengths(sample), dim=0, correction=0)
            self.gain.copy_(_ROW_LENGTH * (variance.sum(1, keepdim=True) + 1e-3).rsqrt())
            self.shift.copy_(-mean * self.gain)

    def forward(self, x: Tensor) -> Tensor:
        lengths = row_lengths(x)
        # A node without features stays 0. Dividing it by the floor would overflow its gradient.
        scaled = x * (self.gain / torch.where(lengths > _SHORTEST, lengths, torch.inf))
        return scaled.add_(self.shift) if self.centred else scaled


class Ranks(nn.Module):
    """Replaces each value by the normal score of its rank in its column, linear between knots.

    Filters pile many nodes up near a few values, and this spreads them out.
    """

    knots: Tensor
    scores: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.zeros(channels * width, _KNOTS))
        self.register_buffer("scores", torch.zeros(channels * width, _KNOTS))

    def calibrate(self, sample: Tensor) -> None:
        ordered = sample.flatten(1).T.sort().values.contiguous()
        self.knots.copy_(ordered[:, torch.linspace(0, len(sample) - 1, _KNOTS).round().long()])
        # Equal values share the middle of their ranks.
        below, upto = (
            torch.searchsorted(ordered, self.knots, right=side) for side in (False, True)
        )
        self.scores.copy_(torch.special.ndtri((below + upto) / (2 * len(sample))))

    def forward(self, x: Tensor) -> Tensor:
        columns = x.flatten(1).T.float().contiguous()
        above = _search(self.knots, columns).clamp_(1, _KNOTS - 1)
        low, high = (self.knots.gather(1, knot) for knot in (above - 1, above))
        # Tied knots have one score, so any share will do; 0 / 0 would make the gradient NaN.
        gap = torch.where(high > low, high - low, 1)
        share = ((columns - low) / gap).nan_to_num_().clamp_(0, 1)
        scores = self.scores.gather(1, above - 1).lerp_(self.scores.gather(1, above), share)
        return scores.T.reshape(x.shape).to(x.dtype).contiguous()


def _search(knots: Tensor, values: Tensor) -> Tensor:
    """`searchsorted`, short of the last knot. On a CPU torch's own loses its time to branches."""
    if not values.is_cpu or is_traced():
        return torch.searchsorted(knots, values)
    return torch.from_numpy(_bisect(knots.numpy(), values.detach().numpy()))


@njit(nogil=True, cache=True)
def _bisect(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    found = np.zeros(values.shape, np.int64)
    for column in range(len(values)):
        step = _KNOTS // 2
        while step:
            for row in range(values.shape[1]):
                probe = np.uint64(found[column, row] + step - 1)
                found[column, row] += step * (knots[column, probe] < values[column, row])
            step //= 2
    return found


def row_lengths(bank: Tensor) -> Tensor:
    """`[rows, channels, 1]`, with a floor: a wavelet that vanishes stays small."""
    lengths = torch.linalg.vector_norm(bank, dim=2, keepdim=True).float()
    return lengths + 1e-3 * lengths.amax(1, keepdim=True) + _SHORTEST
