"""Edge columns that give the label of an end away."""

import numpy as np

from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import remembered
from wavescale.datasets.spread import WIDEST_CHECKED
from wavescale.datasets.tables.cells import column_key
from wavescale.datasets.tables.leaks import checked_rows, refuse_copies
from wavescale.datasets.typed.source import TypedSource


def refuse_edge_copies(source: TypedSource, config: ColumnsConfig) -> None:
    """As for a node's own columns, on the labelled nodes that have such edges."""
    ends = [end for end in source.ends if end.census.links.feature_names]
    if config.snapshot or not ends:
        return
    named = {column_key(name) for name in config.feature_columns or ()}

    def check() -> None:
        if (labels := source.labels()) is None:
            return
        sampled = checked_rows(labels, WIDEST_CHECKED)
        for census, start, sides, _ in ends:
            names = np.array(census.links.feature_names)
            columns = [name for name in dict.fromkeys(names) if column_key(name) not in named]
            for side in sides:
                rows = sampled[census.degrees[side, start + labels.nodes[sampled]] > 0]
                means = census.means[side * census.nodes + start + labels.nodes[rows]]
                samples = (
                    ({"name": str(name), "kind": "curve"}, means[:, own].toarray().astype(float))
                    for name in columns
                    if len(own := np.flatnonzero(names == name)) <= WIDEST_CHECKED
                )
                if len(rows):
                    refuse_copies(samples, labels, rows)

    question = [source.graph_fingerprint(), source.label_fingerprint(), sorted(named)]
    remembered(source.files(), question, check)
