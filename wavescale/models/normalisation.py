"""Normalising `[rows, channels, width]` inputs by statistics that are fixed before training."""

import torch
from torch import Tensor, nn

from wavescale.models.fusion import is_traced

_ROW_LENGTH, _STRETCHED_LENGTH = 2.8, 4.0
"""Of a wide row. Its entries are small beside standardised ones, which are few and say more."""
_WHITENING = 0.75
"""The power of its deviation by which a column is divided before it is stretched."""
_MEASURED_ROWS = 256
_SEARCHED_BY_KERNEL = 1 << 18
"""Fewer values at a time mean a job too small to earn back Numba's import."""
_SHORTEST = 1e-20
_DEVIATIONS = 8.0
"""Standardised values are clipped here: the walk piles mass onto hubs."""
_KNOTS = 128
"""A power of two."""


class Standardise(nn.Module):
    """Centres and scales each column of each channel."""

    gain: Tensor
    shift: Tensor

    def __init__(
        self, channels: int, width: int, pooled: bool = False, clipped: bool = True
    ) -> None:
        """`pooled` moves each column's variance halfway to its channel's typical one."""
        super().__init__()
        self.pooled, self.clipped = pooled, clipped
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
        return standard.clamp_(-_DEVIATIONS, _DEVIATIONS) if self.clipped else standard


class EqualRows(nn.Module):
    """Scales each row of each channel to one length, and takes away the channel's mean row."""

    gain: Tensor
    shift: Tensor
    stretch: Tensor | None

    def __init__(self, channels: int, width: int, stretched: bool = False) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(channels, 1))
        self.register_buffer("shift", torch.zeros(channels, width))
        self.register_buffer("stretch", torch.eye(width) if stretched else None)

    def calibrate(self, sample: Tensor) -> None:
        variance, mean = torch.var_mean(sample / row_lengths(sample), dim=0, correction=0)
        self.gain.copy_(_ROW_LENGTH * (variance.sum(1, keepdim=True) + 1e-3).rsqrt())
        self.shift.copy_(-mean * self.gain)

    def fit_stretch(self, sample: Tensor, smoothed: int) -> None:
        """Stretch each direction by how much of it survives in the channel `smoothed`.

        Few labels cannot tell which directions matter. Those that neighbours share mostly do.
        """
        assert self.stretch is not None
        rows = self._centred(sample).cpu()
        whiten = (rows[:, 0].square().mean(0) + 1e-5).pow(-_WHITENING / 2)
        smooth = rows[:, smoothed] * whiten
        variances, axes = torch.linalg.eigh(smooth.T @ smooth / len(smooth))
        stretch = whiten[:, None] * axes * (variances.clamp(min=0) + 1e-9).sqrt()
        some = rows[:: -(-len(rows) // _MEASURED_ROWS)] @ stretch
        lengths = some.square().sum(2).mean(0).sqrt()[:, None]
        factor = torch.where(lengths > 0, _STRETCHED_LENGTH / lengths, 1).to(self.gain.device)
        self.stretch.copy_(stretch)
        self.gain.mul_(factor)
        self.shift.mul_(factor)

    def forward(self, x: Tensor) -> Tensor:
        if self.stretch is None:
            return self._centred(x)
        with torch.autocast(x.device.type, enabled=False):
            return self._centred(x) @ self.stretch

    def _centred(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.factor(row_lengths(x)))

    def factor(self, lengths: Tensor) -> Tensor:
        # A node without features stays 0. Dividing it by the floor would overflow its gradient.
        return self.gain / torch.where(lengths > _SHORTEST, lengths, torch.inf)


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
    if is_traced() or not values.is_cpu or values.numel() < _SEARCHED_BY_KERNEL:
        return torch.searchsorted(knots, values)
    from wavescale.models.kernels.cpu_search import bisect

    return torch.from_numpy(bisect(knots.numpy(), values.detach().numpy()))


def row_lengths(bank: Tensor) -> Tensor:
    """`[rows, channels, 1]`, with a floor: a wavelet that vanishes stays small."""
    lengths = torch.linalg.vector_norm(bank, dim=2, keepdim=True).float()
    return lengths + 1e-3 * lengths.amax(1, keepdim=True) + _SHORTEST
