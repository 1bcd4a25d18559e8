"""A graph of any types and relations as two plain sources: its edges, and its features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wavescale.datasets import Edges, Fragment, GraphShape, Source
from wavescale.datasets.compression.policy import COMPONENTS
from wavescale.datasets.compression.source import projected
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import File, digest
from wavescale.datasets.fragments import chained
from wavescale.datasets.moments import Moments, standardise
from wavescale.datasets.stacked import Stacked
from wavescale.datasets.typed.links import GraphParts

_TYPES_AT_FULL_WIDTH = 4
"""More types with features share as many columns, since every node has all of them."""


class AllEdges(Stacked):
    """Every relation's edges among all nodes, without features."""

    def __init__(self, name: str, parts: GraphParts, duplicates: str) -> None:
        super().__init__(name, [*parts.nodes.values()])
        self.duplicates, self._links = duplicates, parts.links
        first = dict(zip(parts.nodes, self.first_nodes, strict=False))
        weighted = any(each.weighted for each in parts.links)
        self._renumberings = [
            partial(_renumbered, each.span, first[each.head], first[each.tail] - each.tail_start)
            for each in parts.links
        ]
        edges = sum(each.count for each in parts.links)
        self._shape = GraphShape(self.first_nodes[-1], edges, 0, weighted)

    @property
    def shape(self) -> GraphShape:
        return self._shape

    def graph_fingerprint(self) -> str:
        links = [[each.key, each.fingerprint()] for each in self._links]
        types = [own.graph_fingerprint() for own in self.types]  # Their ids number the nodes.
        return digest(self.first_nodes, links, types)

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        tables = (links.fragments(size) for links in self._links)
        return chained(zip(tables, self._renumberings, strict=True), self.shape.weighted)

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return []

    def files(self) -> list[File]:
        return [*super().files(), *(file for each in self._links for file in each.files)]

    def working_bytes(self) -> int:
        return super().working_bytes() + max(each.working_bytes() for each in self._links)


def _renumbered(span: int, head_shift: int, tail_shift: int, edges: Edges) -> Edges:
    """From the nodes of `Links`, where relations lie side by side, to those of all types."""
    return Edges(edges.src % span + head_shift, edges.dst % span + tail_shift, edges.weight)


class AllFeatures(Stacked):
    """Every type's features, compressed and balanced, without edges."""

    duplicates = "max"

    def __init__(
        self, types: Sequence[Source], dimensions: int, components: int | None, memory: str | None
    ) -> None:
        if components is None:
            described = sum(own.shape.features > 0 for own in types)
            total = max(COMPONENTS, dimensions) * _TYPES_AT_FULL_WIDTH
            components = max(total // max(described, _TYPES_AT_FULL_WIDTH), 1)
        narrow = [
            _Balanced(projected(own, components, memory)) if own.shape.features else own
            for own in types
        ]
        super().__init__("features", narrow)

    @property
    def shape(self) -> GraphShape:
        return GraphShape(self.first_nodes[-1], 0, self.first_columns[-1], weighted=False)

    def graph_fingerprint(self) -> str:
        types = [[own.graph_fingerprint(), own.normalize] for own in self.types]
        return digest(self.first_columns, types)

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return []


class _Balanced(Delegating):
    """Centred, with a total variance of 1, so that no type's units outweigh another's."""

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return [replace(whole, read=self._rows) for whole in self.inner.feature_fragments(size)]

    def _rows(self) -> Iterator[np.ndarray]:
        moments = sum(map(Moments.of, self.inner.dense_feature_batches()), Moments())
        deviation = np.sqrt((moments.squares / moments.count).sum())
        # What a projection's rounding leaves of equal rows must not be scaled up.
        scale = deviation if deviation > 1e-6 * np.linalg.norm(moments.mean) else np.inf
        for rows in self.inner.dense_feature_batches():
            yield standardise(rows, moments.mean, scale).astype(np.float32)
