"""GSAN's attention, extended to graphs of any kind."""

from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from wavescale.filters.config import ChannelKind
from wavescale.models.attention import ScatteringAttention
from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, GsanPlusConfig
from wavescale.models.config.gsan_plus import ResolvedGsanPlus
from wavescale.models.dense import Dropout, HiddenLayer, dropout
from wavescale.models.ensemble import MemberLayer, SubspaceLinear, member_scores
from wavescale.models.normalisation import EqualRows, Ranks, Standardise, row_lengths
from wavescale.models.residual import ResidualConvolution

_FIRST_WEIGHTS = 0.2
"""Of the head's usual initial weights: what few labels never correct should be small."""
_OWN_PRIOR = 3.0
"""With `focus=own`, attention starts at 95% on the node's own features."""


class Side(nn.Module):
    """A linear map of a normalised group of channels."""

    def __init__(self, channels: int, columns: int, config: ResolvedGsanPlus) -> None:
        super().__init__()
        self.standardise: Standardise | Ranks = (
            Ranks(channels, columns) if config.ranks else Standardise(channels, columns, True)
        )
        self.linear = _input_layer(channels * columns, config)

    def forward(self, group: Tensor) -> Tensor:
        return self.linear(self.standardise(group).flatten(1))


class GsanPlus(StoredModel):
    """`MLP(ReLU(attention(bank) + concatenation(bank) + linear(further channels) + b))`.

    The attention is GSAN's, with a learned prior for each channel, and may choose the node's own
    features. Narrow features are standardised column by column. Wide ones, such as bags of words,
    are scaled to rows of one length, and the logarithms of the lengths become further inputs.

    In an ensemble each head has dense layers of its own. The output is then the mean of the heads'
    scores, but in training mode `[rows, heads, outputs]`, so that each has its own loss.
    """

    normalises = True

    def __init__(self, config: GsanPlusConfig, shape: DataShape) -> None:
        super().__init__()
        config = config.resolved(shape)
        bank, features = _focused_channels(config, shape), shape.widths["x"]
        self.inputs = [bank, *shape.extra]
        self.input_dropout = config.input_dropout
        self.attended, self.attended_kinds = bank, [shape.kinds[channel] for channel in bank]
        modulus = [kind == ChannelKind.BAND_PASS for kind in self.attended_kinds[1:]]
        heads = config.heads
        self.members = heads if config.ensemble else 1
        self.head = ScatteringAttention(
            features, heads, config.width, modulus, True, channel_bias=True, relu=False
        )
        self.head.theta.data *= _FIRST_WEIGHTS
        if config.focus == "own" and self.head.prior is not None:
            self.head.prior.data[0] = _OWN_PRIOR

        width, wide = heads * config.width, shape.has_wide_features
        self.normalise: Standardise | EqualRows | Ranks = (
            EqualRows(len(bank), features, centred=config.focus in ("all", "none"))
            if wide
            else (Ranks if config.ranks else Standardise)(len(bank), features)
        )
        self.lengths = Side(len(bank), 1, config) if wide and config.focus == "all" else None
        self.concatenation = (
            _input_layer(len(bank) * features, config) if config.concatenate else None
        )
        self.sides = nn.ModuleList(Side(len(g), shape.widths[g[0]], config) for g in shape.extra)
        self.bias = nn.Parameter(torch.zeros(width))

        rate = config.dropout
        widths = [width // self.members, *[config.hidden] * config.layers]
        layer = partial(MemberLayer, members=heads) if self.members > 1 else HiddenLayer
        layers = (layer(size, widths[-1], rate) for size in widths[:-1])
        self.hidden = nn.Sequential(nn.ReLU(), Dropout(rate), *layers)
        self.output = ResidualConvolution(self.members * widths[-1], shape.outputs)

    def calibrate(self, *groups: Tensor) -> None:
        self.normalise.calibrate(groups[0])
        for side, group in self._side_inputs(groups):
            side.standardise.calibrate(group)

    def forward(self, *groups: Tensor) -> Tensor:
        if self.members == 1:
            return super().forward(*groups)
        scores = member_scores(self.embed(*groups), self.output, self.members)
        return scores if self.training else scores.mean(1)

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
        return [*pairs, (self.lengths, row_lengths(groups[0]).log())] if self.lengths else pairs


def _focused_channels(config: GsanPlusConfig, shape: DataShape) -> list[str]:
    wavelets = [name for name, kind in shape.kinds.items() if kind == ChannelKind.BAND_PASS]
    if config.focus == "none":
        return ["x"]
    if config.focus == "own":
        return ["x", wavelets[0]]
    return [name for name in shape.kinds if config.focus == "all" or name not in wavelets]


def _input_layer(inputs: int, config: ResolvedGsanPlus) -> nn.Linear:
    heads, width, share = config.heads, config.width, config.subspace
    if share < 1:
        return SubspaceLinear(inputs, heads * width, heads, share)
    return nn.Linear(inputs, heads * width, bias=False)
