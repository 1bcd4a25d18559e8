"""The part of a graph that new nodes touch: they, their stored neighbours, and the new edges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wavescale.common.errors import UserError
from wavescale.filters.graph import IN, OUT
from wavescale.filters.local_hops import LocalEdges
from wavescale.filters.schema import Step
from wavescale.partitioning.adjacency_plain import deal, merge
from wavescale.partitioning.feature_pieces import structural_features
from wavescale.serving.features import TypeFeatures
from wavescale.serving.request import Listed, Request
from wavescale.serving.stored_graph import INCOMING, OUTGOING, UNDIRECTED, StoredGraph

type Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Ascending near nodes, far nodes and weights."""

NO_ENTRIES: Entries = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
KEEP_ALL = (
    "Make a store of all rows with `predict data=… keep=all store=DIR`, and name it with store=."
)


@dataclass
class Patch:
    """Each type's nodes are numbered with the new ones first, and then `stored`."""

    graph: StoredGraph
    new: Mapping[str, int]
    stored: Mapping[str, np.ndarray]
    entries: Callable[[Step], Entries]
    x: dict[str, np.ndarray] = field(default_factory=dict)
    """Of the new nodes."""
    changes: dict[str, np.ndarray] = field(default_factory=dict)
    """Of the stored nodes' `x`, where it counts their edges."""
    _edges: dict[Step, LocalEdges] = field(default_factory=dict)

    def size(self, kind: str) -> int:
        return self.new[kind] + len(self.stored[kind])

    def edges(self, step: Step) -> LocalEdges:
        if step not in self._edges:
            near, far = self.graph.near(step), self.graph.far(step)
            before = np.zeros(self.size(near), np.float32)
            before[self.new[near] :] = self.graph.edges(step).degree[self.stored[near]]
            sizes = self.new[near], before, self.new[far], self.size(far)
            rows, columns, weights = self.entries(step)
            self._edges[step] = LocalEdges(rows, columns, weights, *sizes)
        return self._edges[step]


class PatchMaker:
    def __init__(self, graph: StoredGraph, features: Mapping[str, TypeFeatures]) -> None:
        self.graph, self.features = graph, features

    def __call__(self, request: Request) -> Patch:
        new = {kind: request.count(kind) for kind in self.graph.types}
        stored, edges = self._renumbered(request, new)
        sizes = {kind: count + len(stored[kind]) for kind, count in new.items()}
        patch = Patch(self.graph, new, stored, _Adjacency(self.graph, edges, sizes))
        for kind, features in self.features.items():
            self._require_rows(kind, stored[kind])
            if not features.encoded_width:
                self._add_structure(patch)
                continue
            read = partial(self._stored_x, kind, stored[kind])
            of_edges, change = features.with_edges(edges, new[kind], read)
            patch.x[kind] = np.empty((0, features.width), np.float32)
            if new[kind]:
                patch.x[kind] = features.of_new(request.nodes[kind], of_edges)
            if change is not None:
                patch.changes[kind] = change
        return patch

    def _stored_x(self, kind: str, nodes: np.ndarray) -> np.ndarray:
        if not len(nodes):
            return np.empty((0, self.features[kind].width), np.float32)
        return self.graph.types[kind].x(nodes)

    def _renumbered(
        self, request: Request, new: dict[str, int]
    ) -> tuple[dict[str, np.ndarray], dict[int, Listed]]:
        relations, edges = self.graph.schema.relations, {}
        ends = {kind: [np.arange(count)] for kind, count in new.items()}
        for relation, listed in request.edges.items():
            ends[relations[relation].head].append(listed.src)
            ends[relations[relation].tail].append(listed.dst)
        nodes = {kind: _distinct(np.concatenate(own)) for kind, own in ends.items()}
        for relation, (src, dst, *rest) in request.edges.items():
            head, _, tail, _ = relations[relation]
            edges[relation] = Listed(
                nodes[head].searchsorted(src), nodes[tail].searchsorted(dst), *rest
            )
        return {kind: nodes[kind][count:] - count for kind, count in new.items()}, edges

    def _require_rows(self, kind: str, nodes: np.ndarray) -> None:
        stored, remedy = self.graph.types[kind], KEEP_ALL
        if not len(lacking := stored.lacking(nodes)):
            return
        if self.graph.store.complete:
            remedy = (
                f"It keeps only the types next to {self.graph.target}: leave those edges out, or "
                "recompute the whole graph with predict data=."
            )
        raise UserError(
            f"{self.graph.store.location} has no row for {len(lacking):,} of the neighbours, such "
            f"as the {kind} {stored.ids(lacking[:1])[0].as_py()!r}. {remedy}"
        )

    def _add_structure(self, patch: Patch) -> None:
        """For a graph without features, whose `x` is made from the degrees."""
        kind, directed = self.graph.target, bool(self.graph.store.bank.directed)
        degrees = [
            patch.edges(step).degree for step in (UNDIRECTED, *(INCOMING, OUTGOING) * directed)
        ]
        x = self.features[kind].stored(structural_features(np.stack(degrees, 1)))
        patch.x[kind], stored = np.split(x, [patch.new[kind]])
        patch.changes[kind] = stored - self._stored_x(kind, patch.stored[kind])


def _distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique` hashes integers first, which takes several times as long."""
    values.sort()
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


class _Adjacency:
    """The entries of each step, with repeated edges merged as in a store."""

    def __init__(self, graph: StoredGraph, edges: dict[int, Listed], sizes: dict[str, int]) -> None:
        self._graph, self._edges, self._sizes = graph, edges, sizes
        self._merged: dict[int, tuple[np.ndarray, ...]] = {}

    def __call__(self, step: Step) -> Entries:
        near, far = self._graph.near(step), self._graph.far(step)
        head = near if step.way != "backward" else far
        start = self._sizes[head] * (near != far)
        if step.relation not in self._merged:
            self._merged[step.relation] = self._merge(step.relation, start, near, far)
        if not (merged := self._merged[step.relation]):
            return NO_ENTRIES
        rows, columns, weights, directions = merged
        if step.way == "both":
            return rows, columns, weights
        kept = directions & (OUT if step.way == "forward" else IN) > 0
        if near == far:
            return rows[kept], columns[kept], np.ones(kept.sum(), np.float32)
        is_back = step.way == "backward"
        return rows[kept] - start * is_back, columns[kept] - start * (not is_back), weights[kept]

    def _merge(self, relation: int, start: int, near: str, far: str) -> tuple[np.ndarray, ...]:
        """The tail's nodes are numbered from `start`."""
        relations = self._graph.schema.relations
        chosen = [
            listed[:3]
            for at, listed in self._edges.items()
            if at == relation or (relation < 0 and relations[at].head == relations[at].tail == near)
        ]
        if not chosen:
            return ()
        src, dst, weight = map(np.concatenate, zip(*chosen, strict=True))
        nodes = sum(self._sizes[kind] for kind in {near, far})
        weights, keys, _ = deal(src, dst + start, weight, np.array([0, nodes]))
        order = keys.argsort()
        offsets, _, columns, directions, weights = merge(
            keys[order], weights[order], self._graph.sums_repeats, nodes
        )
        return np.repeat(np.arange(nodes), offsets[1:] - offsets[:-1]), columns, weights, directions
