"""Hops along the relations of a typed graph, with the kernels of a plain one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from wavescale.filters.graph import IN, OUT, Graph, RowBlock
from wavescale.filters.hops import step
from wavescale.filters.operators import Operator, Outputs, allocate
from wavescale.filters.schema import Path, Schema, Step

type RelationBlocks = Callable[[int, bool], Iterable[RowBlock]]
"""The rows of a relation's head, or with True those of its tail, if that is another type."""


class TypedGraph(Graph):
    """The graph among the target's nodes, and beside it each relation as a graph of its own.

    That has the head's nodes and then, if the tail is another type, the tail's.
    """

    def __init__(
        self,
        targets: Graph,
        schema: Schema,
        counts: Mapping[str, int],
        blocks: RelationBlocks,
        resident: bool = False,
    ) -> None:
        super().__init__(targets.num_nodes, targets.blocks, targets.device, targets._known_degree)
        self.schema, self.counts = schema, counts
        self._relation_blocks, self._resident = blocks, resident
        self._sides: dict[tuple[int, bool], Graph] = {}
        self._steps: dict[Step, tuple[Graph, Tensor | None]] = {}
        self._buffers: dict[int, Tensor] = {}

    def to(self, device: torch.device | str) -> "TypedGraph":
        """A relation is moved when it is first used."""
        return TypedGraph(super().to(device), self.schema, self.counts, self._relation_blocks, True)

    def walk(self, x: Tensor, paths: Collection[Path]) -> Iterator[tuple[Path, Tensor]]:
        """The responses of `paths` to `x`, the float32 values of the type at which they all end.

        They come in `walk_order`. Each is valid until the next is asked for, and is not to be
        written to. Paths that end alike share those hops.
        """
        wanted, responses = set(paths), {0: x}
        for path in walk_order({each[at:] for each in paths for at in range(len(each))}):
            responses[len(path)] = self._hop(path[0], responses[len(path) - 1], len(path))
            if path in wanted:
                yield path, responses[len(path)]

    def _hop(self, taken: Step, values: Tensor, depth: int) -> Tensor:
        (graph, slots), width = self.of_step(taken), values.shape[1]
        result = self._buffer(depth, self.counts[self.schema.near(taken)], width)
        if slots is not None:
            both = self._buffer(0, graph.num_nodes, width)
            cut = len(result) if taken.way == "forward" else len(values)
            near, far = both.split([cut, len(both) - cut])[:: 1 if taken.way == "forward" else -1]
            near.zero_()
            far.copy_(values)
            values = both
        step(graph, Operator.mean(), values, Outputs(power=result, slots=slots))
        return result

    def of_step(self, taken: Step) -> tuple[Graph, Tensor | None]:
        """Its graph and, between two types, the slots of the near one."""
        if taken not in self._steps:
            head, _, tail, _ = self.schema.relations[taken.relation]
            from_tail = head != tail and taken.way == "backward"
            graph, slots = self._side(taken.relation, from_tail), None
            if head != tail:
                slots = torch.arange(graph.num_nodes, dtype=torch.int32, device=self.device)
                slots -= from_tail * self.counts[head]  # Only the near type's rows are visited.
            elif taken.way != "both":
                graph = graph.neighbours(OUT if taken.way == "forward" else IN)
            self._steps[taken] = graph, slots
        return self._steps[taken]

    def _side(self, relation: int, from_tail: bool) -> Graph:
        if (key := (relation, from_tail)) not in self._sides:
            nodes = relation_nodes(self.schema, self.counts)[relation]
            graph = Graph(nodes, self._relation_blocks(relation, from_tail), self.device)
            self._sides[key] = graph.to(self.device) if self._resident else graph
        return self._sides[key]

    def _buffer(self, number: int, rows: int, width: int) -> Tensor:
        """Kept, since fresh memory costs more than a hop on it."""
        if number not in self._buffers or len(self._buffers[number]) < rows * width:
            self._buffers.pop(number, None)
            self._buffers[number] = allocate((rows * width,), self.device)
        return self._buffers[number][: rows * width].view(rows, width)


def walk_order(paths: Iterable[Path]) -> list[Path]:
    """Each path follows the one that lacks its first step."""
    return sorted(paths, key=lambda path: path[::-1])


def relation_nodes(schema: Schema, counts: Mapping[str, int]) -> list[int]:
    """The nodes of each relation's own graph."""
    return [sum(counts[kind] for kind in {each.head, each.tail}) for each in schema.relations]


def walk_rows(schema: Schema, counts: Mapping[str, int], paths: Collection[Path]) -> int:
    """The float32 rows that `TypedGraph.walk` holds for these paths."""
    depths: dict[int, int] = {}
    for path in paths:
        for depth, taken in enumerate(reversed(path)):
            depths[depth] = max(depths.get(depth, 0), counts[schema.near(taken)])
    return sum(depths.values()) + max(relation_nodes(schema, counts))


def step_bytes(schema: Schema, counts: Mapping[str, int], paths: Collection[Path]) -> int:
    """What it holds whatever the width: for each step, the degrees and slots of its nodes."""
    nodes = relation_nodes(schema, counts)
    return sum(8 * nodes[taken.relation] for taken in {each for path in paths for each in path})
