"""Training labels spread over the graph so that no node receives its own.

Each fold's labels are spread by themselves. A training node then adds up the other folds, and any
other node all of them. Nothing is subtracted, so not even rounding error carries a node's label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wavescale.filters.graph import IN, OUT, Graph
from wavescale.filters.operators import Operator, Outputs, allocate, slots_of, step

_SIDE_BY_SIDE_VALUES = 1 << 23
"""Folds share a pass over the adjacency while their nodes × columns stay below this."""
SIDE_BY_SIDE_BYTES = 12 * _SIDE_BY_SIDE_VALUES


class Route(NamedTuple):
    """A sequence of hops, and after how many of them the result is read."""

    hops: str
    """All `s`, for `D^-½ W D^-½`; or any of `i` and `o`, the means over in- and out-neighbours."""
    stops: Sequence[int]


@dataclass(frozen=True)
class Seeds:
    """The values that start at the training nodes."""

    nodes: Tensor
    values: Tensor
    """float32 `[nodes, columns]`."""
    fold: Tensor
    folds: int


def cross_fit(
    graph: Graph, seeds: Seeds, route: Route, rows: Tensor | None, gate: Tensor | None = None
) -> list[Tensor]:
    """What reaches `rows` (by default every node) at each stop, as `[rows, columns]`.

    `gate`, `[n, columns]`, multiplies the values after the first hop.
    """
    slots, width = slots_of(graph, rows), seeds.values.shape[1]
    count = graph.num_nodes if rows is None else len(rows)
    nodes, values, fold = (t.to(graph.device) for t in (seeds.nodes, seeds.values, seeds.fold))
    own = nodes if slots is None else slots[nodes].long()
    together = min(max(_SIDE_BY_SIDE_VALUES // (graph.num_nodes * width), 1), seeds.folds)
    state, spare, arrived = (
        allocate((size, together * width), graph.device)
        for size in (graph.num_nodes, graph.num_nodes, count)
    )
    totals = [values.new_zeros(count, width) for _ in route.stops]
    for first in range(0, seeds.folds, together):
        members = (fold >= first) & (fold < first + together)
        lane = fold - first
        state.zero_().view(-1, together, width)[nodes[members], lane[members]] = values[members]
        stored = members & (own >= 0)
        outputs = Outputs(state=spare, power=arrived, slots=slots)
        for total, _ in zip(totals, walk(graph, route, state, outputs, nodes, gate), strict=True):
            lanes = arrived.view(count, together, width)
            lanes[own[stored], lane[stored]] = 0
            total += lanes.sum(1) if together > 1 else arrived
    for total in totals:
        # A training node hears one fold fewer than the nodes that are scored.
        total[own[own >= 0]] *= seeds.folds / (seeds.folds - 1)
    return totals


def walk(
    graph: Graph, route: Route, y: Tensor, buffers: Outputs, sources: Tensor, gate: Tensor | None
) -> Iterator[None]:
    """Take `y`, zero outside `sources`, along the route, pausing when `buffers.power` is a stop."""
    operator = Operator.walk("symmetric") if route.hops[0] == "s" else Operator.mean()
    graphs = {"s": graph, "i": graph.neighbours(IN), "o": graph.neighbours(OUT)}
    y[sources] /= operator.divisor(graph.degree[sources])
    spare, last = buffers.state, max(route.stops)
    for taken, hop in enumerate(route.hops[:last], 1):
        # Without a state, the last hop computes the stored rows alone.
        state = None if taken == last else spare
        power = buffers.power if taken in route.stops else None
        step(graphs[hop], operator, y, buffers._replace(state=state, power=power))
        if power is not None:
            yield
        if state is not None:
            y, spare = state, y
        if gate is not None and taken == 1:
            y.view(len(y), -1, gate.shape[1]).mul_(gate.unsqueeze(1))


def deal_folds(keys: Tensor, folds: int) -> Tensor:
    """Even, random folds that depend on the nodes' `keys` alone, not on their order or labels."""
    shuffled = torch.randperm(len(keys), generator=torch.Generator().manual_seed(0))
    return (shuffled % folds)[keys.argsort().argsort()]
