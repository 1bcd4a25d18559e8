"""Writing a typed graph's relations, and reading the features of its other node types."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from wavescale.datasets import Source
from wavescale.executor import Executor, InProcess
from wavescale.filters.relations import relation_nodes
from wavescale.partitioning.adjacency import block_starts, build_adjacency
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.edge_pieces import EdgePieces
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.partitioning.layout import write_ids
from wavescale.partitioning.ordering.partition import count_ends
from wavescale.partitioning.plan import Plan, default_parts
from wavescale.partitioning.projections import settle_projection
from wavescale.store.files import write_table
from wavescale.store.manifest import Block, Manifest, Related, Rows
from wavescale.store.order import NodeOrder
from wavescale.store.reader import Store


def write_related(
    attempt: Attempt,
    source: Source,
    settings: dict[str, Any],
    order: NodeOrder,
    plan: Plan,
    executor: Executor,
) -> Related:
    """The target's nodes are in `order`. Those of other types keep the source's."""
    related = source.related
    assert related
    types = [
        attempt.once(f"type{at}-{order.key}", partial(_write_type, attempt, own, kind, settings))
        for at, (kind, own) in enumerate(related.types.items())
    ]
    sides = _write_sides(attempt, source, order, plan, executor)
    return Related(schema=related.schema.saved(), sides=sides, types=types)


def _write_type(attempt: Attempt, source: Source, kind: str, settings: dict[str, Any]) -> Manifest:
    nodes, parts = source.shape.nodes, default_parts(source.shape.nodes)
    return Manifest(
        name=kind,
        settings=settings,
        num_nodes=nodes,
        bounds=[part * nodes // parts for part in range(parts + 1)],
        order=write_table(
            attempt.folder, "graph/order", {"source": np.arange(nodes, dtype=np.int32)}
        ),
        ids=write_ids(attempt, source),
        adjacency=[],
        rows=Rows(keep="all", halo=0, unlabelled=0, count=nodes, file=None),
        labels=None,
    )


def _write_sides(
    attempt: Attempt, source: Source, order: NodeOrder, plan: Plan, executor: Executor
) -> list[list[list[Block]]]:
    """All relations are built as one graph, whose blocks are cut wherever a side begins."""
    related = source.related
    assert related
    schema = related.schema
    counts = related.counts(source.shape.nodes)
    kinds = [list(dict.fromkeys((each.head, each.tail))) for each in schema.relations]
    sides = [kind for own in kinds for kind in own]
    bounds = [0, *accumulate(counts[kind] for kind in sides)]
    of_target = [start for start, kind in zip(bounds, sides, strict=False) if kind == schema.target]
    rows = _SideOrder(order, bounds[-1], of_target, f"relations-{order.key}")
    edges = EdgePieces(related.edges, attempt.spill, plan.pieces.edges, "related-")

    def cuts() -> list[int]:
        with attempt.stage("reading"):
            edges.load(edges.spans, executor if plan.workers_read else InProcess())
            ends = np.empty(bounds[-1], np.uint32)
            ends[rows.positions()] = count_ends(edges, bounds[-1], related.edges.shape.edges)
        each = ((a, block_starts(ends[a:b], plan.pieces.entries)) for a, b in pairwise(bounds))
        return sorted({first + start for first, starts in each for start in starts})

    starts = attempt.once(f"starts-{rows.key}", cuts)
    origins = [0, *accumulate(relation_nodes(schema, counts))]
    blocks = build_adjacency(attempt, executor, edges, rows, starts, plan.threads, origins)
    by_side: list[list[Block]] = [[] for _ in sides]
    for start, block in zip(starts, blocks, strict=False):
        by_side[bisect_right(bounds, start) - 1].append(block)
    remaining = iter(by_side)
    return [[next(remaining) for _ in own] for own in kinds]


@dataclass
class _SideOrder:
    target: NodeOrder
    nodes: int
    target_starts: list[int]
    key: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _SideOrder, (self.target, self.nodes, self.target_starts, self.key)

    @cached_property
    def _positions(self) -> np.ndarray:
        positions, own = np.arange(self.nodes, dtype=np.int32), self.target.positions()
        for start in self.target_starts:
            positions[start : start + len(own)] = own + start
        return positions

    def positions(self) -> np.ndarray:
        return self._positions


def type_features(
    attempt: Attempt, source: Source, store: Store, plan: Plan, like: dict[str, Any] | None
) -> dict[str, FeaturePieces]:
    pieces = {}
    for at, (kind, own) in enumerate(source.related.types.items() if source.related else ()):
        settle_projection(
            attempt, own, store.base, store.types[kind].manifest, scope := f"type{at}-"
        )
        sizes = own.shape.features, plan.pieces.feature_rows, plan.columns.width
        pieces[kind] = FeaturePieces(attempt, own, *sizes, like and like["types"][kind], scope)
    return pieces


def record_encodings(store: Store, types: dict[str, FeaturePieces]) -> dict[str, Any]:
    """Give each type its encoding, and return what they add to the store's own."""
    for kind, features in types.items():
        store.types[kind].manifest["encoding"] = features.encoding()
    return {"types": {kind: each.encoding for kind, each in store.types.items()}} if types else {}
