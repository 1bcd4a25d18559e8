"""What a typed graph's other relations say about the ends of the predicted one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch

from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.common.spans import slices
from wavescale.datasets.config import DataConfig
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Fragment
from wavescale.datasets.pairs.relation import Chosen
from wavescale.datasets.pairs.roles import KEPT, listed_roles
from wavescale.datasets.source import GraphShape, Source
from wavescale.datasets.sparse_rows import BATCH_CELLS, normalise_rows
from wavescale.filters.graph import Graph
from wavescale.filters.hops import hop
from wavescale.filters.operators import Operator

COLUMNS = 64
_BYTES_AN_EDGE = 140


class Beside(NamedTuple):
    """Another relation. Its own split and times hold edges out too."""

    relation: Chosen
    ends: np.ndarray
    roles: np.ndarray
    times: np.ndarray

    @classmethod
    def read(cls, relation: Chosen, config: DataConfig) -> Self:
        (src, dst, _), rows = relation.read()
        column = getattr(config, "time_column", None)
        roles, times = np.full(len(src), KEPT, np.int8), np.full(len(src), -np.inf)
        if column and relation.links.has_column(column):
            times = relation.links.times(column)[rows]
        if relation.links.has_splits:
            roles = listed_roles(relation, rows, config)
        return cls(relation, np.stack([src, dst]), roles, times)


def other_relations(relation: Chosen, relations: list[Chosen], config: DataConfig) -> list[Beside]:
    """One between the same two types may repeat held-out edges, turned round or not."""
    kinds = {*relation.triple[::2]}
    others = {each: {*each.triple[::2]} for each in relations if each != relation}
    used = [each for each, own in others.items() if own != kinds and own & kinds]
    if unused := [each.name for each in others if each not in used]:
        log.info("Left out, as they join the same types or neither: %s", listing(unused))
    if used:
        log.info(
            "Also using %s. Remove any that implies held-out edges.",
            listing([each.name for each in used]),
        )
    return [Beside.read(each, config) for each in used]


class WithNeighbours(Delegating):
    """A type's features, then a sum of random signs for its neighbours in some relations.

    Nodes with the same neighbours, such as items of one category, get the same columns. Only
    edges up to the role `highest`, and from before the time `until`, count.
    """

    def __init__(
        self, nodes: Source, kind: str, beside: list[Beside], highest: int, until: float
    ) -> None:
        super().__init__(nodes)
        self._kind, self._beside, self._highest, self._until = kind, beside, highest, until

    @property
    def shape(self) -> GraphShape:
        return replace(self.inner.shape, features=self.inner.shape.features + COLUMNS)

    def graph_fingerprint(self) -> str:
        others = [digest(each.relation.name, *each[1:]) for each in self._beside]
        return digest(self.inner.graph_fingerprint(), others)

    def working_bytes(self) -> int:
        tables = [each.relation.links for each in self._beside]
        hops = 12 * COLUMNS * max(links.span for links in tables)
        edges = _BYTES_AN_EDGE * sum(links.count for links in tables)
        return self.inner.working_bytes() + 4 * COLUMNS * self.shape.nodes + hops + edges

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return [Fragment(range(self.shape.nodes), self._rows)]

    def _rows(self) -> Iterator[np.ndarray]:
        signs = np.zeros((self.shape.nodes, COLUMNS), np.float32)
        for seed, beside in enumerate(self._beside):
            signs += self._signs_along(beside, seed)
        size = max(BATCH_CELLS // self.shape.features, 1)
        own = self.inner.features(size) if self.inner.shape.features else None
        for rows in slices(self.shape.nodes, size):
            yield np.hstack([next(own), signs[rows]]) if own else signs[rows].copy()

    def _signs_along(self, beside: Beside, seed: int) -> np.ndarray:
        links, shown = beside.relation.links, beside.roles <= self._highest
        if self._until < np.inf:
            shown &= beside.times < self._until
        graph = Graph.from_edges(torch.from_numpy(beside.ends[:, shown]), links.span)
        drawn = np.random.default_rng(seed).integers(2, size=(links.span, COLUMNS), dtype=np.int8)
        signs = torch.from_numpy(2 * drawn - 1).float()
        # Within one type a node has its own signs too, so that neighbours resemble each other.
        operator = Operator.low_pass() if links.head == links.tail else Operator.mean()
        first = 0 if links.head == self._kind else links.tail_start
        own = slice(first, first + self.shape.nodes)
        result = (hop(graph, signs, operator)[own] * (graph.degree[own, None] > 0)).numpy()
        normalise_rows(result, power=2)
        return result
