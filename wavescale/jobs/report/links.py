"""What the report of a link run finds in its validation rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescale.links import walks
from wavescale.links.rows import ranker_rows
from wavescale.models.ranking import ABSENT
from wavescale.runs.run import Run
from wavescale.store import Store

_MOST_ROWS = 4096
_DEGREE_CUTS = (0, 1, 3, 10, 30, 100, 300)
_GROUPS = {
    "Common neighbours": walks.TWO_HOPS,
    "Nodes similar to its own": (*walks.BY_SIMILAR, "walk_share"),
    "Links of similar nodes": (*walks.BY_PEERS, "peer_walk_share"),
    "Leading eigenvectors": ("band",),
    "Features": ("tails_", "own_"),
    "The candidate's degree": ("tail_degree",),
}


def examine_links(run: Run, store: Store) -> dict[str, Any]:
    """The metric by the head's degree, and with each group of channels levelled within a row."""
    rows, module, objective = ranker_rows(store), run.model.build(), run.model.objective
    valid = rows.required_labels().part("valid", 0)
    every = slice(None, None, -(-len(valid.nodes) // _MOST_ROWS))
    x, labels = rows.read(rows.channels, valid.nodes[every]), valid.values[every]
    present = x[:, -1:] > ABSENT / 2

    def levelled(prefixes: tuple[str, ...]) -> Tensor | None:
        names = [name for name in rows.channels if name.startswith(prefixes) and "peak" not in name]
        if not (places := [*map(rows.channels.index, names)]):
            return None
        changed, total = x.clone(), (x[:, places] * present).sum(2, True, dtype=torch.float32)
        changed[:, places] = (total / present.sum(2, True).clamp(min=1)).half()
        return module(changed)

    with torch.inference_mode():
        scores = module(x)
        without = {
            name: objective.measure(own, labels)
            for name, prefixes in _GROUPS.items()
            if (own := levelled(prefixes)) is not None
        }
    degrees = x[:, rows.channels.index("head_degree"), 0].float().expm1().round().numpy()
    bins, by_degree = np.searchsorted(_DEGREE_CUTS, degrees, "right") - 1, []
    for at in np.unique(bins):
        low, *high = _DEGREE_CUTS[at : at + 2]
        name = f"{low} to {high[0] - 1}" if high and low else f"{low} or more" if low else "0"
        own = bins == at
        by_degree.append((name, int(own.sum()), objective.measure(scores[own], labels[own])))
    return {"whole": objective.measure(scores, labels), "without": without, "by_degree": by_degree}
