"""The edges from one node type to another, whichever format they came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.fingerprints import File
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.source import Source
from wavescale.datasets.sparse_rows import Rows

PLAIN = "node", "edge", "node"
"""The names of the type and the relation, where the source gives none."""


class Links(ABC):
    """A table of edges, with one relation or several. Picklable, as a source is.

    Its nodes are numbered relation by relation: the head's, and then the tail's if that is another
    type. So each relation is a plain graph, and they lie side by side.
    """

    head: str
    name: str
    tail: str
    head_nodes: int
    tail_nodes: int
    count: int
    weighted: bool = False
    files: Sequence[File] = ()

    @property
    def key(self) -> str:
        """What it is known by in another snapshot."""
        return f"{self.head}__{self.name}__{self.tail}"

    @property
    def relations(self) -> list[str]:
        return [self.name]

    @property
    def tail_start(self) -> int:
        return 0 if self.head == self.tail else self.head_nodes

    @property
    def span(self) -> int:
        """The nodes of one relation."""
        return self.tail_start + self.tail_nodes

    @property
    def feature_names(self) -> list[str]:
        """For each feature of an edge, the column that it comes from."""
        return []

    @property
    def type_column(self) -> str | None:
        """The column that gives the relations."""
        return None

    @property
    def is_plain(self) -> bool:
        return not (self.type_column or self.feature_names)

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def fragments(self, size: int) -> list[Fragment[Edges]]:
        """As `Source.edge_fragments`."""

    def feature_batches(self) -> Iterator[Rows]:
        """A row for each edge."""
        return iter(())

    @property
    def has_splits(self) -> bool:
        return False

    def has_column(self, name: str) -> bool:
        return False

    def splits(self) -> np.ndarray:
        """int8 [splits, edges], as in `Labels`, if it `has_splits`."""
        raise NotImplementedError

    def times(self, column: str) -> np.ndarray:
        """float64 [edges], NaN where it is not known."""
        raise UserError("data.time_column is for tables: give the edges as one.")

    def encoding(self) -> dict[str, Any]:
        return {}

    def working_bytes(self) -> int:
        return 0


class OwnLinks(Links):
    """The edges of a plain source."""

    head, name, tail = PLAIN

    def __init__(self, source: Source) -> None:
        self._source, shape = source, source.shape
        self.head_nodes = self.tail_nodes = shape.nodes
        self.count, self.weighted, self.files = shape.edges, shape.weighted, source.files()

    def fingerprint(self) -> str:
        return self._source.graph_fingerprint()

    def fragments(self, size: int) -> list[Fragment[Edges]]:
        return self._source.edge_fragments(size)


class GraphParts(NamedTuple):
    """A graph before anything is chosen to be predicted."""

    nodes: dict[str, Source]
    """By type. Only their ids and features count."""
    links: list[Links]

    @classmethod
    def of_plain(cls, source: Source) -> "GraphParts":
        return cls({PLAIN[0]: source}, [OwnLinks(source)])
