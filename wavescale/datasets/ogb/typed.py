"""OGB's layout for several node types, as a typed source."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import File, digest
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.ogb.layout import NodeType, Relation
from wavescale.datasets.ogb.matrices import stream_bytes
from wavescale.datasets.ogb.source import OgbSource
from wavescale.datasets.source import GraphShape
from wavescale.datasets.typed.links import GraphParts, Links
from wavescale.datasets.typed.matching import choose_target
from wavescale.datasets.typed.source import TypedSource


def with_types(folder: OgbSource, encoding: dict[str, Any] | None) -> TypedSource:
    layout, config = folder.layout, folder.config
    types = [kind.name for kind in layout.types]
    labelled = [layout.types[0].name] * (layout.labels is not None)
    target = choose_target(config, types, labelled, encoding)
    if labelled not in ([], [target]):
        raise UserError(f"The labels in {folder.folder} are those of {labelled[0]}, not {target}.")
    return TypedSource(config, *ogb_parts(folder, target), folder.memory, encoding)


def ogb_parts(folder: OgbSource, first: str | None = None) -> GraphParts:
    types = sorted(folder.layout.types, key=lambda kind: kind.name != first)
    links: list[Links] = [_Links(folder, relation) for relation in folder.layout.relations]
    return GraphParts({kind.name: _Nodes(folder, kind) for kind in types}, links)


class _Nodes(Delegating):
    """Only the target's labels are asked for."""

    inner: OgbSource

    def __init__(self, folder: OgbSource, kind: NodeType) -> None:
        super().__init__(folder)
        self._count, self._matrix = kind.count, kind.features

    @property
    def shape(self) -> GraphShape:
        return GraphShape(self._count, 0, self._matrix.width if self._matrix else 0, False)

    def graph_fingerprint(self) -> str:
        return digest(self._count, self._matrix and self._matrix.fingerprint())

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return []

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        if self._matrix is None:
            return []
        read = partial(self.inner.features_of, self._matrix, self._count, "nodes")
        return [Fragment(range(self._count), read)]

    def working_bytes(self) -> int:
        return min(stream_bytes(self.inner.memory), 16 * self._count * self.shape.features)


class _Links(Links):
    def __init__(self, folder: OgbSource, relation: Relation) -> None:
        self._folder, self._relation = folder, relation
        self.head, self.name, self.tail = relation.head.name, relation.name, relation.tail.name
        self.head_nodes, self.tail_nodes = relation.head.count, relation.tail.count
        self.count, self.files = relation.count, [File.local(relation.ends.path)]

    def fingerprint(self) -> str:
        return digest(self.count, self._relation.ends.fingerprint())

    def fragments(self, size: int) -> list[Fragment[Edges]]:
        return [Fragment(range(self.count), self._batches)]

    def _batches(self) -> Iterator[Edges]:
        head, tail = self._relation.head, self._relation.tail
        for src, dst, _ in self._folder.edges_of(self._relation):
            yield Edges(src - head.start, dst + (self.tail_start - tail.start), None)

    def working_bytes(self) -> int:
        return min(stream_bytes(self._folder.memory), 32 * self.count)
