"""The source's edges, in pieces that any task can read again."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavescale.common.progress import Progress
from wavescale.common.spans import spans
from wavescale.common.threads import read_ahead
from wavescale.datasets import Edges, RandomAccessSource, Source
from wavescale.datasets.fragments import read_edges
from wavescale.partitioning.spill import Spill

_FIELDS: dict[str, type] = {"src": np.int32, "dst": np.int32, "weight": np.float32}


@dataclass
class EdgePieces:
    source: Source
    spill: Spill
    size: int

    @property
    def spans(self) -> list[range]:
        return spans(self.source.shape.edges, self.size)

    def load(self, wanted: list[range]) -> None:
        """Spill those of the `wanted` pieces that are not there, from the fragments they lie in."""
        present = self.spill.names()
        missing = [span for span in wanted if not present.issuperset(self._names(span))]
        if not missing or isinstance(self.source, RandomAccessSource):
            return
        pieces = read_edges(self.source.edge_fragments(self.size), missing)
        with Progress("Reading edges", sum(map(len, missing)), "edge") as progress:
            for span, piece in zip(missing, pieces, strict=True):
                for name, values in zip(self._names(span), piece, strict=False):
                    if values is not None:
                        self.spill.put(name, values)
                progress.advance(len(span))

    def get(self, span: range) -> Edges:
        if isinstance(self.source, RandomAccessSource):
            src, dst, weight = self.source.edge_range(span.start, span.stop)
            return Edges(np.ascontiguousarray(src), np.ascontiguousarray(dst), weight)
        src, dst, *weights = (
            self.spill.get(name, dtype, 0, len(span))
            for name, dtype in zip(self._names(span), self._dtypes, strict=True)
        )
        return Edges(src, dst, weights[0] if weights else None)

    def drop(self, span: range) -> None:
        self.spill.drop(self._names(span))

    def __iter__(self) -> Iterator[Edges]:
        return read_ahead(map(self.get, self.spans))

    @property
    def _dtypes(self) -> list[type]:
        return list(_FIELDS.values())[: 2 + self.source.shape.weighted]

    def _names(self, span: range) -> list[str]:
        return [f"{name}-{span.start}" for name in list(_FIELDS)[: len(self._dtypes)]]
