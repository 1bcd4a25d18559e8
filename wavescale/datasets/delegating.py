"""A source that is another one, except where a subclass says otherwise."""

from typing import Any

import numpy as np
import pyarrow as pa

from wavescale.datasets.fingerprints import File
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.source import GraphShape, Labels, Source


class Delegating(Source):
    def __init__(self, inner: Source) -> None:
        self.inner, self.related = inner, inner.related
        self.name, self.normalize, self.duplicates = inner.name, inner.normalize, inner.duplicates

    @property
    def shape(self) -> GraphShape:
        return self.inner.shape

    def graph_fingerprint(self) -> str:
        return self.inner.graph_fingerprint()

    def label_fingerprint(self) -> str:
        return self.inner.label_fingerprint()

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return self.inner.edge_fragments(size)

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return self.inner.feature_fragments(size)

    def labels(self) -> Labels | None:
        return self.inner.labels()

    def ids(self) -> pa.ChunkedArray | None:
        return self.inner.ids()

    def files(self) -> list[File]:
        return self.inner.files()

    def needs_float32(self) -> bool:
        return self.inner.needs_float32()

    def working_bytes(self) -> int:
        return self.inner.working_bytes()

    def encoding(self) -> dict[str, Any]:
        return self.inner.encoding()
