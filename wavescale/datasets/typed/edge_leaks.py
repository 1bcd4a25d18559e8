"""Edge columns that give the label of an end away."""

from collections.abc import Collection, Iterator

import numpy as np

from wavescale.datasets.copies import CopyCheck, Remedies, checked_rows
from wavescale.datasets.fingerprints import remembered
from wavescale.datasets.source import Labels
from wavescale.datasets.spread import WIDEST_CHECKED
from wavescale.datasets.typed.end_features import End
from wavescale.datasets.typed.source import TypedSource

type _Suspect = tuple[str, np.ndarray, np.ndarray]
"""A column's name, some rows of the labels, and what the column gives those nodes."""


def refuse_edge_copies(source: TypedSource, exempt: Collection[str], remedies: Remedies) -> None:
    """As for a node's own columns, on the labelled nodes that have such edges."""
    if not (ends := [end for end in source.ends if not end.census.links.is_plain]):
        return

    def check() -> None:
        if (labels := source.labels()) is None:
            return
        sampled = checked_rows(labels, WIDEST_CHECKED)
        for end in ends:
            for side in end.role.sides:
                for find in (_relation, _means):
                    copies = None  # One finder's suspects share their rows.
                    for name, rows, values in find(end, side, labels, sampled):
                        if len(rows) and name not in exempt:
                            copies = copies or CopyCheck(labels, rows, remedies)
                            copies.refuse(name, values)

    question = [source.graph_fingerprint(), source.label_fingerprint(), sorted(exempt)]
    remembered(source.files(), question, check)


def _relation(end: End, side: int, labels: Labels, sampled: np.ndarray) -> Iterator[_Suspect]:
    """Which nodes have edges of this value of the type column."""
    if name := (links := end.census.links).type_column:
        nodes = end.start % links.span + labels.nodes[sampled]
        has = end.census.degrees[side].reshape(-1, links.span)[:, nodes] > 0
        linked = has.any(0)
        yield name, sampled[linked], has[end.start // links.span, linked, None].astype(float)


def _means(end: End, side: int, labels: Labels, sampled: np.ndarray) -> Iterator[_Suspect]:
    census, names = end.census, np.array(end.census.links.feature_names)
    rows = sampled[census.degrees[side, end.start + labels.nodes[sampled]] > 0]
    if not len(names):
        return
    columns = census.means[side * census.nodes + end.start + labels.nodes[rows]].tocsc()
    for name in dict.fromkeys(names.tolist()):
        if len(own := np.flatnonzero(names == name)) > WIDEST_CHECKED:
            continue
        means = columns[:, own].toarray()
        yield name, rows, means.astype(float)
        if labels.task.kind == "regression" and len(own) == 1:
            # The encoding has changed the units, but not the order.
            ranks = np.searchsorted(np.sort(means[:, 0]), means)
            yield from ((name, rows, np.sort(target)[ranks]) for target in labels.values[rows].T)
