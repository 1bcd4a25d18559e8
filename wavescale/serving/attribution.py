"""Integrated gradients (Sundararajan et al., 2017) from an average node to a given one.

The line between them runs after the model's normalisation, whose steps and kinks a few gradients
would miss. The result is then put in stored units, at each column's typical scale.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from wavescale.models.base import StoredModel
from wavescale.models.committee import Committee
from wavescale.models.normalisation import EqualRows, row_lengths
from wavescale.models.objectives import Objective
from wavescale.serving.scoring import LoadedModel

STEPS = 24
_AVERAGED_NODES = 4096


class Term(NamedTuple):
    """One group of inputs, which moves the score by about the sum of `slope × deviation`."""

    channels: list[str]
    slope: np.ndarray
    """[nodes, channels, columns]."""
    deviation: np.ndarray
    """From the average node."""
    average: np.ndarray
    sizes: np.ndarray
    """[2, nodes, channels]: what the rows' lengths add, and their deviation."""


class Attribution(NamedTuple):
    baseline: np.ndarray
    score: np.ndarray
    """From the nodes' own channels, before their neighbours' predictions have a say."""
    terms: list[Term]
    average_x: np.ndarray
    deviation_x: np.ndarray
    """For a model that reads only filters of it."""


def explained_score(objective: Objective, scores: Tensor, outputs: Tensor) -> Tensor:
    """The log-odds of each row's class, or a regression's value."""
    own = scores.gather(1, outputs[:, None])[:, 0]
    if not objective.exclusive:
        return own
    return own - scores.scatter(1, outputs[:, None], -torch.inf).logsumexp(1)


class Attributor:
    def __init__(self, model: LoadedModel) -> None:
        self._model, nodes = model, model.graph.store.targets
        sample = model.stored(nodes := nodes[:: -(-len(nodes) // _AVERAGED_NODES)])
        self._average_x = model.graph.types[model.graph.target].x(nodes).mean(0)
        module = cast(StoredModel, model.module)
        self._committee = module if isinstance(module, Committee) else None
        members = self._committee.voters if self._committee else [module]
        self._shares = self._committee.shares if self._committee else [1.0]
        self._members = [_Member(each, self._read_by(each, sample)) for each in members]

    def _read_by(self, member: StoredModel, groups: Sequence[Tensor]) -> Sequence[Tensor]:
        return self._committee.read_by(member, groups) if self._committee else groups

    @torch.enable_grad()
    def __call__(self, groups: Sequence[Tensor], x: np.ndarray, outputs: Tensor) -> Attribution:
        """`outputs` has the class or target to explain for each row."""
        model, count = self._model, len(outputs)
        shares = torch.cat([(torch.arange(STEPS) + 0.5) / STEPS, torch.tensor([0.0, 1.0])])
        inputs = [self._read_by(each.module, groups) for each in self._members]
        ends = [
            each.module.normalised(*own) for each, own in zip(self._members, inputs, strict=True)
        ]
        lines = [
            [
                start.lerp(end, shares[:, None, None, None]).flatten(0, 1).requires_grad_()
                for start, end in zip(member.start, own, strict=True)
            ]
            for member, own in zip(self._members, ends, strict=True)
        ]
        parts = zip(self._members, self._shares, lines, strict=True)
        raw = torch.stack([share * member.scores(line) for member, share, line in parts]).sum(0)
        final = model.final(model.restore(raw))
        along = explained_score(model.trained.objective, final, outputs.repeat(len(shares)))
        along = along.view(-1, count)
        points = [each for line in lines for each in line]
        # The zero ties in a user's module that detaches its input.
        total = along[:STEPS].sum() + 0 * points[0].sum()
        gradients = torch.autograd.grad(total, points, materialize_grads=True)
        means = (each.unflatten(0, (-1, count)).sum(0) / STEPS for each in gradients)
        terms = [
            term
            for member, own, end in zip(self._members, inputs, ends, strict=True)
            for term in member.terms(own, end, [next(means) for _ in end])
        ]
        baseline, score = along[STEPS:].detach().numpy()
        average, first = np.broadcast_to(self._average_x, x.shape), terms[0]
        if "x" in first.channels:
            average = first.average[:, first.channels.index("x")]
        return Attribution(baseline, score, terms, average, x - average)


class _Member:
    def __init__(self, module: StoredModel, sample: Sequence[Tensor]) -> None:
        self.module, normalised = module, module.normalised(*sample)
        self.start = [each.mean(0, keepdim=True) for each in normalised]
        normalise = getattr(module, "normalise", None)
        self._equal = normalise if isinstance(normalise, EqualRows) else None
        self._direction = (sample[0] / row_lengths(sample[0])).mean(0)
        pairs = zip(sample, normalised, strict=False)
        gains = (after.std(0, correction=0) / raw.std(0, correction=0) for raw, after in pairs)
        self._gains = [torch.where(gain.isfinite() & (gain > 0), gain, 1) for gain in gains]

    def scores(self, normalised: Sequence[Tensor]) -> Tensor:
        scores = self.module.score(*normalised)
        return self.module.output.mix(scores, scores) if self.module.alpha else scores

    def terms(
        self, groups: Sequence[Tensor], ends: Sequence[Tensor], gradients: Sequence[Tensor]
    ) -> list[Term]:
        terms = []
        for at, (channels, values) in enumerate(zip(self.module.inputs, groups, strict=True)):
            sizes = torch.zeros(2, *values.shape[:2])
            if at == 0 and self._equal:
                lengths, stretch = row_lengths(values), self._equal.stretch
                average = lengths * self._direction
                slope = gradients[0] if stretch is None else gradients[0] @ stretch.T
                slope = slope * self._equal.factor(lengths)
                # A row of zeros differs from the average direction by no column in particular.
                moved = (gradients[0] * (ends[0] - self.start[0])).sum(2)
                sizes[0] = moved - (slope * (values - average)).sum(2)
                if len(ends) > len(groups):
                    sizes[1] = (ends[-1] - self.start[-1])[..., 0]
                    sizes[0] += gradients[-1][..., 0] * sizes[1]
            else:
                slope = gradients[at] * self._gains[at]
                average = values - (ends[at] - self.start[at]) / self._gains[at]
            arrays = (each.numpy() for each in (slope, values - average, average, sizes))
            terms.append(Term(channels, *arrays))
        return terms
