"""Which nodes' responses are stored, and the labels that go with them."""

import numpy as np

from wavescale.common.folders import Folder
from wavescale.datasets import NO_SPLIT, Labels
from wavescale.store.files import from_matrix, write_table
from wavescale.store.manifest import Rows, StoredLabels
from wavescale.store.reader import Store


def split_nodes(labels: Labels | None) -> np.ndarray:
    """The nodes that some split trains, validates or tests on."""
    if labels is None:
        return np.empty(0, np.int64)
    return labels.nodes[(labels.splits != NO_SPLIT).any(0)]


def wanted_nodes(labels: Labels | None, nodes: int, unlabelled: int) -> np.ndarray:
    """The split nodes and a seeded sample of the others, in the source's numbering."""
    chosen = split_nodes(labels)
    others = nodes - len(chosen)
    ranks = np.random.default_rng(0).choice(others, min(unlabelled, others), replace=False)
    skipped = np.searchsorted(chosen - np.arange(len(chosen)), ranks, "right")
    return np.concatenate([chosen, ranks + skipped])


def choose_rows(store: Store, labels: Labels | None, keep: str, halo: int, unlabelled: int) -> Rows:
    if keep == "all":
        return Rows(keep="all", halo=0, unlabelled=0, count=store.num_nodes, file=None)
    targets = store.order.positions()[wanted_nodes(labels, store.num_nodes, unlabelled)]
    return write_rows(store.folder, *mark_rows(store, targets, bool(halo)), halo, unlabelled)


def mark_rows(store: Store, targets: np.ndarray, halo: bool) -> tuple[np.ndarray, np.ndarray]:
    """The nodes to store for `targets`, ascending, and which of them are the targets."""
    is_target = np.zeros(store.num_nodes, bool)
    is_target[targets] = True
    stored = is_target.copy()
    for block in store.graph() if halo else ():
        entries = np.repeat(is_target[block.start : block.stop], np.diff(block.offsets.numpy()))
        stored[block.columns.numpy()[entries]] = True
    nodes = np.flatnonzero(stored)
    return nodes.astype(np.int32), is_target[nodes]


def write_rows(
    folder: Folder, nodes: np.ndarray, is_target: np.ndarray, halo: int = 0, unlabelled: int = 0
) -> Rows:
    file = write_table(folder, "graph/rows", {"node": nodes, "target": is_target})
    return Rows(keep="labelled", halo=halo, unlabelled=unlabelled, count=len(nodes), file=file)


def write_labels(store: Store, labels: Labels | None) -> StoredLabels | None:
    if labels is None:
        return None
    nodes = store.order.positions()[labels.nodes]
    ascending = np.argsort(nodes)
    values = labels.values[ascending]
    columns = {
        "node": nodes[ascending],
        "label": values if values.ndim == 1 else from_matrix(values),
        "splits": from_matrix(np.ascontiguousarray(labels.splits.T[ascending])),
    }
    file = write_table(store.folder, "graph/labels", columns)
    return StoredLabels(task=labels.task.saved(), file=file, drawn=labels.drawn)
