"""Learning from unlabelled nodes: a consistency loss, and labels from the model itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.datasets.source import Examples
from wavescale.models.objectives import Objective
from wavescale.store import Store


def unlabelled_pool(store: Store, train: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Up to `size` stored nodes outside the training set, ascending. No label is consulted."""
    count = store.num_nodes if store.complete else len(store.targets)
    random = np.random.default_rng(seed % 2**64)
    drawn = random.choice(count, min(size + len(train), count), replace=False)
    drawn = drawn if store.complete else store.targets[drawn]
    return np.sort(drawn[~np.isin(drawn, train)][:size])


def merged(*parts: Examples) -> Examples:
    """All of their rows, in the store's order."""
    nodes, values = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(nodes, kind="stable")
    return Examples(nodes[order], values[order].astype(parts[0].values.dtype, copy=False))


@dataclass(frozen=True)
class Consistency:
    """Two passes under dropout are drawn towards their sharpened mean, as in GRAND."""

    objective: Objective
    weight: float
    temperature: float
    ramp: float
    """Epochs over which the weight rises from zero: early predictions are not worth keeping."""

    def __call__(self, scores: Tensor, again: Callable[[], Tensor], epoch: Tensor) -> Tensor:
        # Each member of an ensemble counts as a pass too.
        both = torch.stack([scores, again()], dim=1).float()
        passes = self.objective.values(both.flatten(1, -2).transpose(0, 1))
        target = passes.detach().mean(0)
        if self.objective.classifies:
            target = self.objective.values(self.objective.scores(target) / self.temperature)
        distance = (passes - target).square().sum(-1).mean(0)
        return distance * (self.weight * (epoch / self.ramp).clamp(max=1))


def pseudo_labels(
    objective: Objective, scores: Iterable[tuple[np.ndarray, Tensor]], share: float
) -> Examples:
    """Label the most confident `share` of the nodes predicted in each class.

    A share of each class, unlike a threshold, does not let the easy classes crowd out the rest.
    """
    nodes, guesses, margins = [], [], []
    for part, logits in scores:
        nodes.append(part)
        if objective.exclusive:
            margin, guess = logits.log_softmax(1).max(1, keepdim=True)
        else:
            margin, guess = logits.abs(), (logits > 0).long()
        guesses.append(guess)
        margins.append(margin)
    guess, margin = torch.cat(guesses), torch.cat(margins)
    chosen = torch.stack(
        [_most_confident(*c, share) for c in zip(guess.T, margin.T, strict=True)], 1
    )
    values = guess[:, 0] if objective.exclusive else torch.where(chosen, guess, torch.nan)
    rows = chosen.any(1).numpy()
    return Examples(np.concatenate(nodes)[rows], values.numpy()[rows])


def _most_confident(guess: Tensor, margin: Tensor, share: float) -> Tensor:
    order = margin.argsort(descending=True, stable=True)
    order = order[guess[order].argsort(stable=True)]
    counts = guess.bincount()
    rank = order.argsort() - F.pad(counts.cumsum(0), (1, 0))[guess]
    return rank < share * counts[guess]
