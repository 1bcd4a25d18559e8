"""One relation as a plain graph, from which some edges are held out."""

import copy
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from wavescale.common.memory import Capacity
from wavescale.common.spans import slices
from wavescale.datasets.compression.policy import COMPONENTS
from wavescale.datasets.compression.source import CompressedSource, projected
from wavescale.datasets.config import DataConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.pairs.other_relations import WithNeighbours, other_relations
from wavescale.datasets.pairs.relation import choose_relation, relations_of
from wavescale.datasets.pairs.roles import BYTES_AN_EDGE, TEST, VALID, ends_of, read_pairs
from wavescale.datasets.source import GraphShape, Source
from wavescale.datasets.stacked import Stacked
from wavescale.datasets.typed.links import GraphParts
from wavescale.executor import InProcess

VERSION = 1
"""Raise it whenever the same pairs come to give another store."""
_PAIRS_AT_ONCE = 1 << 20


class View(NamedTuple):
    """The graph of the pairs up to a role, without one fold."""

    highest: int
    hidden: int = -1


class LinkSource(Stacked):
    """The heads, and then the tails if they are another type. Its edges are those of its `view`.

    At first that is the graph to predict from: every edge that the user has not marked as a test.
    """

    duplicates = "max"

    def __init__(self, parts: GraphParts, config: DataConfig, memory: str | None) -> None:
        relations = relations_of(parts.links)
        relation = choose_relation(relations, config.relation)
        self.triple, kinds = relation.triple, list(dict.fromkeys(relation.triple[::2]))
        needed = BYTES_AN_EDGE * relation.links.count
        Capacity.measure(InProcess(), memory).require(needed, f"Splitting {relation.name}")
        self.pairs, self.seed = read_pairs(relation, config), config.seed
        self.view = View(VALID if self.pairs.split == "given" else TEST)
        components = COMPONENTS if config.components is None else config.components
        self.ends: dict[str, CompressedSource] = {
            kind: projected(parts.nodes[kind], components, memory) for kind in kinds
        }
        self._beside = other_relations(relation, relations, config)
        super().__init__(config.name, types := self._types_in_view())
        pairs = self.pairs
        self._identity = digest(
            [
                VERSION,
                self.triple,
                pairs.split,
                [*pairs.first_times.values()],
                config.seed,
                components,
            ],
            [(each.graph_fingerprint(), each.normalize) for each in types],
            *(pairs.keys, pairs.roles, pairs.weights),
        )

    def __getstate__(self) -> dict[str, Any]:
        """Workers get the edges from the spill too."""
        return super().__getstate__() | {
            "shape": self.shape,
            "pairs": None,
            "ends": {},
            "_beside": [],
        }

    @property
    def first_tail(self) -> int:
        return self.first_nodes[-2]

    def seen_as(self, view: View) -> Self:
        other = copy.copy(self)
        vars(other).update(vars(self), view=view)
        vars(other).pop("shape", None)
        other.types = other._types_in_view()
        return other

    def _types_in_view(self) -> list[Source]:
        highest, hidden = self.view
        later = [
            t for role, t in self.pairs.first_times.items() if role > highest or role == hidden
        ]
        return [
            WithNeighbours(own, kind, along, highest, min(later, default=np.inf)) if along else own
            for kind, own in self.ends.items()
            for along in [[each for each in self._beside if kind in each.relation.triple[::2]]]
        ]

    def _shown(self, rows: slice) -> np.ndarray:
        roles = self.pairs.roles[rows]
        return (roles <= self.view.highest) & (roles != self.view.hidden)

    @cached_property
    def shape(self) -> GraphShape:
        edges, weighted = np.count_nonzero(self._shown(slice(None))), self.pairs.weights is not None
        return GraphShape(self.first_nodes[-1], int(edges), self.first_columns[-1], weighted)

    def graph_fingerprint(self) -> str:
        return self._identity

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return [Fragment(range(self.shape.edges), partial(LinkSource._edges, self))]

    def _edges(self) -> Iterator[Edges]:
        keys, weights = self.pairs.keys, self.pairs.weights
        for rows in slices(len(keys), _PAIRS_AT_ONCE):
            shown = self._shown(rows)
            own = None if weights is None else weights[rows][shown]
            yield Edges(*ends_of(keys[rows][shown]), own)

    def working_bytes(self) -> int:
        return super().working_bytes() + 16 * len(self.pairs.keys)
