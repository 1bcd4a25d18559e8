"""Learning from unlabelled nodes: a consistency loss, and labels from the model itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.store import Store
from wavescale.store.examples import Examples


def unlabelled_pool(store: Store, train: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Up to `size` stored nodes outside the training set, ascending. No label is consulted."""
    count = store.num_nodes if store.complete else len(store.targets)
    random = np.random.default_rng(seed % 2**64)
    drawn = random.choice(count, min(size + len(train), count), replace=False)
    drawn = drawn if store.complete else store.targets[drawn]
    return np.sort(drawn[~np.isin(drawn, train)][:size])


@dataclass(frozen=True)
class Consistency:
    """Two passes under dropout are drawn towards their sharpened mean, as in GRAND."""

    kind: str
    weight: float
    temperature: float
    ramp: float
    """Epochs over which the weight rises from zero: early predictions are not worth keeping."""

    def __call__(self, scores: Tensor, again: Callable[[], Tensor], epoch: Tensor) -> Tensor:
        # Each member of an ensemble is a view too.
        both = torch.stack([scores, again()], dim=1).float()
        views = both.flatten(1, -2).transpose(0, 1)
        if self.kind == "multiclass":
            views = views.softmax(-1)
            target = (views.detach().mean(0).log() / self.temperature).softmax(-1)
        elif self.kind == "multilabel":
            views = views.sigmoid()
            target = (views.detach().mean(0).logit() / self.temperature).sigmoid()
        else:
            target = views.detach().mean(0)
        distance = (views - target).square().sum(-1).mean(0)
        return distance * (self.weight * (epoch / self.ramp).clamp(max=1))


def pseudo_labels(kind: str, scores: Iterable[tuple[np.ndarray, Tensor]], share: float) -> Examples:
    """Label the most confident `share` of the nodes predicted in each class.

    A share of each class, unlike a threshold, does not let the easy classes crowd out the rest.
    """
    nodes, guesses, margins = [], [], []
    for part, logits in scores:
        nodes.append(part)
        if kind == "multiclass":
            margin, guess = logits.log_softmax(1).max(1, keepdim=True)
        else:
            margin, guess = logits.abs(), (logits > 0).long()
        guesses.append(guess)
        margins.append(margin)
    guess, margin = torch.cat(guesses), torch.cat(margins)
    chosen = torch.stack(
        [_most_confident(*c, share) for c in zip(guess.T, margin.T, strict=True)], 1
    )
    values = guess[:, 0] if kind == "multiclass" else torch.where(chosen, guess, torch.nan)
    rows = chosen.any(1).numpy()
    return Examples(np.concatenate(nodes)[rows], values.numpy()[rows])


def _most_confident(guess: Tensor, margin: Tensor, share: float) -> Tensor:
    order = margin.argsort(descending=True, stable=True)
    order = order[guess[order].argsort(stable=True)]
    counts = guess.bincount()
    rank = order.argsort() - F.pad(counts.cumsum(0), (1, 0))[guess]
    return rank < share * counts[guess]
