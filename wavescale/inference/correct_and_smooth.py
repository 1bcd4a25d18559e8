"""Correct and Smooth (Huang et al., 2021), a block of classes at a time.

The model's outputs `Z` are corrected by their spread training errors, the training rows are set
to their labels, and the result is spread again. Spreading is `H ← α S H + (1 − α) H₀` with
`S = D^-½ W D^-½`. Classes do not interact, so each block of them is a task of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescale.filters.graph import Graph
from wavescale.filters.hops import hop
from wavescale.filters.operators import Operator

HOPS = 10
CORRECTION_ALPHA = 0.8
ALPHAS = (0.3, 0.5, 0.8)
_UNINFORMED_VOTE = 0.1
"""What every class gets in any case, so that a lone neighbour has no veto."""
_RAREST = 1e-4
BYTES_PER_VALUE = 48
"""Working memory of a task, for each node and column."""


class Smoothing(NamedTuple):
    """One setting of the method."""

    correct: bool
    alpha: float
    vote: bool = False
    """Let the unlabelled neighbours vote instead, with `alpha` as their exponent."""
    balance: float = 0.0
    """A vote counts a class's frequency again. This is the power of it that is divided out."""

    @property
    def name(self) -> str:
        kind = "voted" if self.vote else "corrected" if self.correct else "smoothed"
        return f"{kind}-{self.alpha}"


SMOOTHINGS = [Smoothing(correct, alpha) for correct in (False, True) for alpha in ALPHAS]
VOTES = [Smoothing(False, 0.5, vote=True), Smoothing(False, 1.2, vote=True, balance=0.15)]
"""Further settings, for classes that exclude each other."""


def smooth(
    graph: Graph, outputs: Tensor, train: Tensor, labels: Tensor, smoothings: Sequence[Smoothing]
) -> Iterator[tuple[Smoothing, Tensor]]:
    """The result of each of `smoothings`. Training nodes keep the model's own outputs.

    The last column of `outputs` is 1 at the nodes that have any; `labels` are NaN where missing.
    """
    for correct in {way.correct for way in smoothings if not way.vote}:
        alphas = [way.alpha for way in smoothings if way.correct == correct and not way.vote]
        yield from correct_and_smooth(graph, outputs, train, labels, correct, alphas)
    if votes := [way for way in smoothings if way.vote]:
        yield from vote(graph, outputs, train, votes)


def correct_and_smooth(
    graph: Graph, outputs: Tensor, train: Tensor, labels: Tensor, correct: bool, alphas: list[float]
) -> Iterator[tuple[Smoothing, Tensor]]:
    own, start = outputs[train, :-1], outputs.clone()
    set_start(start, train, labels, partial(spread_errors, graph) if correct else None)
    for alpha, total in zip(alphas, spread(graph, start, alphas), strict=True):
        result = total[:, :-1] / total[:, -1:]
        result[train] = own
        yield Smoothing(correct, alpha), result


def set_start(
    outputs: Tensor, train: Tensor, labels: Tensor, correction: Callable[[Tensor], Tensor] | None
) -> None:
    """Make `outputs` into `H₀`, in place. A `correction` spreads the training errors."""
    own = outputs[train, :-1]
    labels = torch.where(labels.isnan(), own, labels)
    if correction:
        errors = torch.zeros_like(outputs)
        errors[train, :-1] = labels - own
        outputs += correction(errors) * outputs[:, -1:]
    outputs[train, :-1] = labels


def spread_errors(graph: Graph, errors: Tensor, known: Sequence[Tensor] = ()) -> Tensor:
    return spread(graph, errors, [CORRECTION_ALPHA], known)[0]


def vote(
    graph: Graph, outputs: Tensor, train: Tensor, smoothings: Sequence[Smoothing]
) -> Iterator[tuple[Smoothing, Tensor]]:
    """`Z ⊙ (S Z + ε)^α`, where only nodes outside the training set give or receive a vote.

    A model with label channels has heard the training labels already; smoothing counts them twice.
    """
    votes = hop(graph, outputs.index_fill(0, train, 0), Operator.walk("symmetric"))
    frequency = class_frequency(outputs, train)
    for smoothing in smoothings:
        yield smoothing, outputs * vote_factor(votes, frequency, smoothing).index_fill_(0, train, 1)


def class_frequency(outputs: Tensor, train: Tensor) -> Tensor:
    return outputs[train].double().mean(0).float().clamp(min=_RAREST)


def vote_factor(votes: Tensor, frequency: Tensor, smoothing: Smoothing) -> Tensor:
    return (votes + _UNINFORMED_VOTE).pow_(smoothing.alpha).div_(frequency.pow(smoothing.balance))


def spread(
    graph: Graph, start: Tensor, alphas: Sequence[float], known: Sequence[Tensor] = ()
) -> list[Tensor]:
    """`HOPS` rounds of `H ← α S H + (1 − α) H₀` for each α, from one sequence of powers of S.

    `known` has the first of those, from `start` itself on, if the caller holds them.
    """
    series, walk = [*map(spread_series, alphas)], Operator.walk("symmetric")
    power, totals = start, [start * (1 - alpha) for alpha in alphas]
    for taken in range(1, HOPS + 1):
        power = known[taken] if taken < len(known) else hop(graph, power, walk)
        for weights, total in zip(series, totals, strict=True):
            total.add_(power, alpha=weights[taken])
    return totals


def spread_series(alpha: float) -> np.ndarray:
    """The weight of each power of S in `spread`."""
    return np.array([alpha**k * (1 - alpha if k < HOPS else 1) for k in range(HOPS + 1)])


def label_values(labels: np.ndarray, columns: range) -> Tensor:
    """Those columns of the outputs that `labels` stand for, NaN where they are missing."""
    values = torch.tensor(labels)
    if values.ndim == 2:
        return values[:, columns.start : columns.stop]
    one_hot = (values.unsqueeze(1) == torch.arange(columns.start, columns.stop)).float()
    return one_hot.masked_fill(values.unsqueeze(1) < 0, torch.nan)
