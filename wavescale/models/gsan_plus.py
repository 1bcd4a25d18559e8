"""GSAN's attention, extended to graphs of any kind."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wavescale.filters.config import ChannelKind
from wavescale.models.attention import ScatteringAttention
from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, GsanPlusConfig
from wavescale.models.config.gsan_plus import ResolvedGsanPlus
from wavescale.models.dense import Dropout, HiddenLayer, dropout
from wavescale.models.ensemble import MemberLayer, SubspaceLinear, member_scores
from wavescale.models.fusion import compute_dtype
from wavescale.models.normalisation import EqualRows, Ranks, Standardise, row_lengths
from wavescale.models.residual import ResidualConvolution

_FIRST_WEIGHTS = 0.2
"""Of the head's usual initial weights: what few labels never correct should be small."""
_FIRST_VOTES = 0.1
_MASKS = 64
"""A batch's rows share this many masks of input dropout: drawing one each takes too long."""
_OWN_PRIOR = 3.0
"""With `focus=own`, attention starts at 95% on the node's own features."""


class Side(nn.Module):
    """How a further group of channels is normalised, and its linear map."""

    def __init__(
        self, channels: int, columns: int, config: ResolvedGsanPlus, votes: bool = False
    ) -> None:
        """With `votes`, the channels have a column for each class, and then their mass."""
        super().__init__()
        self.votes = (
            nn.Parameter(torch.full((channels, columns - 1), _FIRST_VOTES)) if votes else None
        )
        self.standardise: Standardise | Ranks = (
            Ranks(channels, columns)
            if config.ranks and not votes
            else Standardise(channels, columns, True, clipped=not votes)
        )
        self.linear = _input_layer(channels * columns, config)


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
            features,
            heads,
            config.width,
            modulus,
            True,
            channel_bias=True,
            relu=False,
            maps=shape.maps(bank),
        )
        self.head.theta.data *= _FIRST_WEIGHTS
        if config.focus == "own" and self.head.prior is not None:
            self.head.prior.data[0] = _OWN_PRIOR

        width, wide = _units(config), shape.has_wide_features
        self.normalise: Standardise | EqualRows | Ranks = (
            EqualRows(len(bank), features, config.stretch)
            if wide
            else (Ranks if config.ranks else Standardise)(len(bank), features)
        )
        measures = config.focus == "all" or (shape.compressed and not config.stretch)
        self.lengths = Side(len(bank), 1, config) if wide and measures else None
        self.concatenation = (
            _input_layer(len(bank) * features, config) if config.concatenate else None
        )
        if self.concatenation and config.stretch:
            self.concatenation.weight.data *= _FIRST_WEIGHTS
        by_class = shape.outputs + 1
        self.sides = nn.ModuleList(
            Side(
                len(g), shape.widths[g[0]], config, config.votes and shape.widths[g[0]] == by_class
            )
            for g in shape.extra
        )
        self.unattended = width - heads * config.width
        self.bias = nn.Parameter(torch.zeros(width))

        rate = config.dropout
        widths = [width // self.members, *[config.hidden] * config.layers]
        layer = partial(MemberLayer, members=heads) if self.members > 1 else HiddenLayer
        layers = (layer(size, widths[-1], rate) for size in widths[:-1])
        self.hidden = nn.Sequential(nn.ReLU(), Dropout(rate), *layers)
        self.output = ResidualConvolution(self.members * widths[-1], shape.outputs)

    def calibrate(self, *groups: Tensor) -> None:
        self.normalise.calibrate(groups[0])
        for side, group in zip(self._sides, self._side_inputs(groups), strict=True):
            side.standardise.calibrate(group)

    def survey(self, sample: Callable[[], list[Tensor]]) -> None:
        if isinstance(self.normalise, EqualRows) and self.normalise.stretch is not None:
            # The highest power of GCN's operator, which no choice of walk affects.
            powers = [at for at, name in enumerate(self.attended) if name == f"low{at}"]
            self.normalise.fit_stretch(sample()[0], max(powers, default=-1))

    def normalised(self, *groups: Tensor) -> list[Tensor]:
        pairs = zip(self._sides, self._side_inputs(groups), strict=True)
        return [self.normalise(groups[0]), *(side.standardise(group) for side, group in pairs)]

    def score(self, *normalised: Tensor) -> Tensor:
        hidden = self._hidden(*normalised)
        if self.members == 1:
            scores = self.output.project(hidden)
        else:
            scores = member_scores(hidden, self.output, self.members)
            scores = scores if self.training else scores.mean(1)
        for side, group in zip(self._sides, normalised[1:], strict=True):
            if side.votes is not None:
                votes = (group[:, :, :-1] * side.votes).sum(1)
                scores = scores + (votes[:, None] if scores.ndim == 3 else votes)
        return scores

    def forward(self, *groups: Tensor) -> Tensor:
        return self.score(*self.normalised(*groups))

    def embed(self, *groups: Tensor) -> Tensor:
        return self._hidden(*self.normalised(*groups))

    def attention(self, *groups: Tensor) -> Tensor:
        return self.head.weights(self.head.project(self.normalise(groups[0])))

    def _hidden(self, bank: Tensor, *further: Tensor) -> Tensor:
        bank = bank.to(compute_dtype(bank))
        if self.training and self.input_dropout:
            masks = dropout(torch.ones_like(bank[:_MASKS]), self.input_dropout, True)
            bank = masks[torch.arange(len(bank), device=bank.device) % len(masks)].mul_(bank)
        total = self.head(bank)
        total = F.pad(total, (0, self.unattended)) + self.bias.to(total.dtype)
        if self.concatenation:
            total = total + self.concatenation(bank.flatten(1))
        for side, group in zip(self._sides, further, strict=True):
            total = total + side.linear(group.flatten(1))
        return self.hidden(total)

    @property
    def _sides(self) -> list[Side]:
        return [*cast(list[Side], self.sides), *([self.lengths] if self.lengths else [])]

    def _side_inputs(self, groups: tuple[Tensor, ...]) -> list[Tensor]:
        return [*groups[1:], *([row_lengths(groups[0]).log()] if self.lengths else [])]


def _focused_channels(config: GsanPlusConfig, shape: DataShape) -> list[str]:
    wavelets = [name for name, kind in shape.kinds.items() if kind == ChannelKind.BAND_PASS]
    if config.focus == "none":
        return ["x"]
    if config.focus == "own":
        return ["x", *wavelets[:1]]
    return [name for name in shape.kinds if config.focus == "all" or name not in wavelets]


def _units(config: ResolvedGsanPlus) -> int:
    """Where each head has its own inputs or layers, no unit is without one."""
    attending = config.heads * config.width
    return attending if config.ensemble or config.subspace < 1 else max(config.units, attending)


def _input_layer(inputs: int, config: ResolvedGsanPlus) -> nn.Linear:
    if config.subspace < 1:
        return SubspaceLinear(inputs, _units(config), config.heads, config.subspace)
    return nn.Linear(inputs, _units(config), bias=False)
