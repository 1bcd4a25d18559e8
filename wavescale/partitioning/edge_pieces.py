"""The source's edges, in pieces that any task can read again."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from wavescale.common.progress import Progress, track
from wavescale.common.threads import read_ahead
from wavescale.datasets import Edges, RandomAccessSource, Source
from wavescale.datasets.fragments import Fragment, read_edges
from wavescale.datasets.sharing import repays_sharing, share
from wavescale.executor import Executor
from wavescale.partitioning.spill import Spill

_FIELDS: dict[str, type] = {"src": np.int32, "dst": np.int32, "weight": np.float32}


class EdgePieces:
    def __init__(self, source: Source, spill: Spill, size: int, scope: str = "") -> None:
        """`scope` tells the arrays of several sources in one spill apart."""
        self.source, self.spill, self.size, self.scope = source, spill, size, scope
        self.spans = [span for each in source.edge_fragments(size) for span in each.pieces(size)]

    def is_shared(self, executor: Executor) -> bool:
        """Whether `load` hands the reading to the workers."""
        if isinstance(self.source, RandomAccessSource):
            return False
        fragments = self.source.edge_fragments(self.size)
        return repays_sharing(executor, len(fragments), 2 * self.source.shape.edges)

    def load(self, wanted: list[range], executor: Executor) -> None:
        """Spill those of the `wanted` pieces that are not there, from the fragments they lie in."""
        present = self.spill.names()
        missing = [span for span in wanted if not present.issuperset(self._names(span))]
        if not missing or isinstance(self.source, RandomAccessSource):
            return
        fragments = self.source.edge_fragments(self.size)
        if self.is_shared(executor):
            jobs = [
                partial(self._spill, [fragment], own)
                for fragment in fragments
                if (own := [span for span in missing if span.start in fragment.span])
            ]
            share(executor, jobs, self.source.files(), "Reading edges")
        else:
            with Progress("Reading edges", sum(map(len, missing)), "edge") as progress:
                self._spill(fragments, missing, progress.advance)

    def _spill(
        self,
        fragments: list[Fragment[Edges]],
        spans: list[range],
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        for span, piece in zip(spans, read_edges(fragments, spans), strict=True):
            for name, values in zip(self._names(span), piece, strict=False):
                if values is not None:
                    self.spill.put(name, values)
            advance(len(span))

    def get(self, span: range) -> Edges:
        self.spill.check()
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
        pieces = read_ahead(map(self.get, self.spans))
        return track(pieces, "Scanning edges", len(self.spans), "piece")

    @property
    def _dtypes(self) -> list[type]:
        return list(_FIELDS.values())[: 2 + self.source.shape.weighted]

    def _names(self, span: range) -> list[str]:
        fields = list(_FIELDS)[: len(self._dtypes)]
        return [f"{self.scope}{name}-{span.start}-{span.stop}" for name in fields]
