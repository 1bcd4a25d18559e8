"""Choosing one relation of a graph, and reading its edges."""

from typing import NamedTuple

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.datasets.fragments import Edges, read_edges
from wavescale.datasets.typed.links import Links

_PIECE = 1 << 22


class Chosen(NamedTuple):
    links: Links
    number: int
    """Among the table's relations."""

    @property
    def triple(self) -> tuple[str, str, str]:
        return self.links.head, self.links.relations[self.number], self.links.tail

    @property
    def name(self) -> str:
        return "__".join(self.triple)

    def read(self) -> tuple[Edges, np.ndarray | slice]:
        """Its edges, numbered as the first relation's are, and their rows in the table."""
        links = self.links
        if not links.count:
            return Edges(np.empty(0, np.int32), np.empty(0, np.int32), None), slice(0)
        (edges,) = read_edges(links.fragments(_PIECE), [range(links.count)])
        if len(links.relations) == 1:
            return edges, slice(None)
        rows = np.flatnonzero(edges.src // links.span == self.number)
        src, dst = (ends[rows] % links.span for ends in edges[:2])
        return Edges(src, dst, None if edges.weight is None else edges.weight[rows]), rows


def relations_of(tables: list[Links]) -> list[Chosen]:
    return [Chosen(links, at) for links in tables for at in range(len(links.relations))]


def choose_relation(relations: list[Chosen], wanted: str | None) -> Chosen:
    if wanted:
        found = [
            each
            for each in relations
            if wanted.casefold() in (each.name.casefold(), each.triple[1].casefold())
        ]
    else:
        split = [each for each in relations if each.links.has_splits] or relations
        found = [each for each in split if not each.triple[1].startswith("rev_")] or split
    if len(found) == 1:
        return found[0]
    problem = "has several relations" if found else f"has no relation {wanted}"
    raise UserError(
        f"The graph {problem}. Name the one to predict with data.relation: "
        f"{listing([each.name for each in found or relations], 20)}."
    )
