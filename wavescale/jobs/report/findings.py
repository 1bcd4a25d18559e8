"""What a run's model does on held-out nodes: its errors, and where its attention goes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from wavescale.datasets import Labels, Task
from wavescale.executor import InProcess
from wavescale.inference.predict import predict_rows
from wavescale.models import metrics
from wavescale.runs.run import Run
from wavescale.store import Store
from wavescale.store.examples import read_split

MOST_NODES = 100_000
_LISTED_MISTAKES = 10


@dataclass(frozen=True)
class Findings:
    task: Task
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
    homophily: np.ndarray | None
    """The share of each node's labelled neighbours that are of its class; NaN if it has none."""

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
    task, parts = read_split(store, run.record["settings"]["data"]["split"])
    part = "test" if len(parts["test"].nodes) else "valid"
    nodes, truth = parts[part].nodes, parts[part].values
    sample = np.sort(np.random.default_rng(0).permutation(len(nodes))[:MOST_NODES])
    attends = bool(run.model.build().attended)
    answers = pa.Table.from_batches(
        predict_rows(
            run,
            store,
            InProcess(),
            nodes[sample],
            top_k=1 if task.kind == "multiclass" else None,
            attention=attends,
        )
    )
    labels = store.labels()
    by_class = attends and labels is not None and task.kind == "multiclass"
    return Findings(
        task,
        part,
        len(nodes),
        truth[sample],
        _predicted(task, answers),
        _attention_by_kind(answers),
        local_homophily(store, labels, nodes[sample]) if labels and by_class else None,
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


def _predicted(task: Task, answers: pa.Table) -> np.ndarray:
    if task.kind == "multiclass":
        return pc.index_in(answers["prediction"], pa.array(task.names)).to_numpy().astype(np.int64)
    prefix = "prediction" if task.kind == "regression" else "probability_"
    return np.stack(
        [answers[n].to_numpy() for n in answers.column_names if n.startswith(prefix)], 1
    )


def _attention_by_kind(answers: pa.Table) -> dict[str, np.ndarray]:
    shares: dict[str, np.ndarray] = {}
    for name in answers.column_names:
        if (channel := name.removeprefix("attention_")) != name:
            kind = "band-pass" if channel.startswith("psi") else "low-pass"
            kind = "own features" if channel == "x" else kind
            shares[kind] = shares.get(kind, 0) + answers[name].to_numpy()
    return {
        kind: shares[kind] for kind in ("low-pass", "band-pass", "own features") if kind in shares
    }
