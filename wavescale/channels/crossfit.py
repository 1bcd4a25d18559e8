"""Training labels spread over the graph so that no node receives its own.

Each fold's labels are spread by themselves. A training node then adds up the other folds, and any
other node all of them. Nothing is subtracted, so not even rounding error carries a node's label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.common.gpu_memory import upload
from wavescale.filters.graph import IN, OUT, Graph
from wavescale.filters.hops import slots_of, step
from wavescale.filters.operators import Operator, Outputs, allocate, in_whole_vectors
from wavescale.filters.relations import TypedGraph, walk_rows
from wavescale.filters.schema import Path

_SIDE_BY_SIDE_VALUES = 1 << 23
"""Folds share a pass over the adjacency while their nodes × columns stay below this."""
_PUSHED_VALUES = 1 << 20
_NODES_PER_SOURCE, _FEWEST_NODES = 6, 1 << 16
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
    width, nodes, values = seeds.values.shape[1], seeds.nodes, seeds.values
    if rows is None and gate is None and _has_few_sources(graph, route, len(nodes)):
        # Only training nodes need the folds apart, so a fold's first and last hop take few edges.
        totals = [
            each.clone() for each in _Walker(graph, route, None, width, None).walk(nodes, values)
        ]
        for total, apart in zip(totals, cross_fit(graph, seeds, route, nodes), strict=True):
            total[nodes] = apart
        return totals
    rows, together = _on_device(graph, rows), _folds_together(seeds, graph.num_nodes)
    walker = _Walker(graph, route, rows, together * width, gate)
    return _sum_of_other_folds(walker, seeds, together, len(route.stops))


def cross_fit_paths(
    graph: TypedGraph, seeds: Seeds, paths: Sequence[Path], rows: Tensor | None
) -> list[Tensor]:
    """The same for `paths` from the target type back to it, which are in `walk_order`."""
    together = _folds_together(seeds, walk_rows(graph.schema, graph.counts, paths) // 2)
    walker = _PathWalker(graph, paths, _on_device(graph, rows), together * seeds.values.shape[1])
    return _sum_of_other_folds(walker, seeds, together, len(paths))


def _on_device(graph: Graph, rows: Tensor | None) -> Tensor | None:
    return None if rows is None else upload(rows, graph.device)


def _folds_together(seeds: Seeds, nodes: int) -> int:
    return min(max(_SIDE_BY_SIDE_VALUES // (nodes * seeds.values.shape[1]), 1), seeds.folds)


def _sum_of_other_folds(
    walker: "_Walker | _PathWalker", seeds: Seeds, together: int, stops: int
) -> list[Tensor]:
    width, device = seeds.values.shape[1], walker.graph.device
    nodes, values, fold = (upload(t, device) for t in (seeds.nodes, seeds.values, seeds.fold))
    own = nodes if walker.slots is None else walker.slots[nodes].long()
    totals = [values.new_zeros(len(walker.arrived), width) for _ in range(stops)]
    for first in range(0, seeds.folds, together):
        members, lane = (fold >= first) & (fold < first + together), fold - first
        sources, stored = members & values.any(1), members & (own >= 0)
        lanes = F.one_hot(lane[sources], together).unsqueeze(2)
        start = (lanes * values[sources].unsqueeze(1)).flatten(1)
        for total, arrived in zip(totals, walker.walk(nodes[sources], start), strict=True):
            arrived = arrived.unflatten(1, (together, width))
            arrived[own[stored], lane[stored]] = 0
            total += arrived.sum(1) if together > 1 else arrived[:, 0]
    for total in totals:
        # A training node hears one fold fewer than the nodes that are scored.
        total[own[own >= 0]] *= seeds.folds / (seeds.folds - 1)
    return totals


def _has_few_sources(graph: Graph, route: Route, sources: int) -> bool:
    """Hops in the middle of a longer route would cost each fold what this saves.

    Not on a GPU, whose hops cost little and which would `push` in no fixed order.
    """
    is_short = route.hops in ("s", "ss") and graph.device.type == "cpu"
    return is_short and graph.num_nodes >= max(_NODES_PER_SOURCE * sources, _FEWEST_NODES)


class _Walker:
    """Takes signals that start at a few nodes along a route, in buffers that it reuses."""

    def __init__(
        self, graph: Graph, route: Route, rows: Tensor | None, width: int, gate: Tensor | None
    ) -> None:
        self.graph, self.route, self.rows, self.gate = graph, route, rows, gate
        self.slots = slots_of(graph, rows)
        self.operator = Operator.walk("symmetric") if route.hops[0] == "s" else Operator.mean()
        self.graphs = {"s": graph, "i": graph.neighbours(IN), "o": graph.neighbours(OUT)}
        sizes = graph.num_nodes, graph.num_nodes, graph.num_nodes if rows is None else len(rows)
        self.width, self.padded = width, in_whole_vectors(width)
        buffers = (allocate((size, self.padded), graph.device) for size in sizes)
        self.state, self.spare, self.arrived = buffers

    def walk(self, sources: Tensor, values: Tensor) -> Iterator[Tensor]:
        """The values at the wanted rows at each stop."""
        y, spare, last = self.state.zero_(), self.spare, max(self.route.stops)
        values = values / self.operator.divisor(self.graph.degree[sources])
        values = F.pad(values, (0, self.padded - self.width))
        for taken, hop in enumerate(self.route.hops[:last], 1):
            stop = taken in self.route.stops
            if taken == 1 and hop == "s" and self.rows is not None:
                # Wanting some rows means that few are labelled: visit their edges alone.
                push(self.graph, sources, values, y)
                divisor = self.operator.divisor(self.graph.degree[self.rows])
                torch.mul(y[self.rows], divisor, out=self.arrived)
            else:
                if taken == 1:
                    y[sources] = values
                # Without a state, the last hop computes the wanted rows alone.
                state, power = None if taken == last else spare, self.arrived if stop else None
                step(self.graphs[hop], self.operator, y, Outputs(state, power, slots=self.slots))
                y, spare = spare, y
            if stop:
                yield self.arrived[:, : self.width]
            if self.gate is not None and taken == 1:
                folds = y[:, : self.width].unflatten(1, (-1, self.gate.shape[1]))
                folds.mul_(self.gate.unsqueeze(1))


class _PathWalker:
    """As `_Walker`, with a stop at the end of each path."""

    def __init__(
        self, graph: TypedGraph, paths: Sequence[Path], rows: Tensor | None, width: int
    ) -> None:
        self.graph, self.paths, self.rows, self.slots = graph, paths, rows, slots_of(graph, rows)
        self.state = allocate((graph.num_nodes, in_whole_vectors(width)), graph.device)
        self.arrived = allocate(
            (graph.num_nodes if rows is None else len(rows), width), graph.device
        )

    def walk(self, sources: Tensor, values: Tensor) -> Iterator[Tensor]:
        width = values.shape[1]
        self.state.zero_()[sources, :width] = values
        for _, response in self.graph.walk(self.state, self.paths):
            yield self.arrived.copy_(
                response[slice(None) if self.rows is None else self.rows, :width]
            )


def push(graph: Graph, sources: Tensor, values: Tensor, result: Tensor) -> None:
    """Add `D⁻¹ W y` to `result`, where `y` is `values` at `sources` and zero elsewhere."""
    for block in graph:
        inside = ((sources >= block.start) & (sources < block.stop)).nonzero()[:, 0]
        first, stop = (block.offsets[sources[inside] - block.start + end] for end in (0, 1))
        ends = (stop - first).cumsum(0)
        count, size = int(ends[-1]) if len(ends) else 0, _PUSHED_VALUES // values.shape[1] + 1
        for start in range(0, count, size):
            position = torch.arange(start, min(start + size, count), device=graph.device)
            source = torch.searchsorted(ends, position, right=True)
            entry = position - ends[source] + stop[source]
            target = block.columns[entry].long()
            share = (1 if block.weights is None else block.weights[entry]) / graph.degree[target]
            result.index_add_(0, target, values[inside[source]] * share.unsqueeze(1))


def deal_folds(keys: Tensor, folds: int) -> Tensor:
    """Even, random folds that depend on the nodes' `keys` alone, not on their order or labels."""
    shuffled = torch.randperm(len(keys), generator=torch.Generator().manual_seed(0))
    return (shuffled % folds)[keys.argsort().argsort()]
