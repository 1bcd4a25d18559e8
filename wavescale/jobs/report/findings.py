"""What a run's model does on held-out nodes: its errors, and where its attention goes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from wavescale.datasets import Labels, Task
from wavescale.executor import InProcess
from wavescale.filters.config import ChannelKind
from wavescale.inference.predict import predict_rows
from wavescale.models import metrics
from wavescale.models.objectives import Binary, Multiclass, Objective
from wavescale.runs.run import Run
from wavescale.store import Store

MOST_NODES = 100_000
_LISTED_MISTAKES = 10


@dataclass(frozen=True)
class Findings:
    objective: Objective
    part: str
    """`test`, or `valid` for a split without test nodes."""
    available: int
    """That part's nodes, of which the arrays here hold a seeded sample."""
    truth: np.ndarray
    """Class indices `[nodes]`; for other tasks `[nodes, outputs]`, NaN where missing."""
    predicted: np.ndarray
    """In the same shape: class indices, probabilities or values."""
    attention: dict[str, np.ndarray]
    """Each node's share of attention on each kind of channel; empty for a model without."""
    paths: dict[str, float]
    """The mean attention on each channel of a typed graph's paths, largest first."""
    homophily: np.ndarray | None
    """The share of each node's labelled neighbours that are of its class; NaN if it has none."""
    chances: np.ndarray
    """For two classes, each node's probability of the positive one; otherwise empty."""

    @property
    def task(self) -> Task:
        return self.objective.task

    def precision_and_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """For two classes: at each distinct threshold, from the highest down."""
        order = np.argsort(-self.chances, kind="stable")
        found = np.cumsum(self.positives[order])
        last = np.flatnonzero(np.diff(self.chances[order], append=-1))
        return found[last] / (last + 1), found[last] / max(found[-1], 1)

    def reliability(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """For two classes: the mean probability of groups of nodes, and their share of positives.

        Half of the cuts are at equal counts and half at equal sums, so a rare class is seen too.
        """
        order = np.argsort(self.chances, kind="stable")
        mass, shares = np.cumsum(self.chances[order]), np.arange(1, bins // 2) / (bins // 2)
        cuts = np.union1d(
            (shares * len(order)).astype(int), np.searchsorted(mass, shares * mass[-1])
        )
        groups = [group for group in np.split(order, cuts) if len(group) >= min(10, len(order))]
        means = [(self.chances[group].mean(), self.positives[group].mean()) for group in groups]
        predicted, observed = np.array(means).reshape(-1, 2).T
        return predicted, observed

    @property
    def positives(self) -> np.ndarray:
        assert isinstance(self.objective, Binary)
        return self.truth == self.objective.positive

    def confusion(self) -> np.ndarray:
        """Counts, a row for each true class."""
        classes = self.task.outputs
        pairs = self.truth * classes + self.predicted
        return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)

    def commonest_mistakes(self) -> list[tuple[object, object, int, float]]:
        """The true and predicted class, the count, and its share of the true class."""
        wrong = self.truth != self.predicted
        pairs = np.stack([self.truth[wrong], self.predicted[wrong]], 1)
        pairs, counts = np.unique(pairs, axis=0, return_counts=True)
        order, names = np.argsort(-counts, kind="stable")[:_LISTED_MISTAKES], self.task.names
        sizes = np.bincount(self.truth)
        return [
            (names[true], names[given], int(count), count / sizes[true])
            for (true, given), count in zip(pairs[order], counts[order], strict=True)
        ]

    def roc_auc_by_output(self) -> np.ndarray:
        scores, labels = torch.tensor(self.predicted), torch.tensor(self.truth)
        columns = zip(scores.split(1, 1), labels.split(1, 1), strict=True)
        return np.array([metrics.measure("rocauc", *pair).item() for pair in columns])


def examine(run: Run, store: Store) -> Findings:
    labels, objective, model = store.required_labels(), run.objective, run.model.build()
    part = "test" if len(labels.part("test", run.split).nodes) else "valid"
    nodes, truth = labels.part(part, run.split)
    sample = np.sort(np.random.default_rng(0).permutation(len(nodes))[:MOST_NODES])
    attends, top_k = bool(model.attended), 1 if type(objective) is Multiclass else None
    answers = pa.Table.from_batches(
        predict_rows(run, store, InProcess(), nodes[sample], top_k, attention=attends)
    )
    kinds = dict(zip(model.attended, model.attended_kinds, strict=True))
    compares = attends and objective.exclusive and run.model.shape.has_bank
    return Findings(
        objective,
        part,
        len(nodes),
        truth[sample],
        _predicted(objective, answers),
        _attention_by_kind(answers, kinds),
        _attention_on_paths(answers, [name for name in kinds if name in run.model.shape.origins]),
        local_homophily(store, labels, nodes[sample]) if compares else None,
        _chances(objective, answers),
    )


def local_homophily(store: Store, labels: Labels, nodes: np.ndarray) -> np.ndarray:
    """For each of the ascending `nodes`, the share of labelled neighbours with its label."""
    classes = np.full(store.num_nodes, -1, np.int32)
    classes[labels.nodes] = labels.values
    shares = np.full(len(nodes), np.nan)
    for block in store.graph():
        inside = slice(*np.searchsorted(nodes, [block.start, block.stop]))
        degrees = np.diff(block.offsets.numpy())
        slots = np.full(len(degrees), -1, np.int32)
        slots[nodes[inside] - block.start] = np.arange(inside.stop - inside.start)
        slot = np.repeat(slots, degrees)
        theirs, slot = classes[block.columns.numpy()[slot >= 0]], slot[slot >= 0]
        same, known = (
            np.bincount(slot, counted, inside.stop - inside.start)
            for counted in (theirs == classes[nodes[inside]][slot], theirs >= 0)
        )
        np.divide(same, known, out=shares[inside], where=known > 0)
    return shares


def _chances(objective: Objective, answers: pa.Table) -> np.ndarray:
    if not isinstance(objective, Binary):
        return np.empty(0)
    return answers[f"probability_{objective.task.names[objective.positive]}"].to_numpy()


def _predicted(objective: Objective, answers: pa.Table) -> np.ndarray:
    if objective.exclusive:
        names = pa.array(objective.task.names)
        return pc.index_in(answers["prediction"], names).to_numpy().astype(np.int64)
    prefix = "probability_" if objective.classifies else "prediction"
    return np.stack(
        [answers[n].to_numpy() for n in answers.column_names if n.startswith(prefix)], 1
    )


def _attention_on_paths(answers: pa.Table, channels: list[str]) -> dict[str, float]:
    means = {name: pc.mean(answers[f"attention_{name}"]).as_py() for name in channels}
    return dict(sorted(means.items(), key=lambda each: -each[1]))


def _attention_by_kind(answers: pa.Table, kinds: dict[str, ChannelKind]) -> dict[str, np.ndarray]:
    return {
        kind: np.sum([answers[f"attention_{name}"] for name in kinds if kinds[name] == kind], 0)
        for kind in ChannelKind
        if kind in kinds.values()
    }
