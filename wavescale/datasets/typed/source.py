"""Node types and tables of edges as one source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.config import MAX_NODES, DataConfig
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import File
from wavescale.datasets.fragments import Edges, Fragment, chained
from wavescale.datasets.source import GraphShape, Related, Source
from wavescale.datasets.typed.census import EDGE_BYTES, Census
from wavescale.datasets.typed.end_features import End, Role, WithEnds, identity_of, roles
from wavescale.datasets.typed.links import Links
from wavescale.datasets.typed.matching import TYPED, like_run, without_mirrors
from wavescale.filters.path_budget import with_paths
from wavescale.filters.schema import Relation, Schema

MOST_TYPES, MOST_RELATIONS = 64, 256
_KEPT_SHARE, _MOST_KEPT = 0.02, 1 << 27
"""Of `memory=`, and in bytes, for edges that are read once. More are left to the workers."""


class TypedSource(WithEnds):
    """The target type's nodes and the edges among them. All the rest is `related`."""

    def __init__(
        self,
        config: DataConfig,
        nodes: Mapping[str, Source],
        links: Sequence[Links],
        memory: int,
        encoding: dict[str, Any] | None,
    ) -> None:
        """The target comes first in `nodes`. `encoding` is that of a run's graph."""
        _check_size(nodes, links)
        keeps = EDGE_BYTES * sum(each.count for each in links) <= min(
            _KEPT_SHARE * memory, _MOST_KEPT
        )
        if encoding is None:
            self.censuses = without_mirrors([Census(each, memory, keeps) for each in links])
            schema = _planned(nodes, self.censuses, config.paths)
        else:
            schema, links = Schema.load(encoding[TYPED]["schema"]), like_run(encoding, nodes, links)
            self.censuses = [Census(each, memory, keeps) for each in links]
        self.schema, self._links = schema, [census.links for census in self.censuses]
        self._nodes = {kind: nodes[kind] for kind in schema.types}
        prints = [each.graph_fingerprint() for each in self._nodes.values()]
        identity = identity_of(schema.saved(), prints, [each.fingerprint() for each in self._links])
        ends, (target, *others) = _ends(schema, self.censuses), schema.types
        super().__init__(nodes[target], ends[target], False, identity)
        if schema.paths:
            types = {
                kind: WithEnds(own, ends[kind], not own.shape.features, identity + kind)
                for kind in others
                for own in [nodes[kind]]
            }
            self.related = Related(
                schema, _SideBySide(self, self.censuses), types, config.components
            )

    @property
    def _among_targets(self) -> list[Census]:
        return [c for c in self.censuses if c.links.head == c.links.tail == self.schema.target]

    @property
    def shape(self) -> GraphShape:
        own = [each.links for each in self._among_targets]
        edges, weighted = sum(each.count for each in own), any(each.weighted for each in own)
        return replace(super().shape, edges=edges, weighted=weighted)

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        parts = [
            (own.fragments(size), partial(_overlaid, own.links.span)) for own in self._among_targets
        ]
        return chained(parts, self.shape.weighted)

    def files(self) -> list[File]:
        return [*self.inner.files(), *(file for each in self._links for file in each.files)]

    def needs_float32(self) -> bool:
        return any(each.needs_float32() for each in self._nodes.values())

    def working_bytes(self) -> int:
        counts = sum(census.working_bytes for census in self.censuses)
        reading = max(each.working_bytes() for each in self._links)
        return sum(each.working_bytes() for each in self._nodes.values()) + counts + reading

    def encoding(self) -> dict[str, Any]:
        typed = {
            "schema": self.schema.saved(),
            "nodes": {kind: self._nodes[kind].encoding() for kind in self.schema.types[1:]},
            "links": [[each.key, each.encoding()] for each in self._links],
            "sizes": {
                "nodes": {kind: own.shape.features for kind, own in self._nodes.items()},
                "links": [
                    [len(each.relations), len(each.feature_names), each.weighted]
                    for each in self._links
                ],
            },
        }
        return self.inner.encoding() | {TYPED: typed}


class _SideBySide(Delegating):
    """All relations as one plain graph, in which each has nodes of its own."""

    def __init__(self, source: Source, censuses: Sequence[Census]) -> None:
        super().__init__(source)
        self._censuses, self._links = censuses, [each.links for each in censuses]
        self._starts = [0, *accumulate(each.nodes for each in censuses)]

    @property
    def shape(self) -> GraphShape:
        edges = sum(each.count for each in self._links)
        return GraphShape(self._starts[-1], edges, 0, any(each.weighted for each in self._links))

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        shifts = (partial(_shifted, start) for start in self._starts)
        tables = (census.fragments(size) for census in self._censuses)
        return chained(zip(tables, shifts, strict=False), self.shape.weighted)


def _overlaid(span: int, edges: Edges) -> Edges:
    return Edges(edges.src % span, edges.dst % span, edges.weight)


def _shifted(start: int, edges: Edges) -> Edges:
    return Edges(edges.src + np.int32(start), edges.dst + np.int32(start), edges.weight)


def _check_size(nodes: Mapping[str, Source], links: Sequence[Links]) -> None:
    for what, count, most in (
        ("node types", len(nodes), MOST_TYPES),
        ("relations", sum(len(each.relations) for each in links), MOST_RELATIONS),
        (
            "nodes, if each is counted once for each relation of its type,",
            sum(len(each.relations) * each.span for each in links),
            MAX_NODES,
        ),
    ):
        if count > most:
            raise UserError(
                f"The graph has {count:,} {what} but the limit is {most:,}. Merge some "
                "relations or types, or set data.type_column=''."
            )


def _planned(nodes: Mapping[str, Source], censuses: list[Census], most: int | None) -> Schema:
    relations = tuple(
        Relation(links.head, name, links.tail, links.head == links.tail and listed != turned)
        for census in censuses
        for links in [census.links]
        for name, (listed, turned) in zip(links.relations, census.checksums, strict=True)
    )
    schema = Schema(tuple(nodes), relations)
    if not schema.steps_from(schema.target):
        raise UserError(
            f"No edges start or end at the type {schema.target}. Add a relation that has some, or "
            "choose another type with data.target."
        )
    if len(relations) == 1 and schema.links_targets:  # The bank covers a plain graph.
        return replace(schema, types=schema.types[:1])
    described = [kind for kind, source in nodes.items() if source.shape.features]
    schema = with_paths(schema, described, nodes[schema.target].shape.nodes, most)
    followed = {step.relation for path in schema.paths for step in path}
    if unused := [each.name for at, each in enumerate(relations) if at not in followed]:
        log.warning("No path from %s follows these relations: %s", schema.target, listing(unused))
    log.info(
        "Predicting the type %s from %d paths along the relations %s",
        *(schema.target, len(schema.paths), listing([each.name for each in relations])),
    )
    return schema


def _ends(schema: Schema, censuses: list[Census]) -> dict[str, list[End]]:
    places = [(c, at * c.links.span) for c in censuses for at in range(len(c.links.relations))]

    def end(role: Role) -> End:
        census, start = places[role.relation]
        return End(role, census, start + census.links.tail_start * role.sides[0])

    return {kind: [*map(end, own)] for kind, own in roles(schema).items()}
