"""Which columns move a run's scores most, over many nodes."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from wavescale.serving.predictor import Predictor
from wavescale.serving.reasons import LABELS, OWN

MOST_NODES, _LISTED = 256, 15


class Importance(NamedTuple):
    """Mean absolute contributions."""

    column: str
    own: float
    nearby: float


def column_importance(predictor: Predictor, nodes: np.ndarray) -> list[Importance]:
    """The largest, on a seeded sample of `nodes`. A column counts with all its values and paths."""
    nodes = np.random.default_rng(0).permutation(nodes)[:MOST_NODES]
    totals = defaultdict[str, np.ndarray](lambda: np.zeros((2, len(nodes))))
    for rows, reasons in predictor.contributions(nodes):
        for total in totals.values():
            total[:, rows] = 0
        for route, values in reasons.by_route():
            for topic, column in zip(route.topics.topics, values.T, strict=True):
                name = "(labels nearby)" if route.source == LABELS else topic.column
                name = f"{route.topics.kind}: {name}" if route.topics.kind else name
                totals[name][int(route.source != OWN), rows] += column
    found = (Importance(name, *abs(total).mean(1).tolist()) for name, total in totals.items())
    ranked = sorted(found, key=lambda each: -each.own - each.nearby)[:_LISTED]
    return [each for each in ranked if each.own or each.nearby]
