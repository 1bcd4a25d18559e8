"""GSAN's attention, extended to graphs of any kind."""

from typing import cast

import torch
from torch import Tensor, nn

from wavescale.models.attention import ScatteringAttention
from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, GsanPlusConfig, has_wide_features
from wavescale.models.dense import Dropout, HiddenLayer, dropout
from wavescale.models.residual import ResidualConvolution

_ROW_LENGTH = 32.0
"""Of a wide row, so that its entries are of order 1, as standardised columns are."""
_FIRST_WEIGHTS = 0.2
"""Of the head's usual initial weights: what few labels never correct should be small."""
_OWN_PRIOR = 3.0
"""With `focus=own`, attention starts at 95% on the node's own features."""
_DEVIATIONS = 8.0
"""Standardised values are clipped here: the walk piles mass onto hubs."""


class Standardise(nn.Module):
    """Centres and scales `[rows, channels, width]` by fixed statistics, whatever the batch."""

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
        standard = torch.addcmul(self.shift.to(x.dtype), x, self.gain.to(x.dtype))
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
            variance, mean = torch.var_mean(sample / _row_lengths(sample), dim=0, correction=0)
            self.gain.copy_(_ROW_LENGTH * (variance.sum(1, keepdim=True) + 1e-3).rsqrt())
            self.shift.copy_(-mean * self.gain)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift.to(x.dtype), x, (self.gain / _row_lengths(x)).to(x.dtype))


class Side(nn.Module):
    """A linear map of a standardised group of channels."""

    def __init__(self, channels: int, columns: int, width: int) -> None:
        super().__init__()
        self.standardise = Standardise(channels, columns, pooled=True)
        self.linear = nn.Linear(channels * columns, width, bias=False)

    def forward(self, group: Tensor) -> Tensor:
        return self.linear(self.standardise(group).flatten(1))


class GsanPlus(StoredModel):
    """`MLP(ReLU(attention(bank) + concatenation(bank) + linear(further channels) + b))`.

    The attention is GSAN's, with a learned prior for each channel, and may choose the node's own
    features. Narrow features are standardised column by column. Wide ones, such as bags of words,
    are scaled to rows of one length, and the logarithms of the lengths become further inputs.
    """

    def __init__(self, config: GsanPlusConfig, shape: DataShape) -> None:
        super().__init__()
        config = config.resolved(shape)
        bank, features = _focused_channels(config, shape), shape.widths["x"]
        self.inputs = [bank, *shape.extra]
        self.input_dropout = config.input_dropout or 0.0
        modulus = [channel.startswith("psi") for channel in bank[1:]]
        self.head = ScatteringAttention(
            features, config.heads, config.width or 0, modulus, True, channel_bias=True, relu=False
        )
        self.head.theta.data *= _FIRST_WEIGHTS
        if config.focus == "own" and self.head.prior is not None:
            self.head.prior.data[0] = _OWN_PRIOR

        width, wide = config.heads * (config.width or 0), has_wide_features(shape)
        self.normalise: Standardise | EqualRows = (
            EqualRows(len(bank), features, centred=config.focus == "all")
            if wide
            else Standardise(len(bank), features)
        )
        self.lengths = Side(len(bank), 1, width) if wide and config.focus == "all" else None
        self.concatenation = (
            nn.Linear(len(bank) * features, width, bias=False) if config.concatenate else None
        )
        self.sides = nn.ModuleList(Side(len(g), shape.widths[g[0]], width) for g in shape.extra)
        self.bias = nn.Parameter(torch.zeros(width))

        rate, widths = config.dropout or 0.0, [width, *[config.hidden or 0] * (config.layers or 0)]
        layers = (HiddenLayer(size, widths[-1], rate) for size in widths[:-1])
        self.hidden = nn.Sequential(nn.ReLU(), Dropout(rate), *layers)
        self.output = ResidualConvolution(widths[-1], shape.outputs)

    @property
    def attended(self) -> list[str]:
        return self.inputs[0]

    def calibrate(self, *groups: Tensor) -> None:
        self.normalise.calibrate(groups[0])
        for side, group in self._side_inputs(groups):
            side.standardise.calibrate(group)

    def embed(self, *groups: Tensor) -> Tensor:
        bank = self.normalise(groups[0])
        if self.training and self.input_dropout:
            bank *= dropout(torch.ones_like(bank[:, :1]), self.input_dropout, True)
        total = self.head(bank)
        total = total + self.bias.to(total.dtype)
        if self.concatenation:
            total = total + self.concatenation(bank.flatten(1))
        for side, group in self._side_inputs(groups):
            total = total + side(group)
        return self.hidden(total)

    def attention(self, *groups: Tensor) -> Tensor:
        return self.head.weights(self.head.project(self.normalise(groups[0])))

    def _side_inputs(self, groups: tuple[Tensor, ...]) -> list[tuple[Side, Tensor]]:
        pairs = list(zip(cast(list[Side], self.sides), groups[1:], strict=True))
        return [*pairs, (self.lengths, _row_lengths(groups[0]).log())] if self.lengths else pairs


def _focused_channels(config: GsanPlusConfig, shape: DataShape) -> list[str]:
    if config.focus == "own":
        return ["x", "psi0"]
    extra = {channel for group in shape.extra for channel in group}
    bank = [channel for channel in shape.widths if channel not in extra]
    return [name for name in bank if config.focus == "all" or not name.startswith("psi")]


def _row_lengths(bank: Tensor) -> Tensor:
    """`[rows, channels, 1]`, with a floor: a wavelet that vanishes stays small."""
    lengths = torch.linalg.vector_norm(bank, dim=2, keepdim=True).float()
    return lengths + 1e-3 * lengths.amax(1, keepdim=True) + 1e-20
