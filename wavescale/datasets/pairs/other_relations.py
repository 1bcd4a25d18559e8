"""What a typed graph's other relations say about the ends of the predicted one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from wavescale.common.spans import slices
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Fragment
from wavescale.datasets.pairs.relation import Chosen
from wavescale.datasets.source import GraphShape, Source
from wavescale.datasets.sparse_rows import BATCH_CELLS, normalise_rows
from wavescale.filters.graph import Graph
from wavescale.filters.hops import hop
from wavescale.filters.operators import Operator

COLUMNS = 64
_BYTES_AN_EDGE = 120


class WithNeighbours(Delegating):
    """A type's features, then a sum of random signs for its neighbours in some relations.

    Nodes with the same neighbours, such as items of one category, get the same columns.
    """

    def __init__(self, nodes: Source, kind: str, relations: list[Chosen]) -> None:
        super().__init__(nodes)
        self._kind, self._relations = kind, relations

    @property
    def shape(self) -> GraphShape:
        return replace(self.inner.shape, features=self.inner.shape.features + COLUMNS)

    def graph_fingerprint(self) -> str:
        others = [(each.name, each.links.fingerprint()) for each in self._relations]
        return digest(self.inner.graph_fingerprint(), others)

    def working_bytes(self) -> int:
        hops = (
            12 * COLUMNS * each.links.span + _BYTES_AN_EDGE * each.links.count
            for each in self._relations
        )
        return self.inner.working_bytes() + 4 * COLUMNS * self.shape.nodes + max(hops)

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return [Fragment(range(self.shape.nodes), self._rows)]

    def _rows(self) -> Iterator[np.ndarray]:
        size = max(BATCH_CELLS // self.shape.features, 1)
        own = self.inner.features(size) if self.inner.shape.features else None
        for rows in slices(self.shape.nodes, size):
            yield np.hstack([next(own), self._signs[rows]]) if own else self._signs[rows].copy()

    @cached_property
    def _signs(self) -> np.ndarray:
        total = sum(map(self._signs_along, self._relations, range(len(self._relations))))
        assert isinstance(total, np.ndarray)
        return total

    def _signs_along(self, relation: Chosen, seed: int) -> np.ndarray:
        (src, dst, _), links = relation.read()[0], relation.links
        graph = Graph.from_edges(torch.from_numpy(np.stack([src, dst])), links.span)
        drawn = np.random.default_rng(seed).integers(2, size=(links.span, COLUMNS), dtype=np.int8)
        signs = torch.from_numpy(2 * drawn - 1).float()
        # Within one type a node has its own signs too, so that neighbours resemble each other.
        operator = Operator.low_pass() if links.head == links.tail else Operator.mean()
        first = 0 if links.head == self._kind else links.tail_start
        result = hop(graph, signs, operator)[first : first + self.shape.nodes].numpy()
        normalise_rows(result, power=2)
        return result
