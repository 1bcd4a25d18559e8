"""Edge columns that give the label of an end away."""

from collections.abc import Iterator

import numpy as np

from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import remembered
from wavescale.datasets.source import Labels
from wavescale.datasets.spread import WIDEST_CHECKED
from wavescale.datasets.tables.cells import column_key
from wavescale.datasets.tables.edges import EdgeTable
from wavescale.datasets.tables.leaks import checked_rows, refuse_copies
from wavescale.datasets.typed.end_features import End
from wavescale.datasets.typed.source import TypedSource

type _Suspect = tuple[str, np.ndarray, np.ndarray]
"""A column's name, some rows of the labels, and what the column gives those nodes."""


def refuse_edge_copies(source: TypedSource, config: ColumnsConfig) -> None:
    """As for a node's own columns, on the labelled nodes that have such edges."""
    ends = [end for end in source.ends if not _table(end).is_plain]
    if config.snapshot or not ends:
        return
    named = {
        column_key(name) for name in (*(config.feature_columns or ()), config.type_column or "")
    }

    def check() -> None:
        if (labels := source.labels()) is None:
            return
        sampled = checked_rows(labels, WIDEST_CHECKED)
        for end in ends:
            for side in end.role.sides:
                for find in (_relation, _means):
                    for name, rows, values in find(end, side, labels, sampled):
                        if len(rows) and column_key(name) not in named:
                            refuse_copies([({"name": name, "kind": "curve"}, values)], labels, rows)

    question = [source.graph_fingerprint(), source.label_fingerprint(), sorted(named)]
    remembered(source.files(), question, check)


def _table(end: End) -> EdgeTable:
    assert isinstance(end.census.links, EdgeTable)
    return end.census.links


def _relation(end: End, side: int, labels: Labels, sampled: np.ndarray) -> Iterator[_Suspect]:
    """Which nodes have edges of this value of the type column."""
    if name := (table := _table(end)).type_column:
        nodes = end.start % table.span + labels.nodes[sampled]
        has = end.census.degrees[side].reshape(-1, table.span)[:, nodes] > 0
        linked = has.any(0)
        yield name, sampled[linked], has[end.start // table.span, linked, None].astype(float)


def _means(end: End, side: int, labels: Labels, sampled: np.ndarray) -> Iterator[_Suspect]:
    census, names = end.census, np.array(_table(end).feature_names)
    rows = sampled[census.degrees[side, end.start + labels.nodes[sampled]] > 0]
    for name in dict.fromkeys(names.tolist()):
        if len(own := np.flatnonzero(names == name)) > WIDEST_CHECKED:
            continue
        means = census.means[side * census.nodes + end.start + labels.nodes[rows]][:, own].toarray()
        yield name, rows, means.astype(float)
        if labels.task.kind == "regression" and len(own) == 1:
            # The encoding has changed the units, but not the order.
            ranks = np.searchsorted(np.sort(means[:, 0]), means)
            yield from ((name, rows, np.sort(target)[ranks]) for target in labels.values[rows].T)
