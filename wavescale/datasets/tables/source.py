"""An edge table and a node table as a plain graph."""

from collections.abc import Iterator
from dataclasses import replace

from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import File, digest
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.source import GraphShape
from wavescale.datasets.sparse_rows import Rows
from wavescale.datasets.tables.edges import EdgeTable
from wavescale.datasets.tables.nodes import NodeTable
from wavescale.datasets.tables.surveys_kept import VERSION


class TableSource(Delegating):
    inner: NodeTable

    def __init__(self, nodes: NodeTable, edges: EdgeTable) -> None:
        super().__init__(nodes)
        self._edges = edges

    @property
    def shape(self) -> GraphShape:
        return replace(self.inner.shape, edges=self._edges.count, weighted=self._edges.weighted)

    def graph_fingerprint(self) -> str:
        return digest(VERSION, self._edges.content, self._edges.columns, self.inner.content)

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return self._edges.fragments(size)

    def feature_batches(self) -> Iterator[Rows]:
        return self.inner.feature_batches()

    def files(self) -> list[File]:
        return [*self.inner.files(), *self._edges.files]

    def working_bytes(self) -> int:
        return self.inner.working_bytes() + self._edges.working_bytes()
