"""Which stored neighbours move a score most.

A channel is a weighted mean, over a node's neighbours, of what it would be if they were all like
that one. So each neighbour is tried alone, as the only one of a new node.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wavescale.common.spans import slices
from wavescale.filters.schema import Step
from wavescale.serving.attribution import Attribution
from wavescale.serving.loaded_run import LoadedRun
from wavescale.serving.patch import NO_ENTRIES, Entries, Patch

type Neighbours = Callable[[Step, int], tuple[np.ndarray, np.ndarray, float]]
"""For a step and a row: its stored far nodes, their weights, and its whole degree."""

_TRIED_AT_ONCE = 2048


class _Ties(NamedTuple):
    """One step's edges from the explained rows."""

    rows: np.ndarray
    nodes: np.ndarray
    shares: np.ndarray
    degrees: np.ndarray


def strongest_neighbours(
    loaded: LoadedRun, attribution: Attribution, neighbours: Neighbours, count: int
) -> list[list[dict[str, Any]]]:
    """For each row: the `id`, `type` and `contribution` of so many."""
    graph, rows = loaded.graph, len(attribution.score)
    reaches = loaded.features.reaches | loaded.labels.reaches
    slopes, offsets = defaultdict[str, Any](float), defaultdict[str, Any](float)
    for term in attribution.terms:
        for at, channel in enumerate(term.channels):
            slopes[channel] += term.slope[:, at]
            offsets[channel] += (term.slope[:, at] * term.average[:, at]).sum(1)
    by_step = defaultdict(list)
    for channel in slopes:
        if first := reaches[channel].first:
            by_step[first].append(channel)
    found = defaultdict(list)
    for step, channels in by_step.items():
        ties = _ties([neighbours(step, row) for row in range(rows)])
        for part in slices(len(ties.rows), _TRIED_AT_ONCE):
            some = _Ties(*(each[part] for each in ties))
            alone = loaded.channels(
                _each_alone(loaded, step, some, attribution.average_x[some.rows])
            )
            moved = sum(
                np.einsum("nf,nf->n", slopes[name][some.rows], alone[name])
                - offsets[name][some.rows]
                for name in channels
            )
            found[graph.far(step)].append((some.rows, some.nodes, some.shares * moved))
    result: list[list[dict[str, Any]]] = [[] for _ in range(rows)]
    for kind, parts in found.items():
        owners, nodes, moves = map(np.concatenate, zip(*parts, strict=True))
        pairs, which = np.unique(owners << 32 | nodes, return_inverse=True)
        owners, totals = pairs >> 32, np.bincount(which, moves)
        order = np.lexsort((-abs(totals), owners))
        kept = order[np.arange(len(order)) - owners.searchsorted(owners) < count]
        ids = graph.types[kind].ids(pairs[kept] & 0xFFFFFFFF).to_pylist()
        for row, name, total in zip(owners[kept], ids, totals[kept], strict=True):
            result[row].append({"type": kind, "id": name, "contribution": total})
    return [sorted(own, key=lambda each: -abs(each["contribution"]))[:count] for own in result]


def _ties(each: list[tuple[np.ndarray, np.ndarray, float]]) -> _Ties:
    nodes, weights, degree = zip(*each, strict=True)
    rows = np.repeat(np.arange(len(each)), [*map(len, nodes)])
    degrees = np.array(degree, np.float32)[rows]
    return _Ties(rows, np.concatenate(nodes), np.concatenate(weights) / degrees, degrees)


def _each_alone(loaded: LoadedRun, step: Step, ties: _Ties, x: np.ndarray) -> Patch:
    """A new node for each tie. Its one edge has all its weight, and does not move the far node."""
    graph, count, far = loaded.graph, len(ties.rows), loaded.graph.far(step)
    new = dict.fromkeys(graph.types, 0) | {graph.target: count}
    stored = dict.fromkeys(graph.types, ties.nodes[:0]) | {far: ties.nodes}
    entries: Entries = np.arange(count), new[far] + np.arange(count), ties.degrees
    signals = dict.fromkeys(graph.types, x[:0]) | {graph.target: x}
    return Patch(
        graph, new, stored, lambda taken: entries if taken == step else NO_ENTRIES, signals
    )
