"""Learning from unlabelled nodes: a consistency loss, and labels from the model itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.datasets.source import Examples
from wavescale.inference.outputs import model_outputs
from wavescale.models.config import GsanPlusConfig, Optimisation
from wavescale.models.objectives import Objective
from wavescale.runs.model import TrainedModel
from wavescale.store import Store
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.selection import Selection
from wavescale.training.stage import Stage

_FEWEST_UNLABELLED = 2048
_RAMP = 0.3
"""The share of the epochs over which the consistency loss comes in."""
_PATIENCE = {"default": 2, "high": 4}
"""Stages of self-training in a row that may fail to help: few labels make validation noisy."""
_STUDENT_SHARE = {"default": 0.7, "high": 0.85}
_STUDENT_STEPS, _STUDENT_DECAY = 1.2, 0.5
"""Of its teacher's, for a `gsan_plus` that goes on from the teacher's weights."""


def learn_from_unlabelled(
    search: Selection, recipe: RecipeConfig, stages: int
) -> list[TrainedModel]:
    """Try consistency and self-training. Returns the other models that taught the best one."""
    if not (recipe.consistency or stages):
        return []
    trainer = search.trainer
    objective, train = trainer.objective, trainer.train
    size = recipe.unlabelled or max(len(train.nodes), _FEWEST_UNLABELLED)
    pool = unlabelled_pool(search.best.store, train.nodes, size, trainer.seed)
    if recipe.consistency:
        examples = merged(train, Examples(pool, objective.missing(len(pool))))
        stage = _on_more_rows(search, "consistency", examples, len(pool), steps=2)
        assert stage.optimisation
        ramp = _RAMP * (trainer.settings.epochs or stage.optimisation.epochs)
        penalty = Consistency(objective, recipe.consistency, recipe.temperature, ramp)
        search.offer(replace(stage, penalty=penalty))

    teachers, kept = list[TrainedModel](), 0
    with search.optional("self-training", recipe.stages is None):
        while len(teachers) < min(stages, kept + _PATIENCE[recipe.effort]):
            teacher = trainer.fitted[-1] if len(teachers) > kept else search.train_best()
            teachers.append(teacher.model)
            if search.offer(_student(search, teacher.model, pool, recipe, len(teachers))):
                kept = len(teachers)
    return [] if isinstance(search.best.model, GsanPlusConfig) else teachers[:kept]


def _student(
    search: Selection, teacher: TrainedModel, pool: np.ndarray, recipe: RecipeConfig, number: int
) -> Stage:
    trainer, train = search.trainer, search.trainer.train
    outputs = model_outputs(teacher, search.best.store, pool, trainer.executor, trainer.memory)
    scores = ((part, logits) for part, (logits,) in outputs)
    # A student that goes on from its teacher can take more of its guesses.
    continues = isinstance(search.best.model, GsanPlusConfig)
    share = recipe.confident or (_STUDENT_SHARE[recipe.effort] if continues else 0.5)
    pseudo = pseudo_labels(trainer.objective, scores, share)
    # Where guesses far outnumber the true labels, their errors would grow from stage to stage.
    copies = min(max(len(pseudo.nodes) // (2 * len(train.nodes)), 1), 2 if continues else 4)
    examples, name = merged(*[train] * copies, pseudo), f"self-training-{number}"
    steps = _STUDENT_STEPS * (1 + recipe.is_thorough)
    stage = _on_more_rows(search, name, examples, len(pseudo.nodes), steps)
    return replace(stage, start=teacher if continues else None)


def _on_more_rows(
    search: Selection, name: str, examples: Examples, more: int, steps: float
) -> Stage:
    """The best stage on `examples`. `gsan_plus` takes that multiple of its usual `steps`."""
    shape = search.trainer.shape(search.best)
    model = search.best.model.resolved(shape)
    usual: Optimisation = model.optimisation(shape)
    if isinstance(model, GsanPlusConfig):
        batch = usual.batch_size or shape.train_rows
        steps *= usual.epochs * -(-shape.train_rows // batch)
        epochs = max(round(steps / -(-len(examples.nodes) // batch)), 2)
        decay = usual.weight_decay * (1 if usual.decoupled_decay else _STUDENT_DECAY)
        chosen = usual._replace(epochs=epochs, weight_decay=decay, eval_every=epochs)
    else:
        # As for that many labels, but with the weight decay that the true ones call for.
        longer = model.optimisation(replace(shape, train_rows=shape.train_rows + more))
        chosen = longer._replace(weight_decay=usual.weight_decay)
    stage = replace(search.best, length=1, penalty=None, start=None)
    return replace(stage, name=name, examples=examples, optimisation=chosen)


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
