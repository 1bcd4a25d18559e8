"""A node type's features, followed by what its edges say, relation by relation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash

from wavescale.common.spans import spans
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Fragment
from wavescale.datasets.source import GraphShape, Source
from wavescale.datasets.sparse_rows import BATCH_CELLS, Rows, joined
from wavescale.datasets.typed.census import Census

SIGNATURE_COLUMNS = 64
DEGREE_SCALE = 0.25
"""Keeps a count from outweighing a whole vector of length 1 beside it."""


class End(NamedTuple):
    """One type's part in one relation."""

    census: Census
    start: int
    """Its first node, as the `Links` number them."""
    sides: tuple[int, ...]
    """0 for the edges that start there, and 1 for those that end there."""
    one_way: bool
    """Whether the two sides are also counted apart."""

    @property
    def width(self) -> int:
        return 1 + 2 * self.one_way + len(self.sides) * len(self.census.links.feature_names)

    def blocks(self, rows: range) -> list[Rows]:
        """The logarithms of the edges' counts, and the means of their features."""
        census, first, stop = self.census, self.start + rows.start, self.start + rows.stop
        each = census.degrees[self.sides, first:stop]
        counts = np.stack([each.sum(0), *(each if self.one_way else ())], 1)
        degrees = (DEGREE_SCALE * np.log1p(counts)).astype(np.float32)
        shifts = [side * census.nodes for side in self.sides if census.links.feature_names]
        return [degrees, *(census.means[first + shift : stop + shift] for shift in shifts)]


class WithEnds(Delegating):
    """With `signed`, each node also has random signs, by which its neighbours can tell it."""

    def __init__(self, nodes: Source, ends: Sequence[End], signed: bool, identity: str) -> None:
        super().__init__(nodes)
        self.ends, self._signed, self._identity = ends, signed, identity

    @property
    def shape(self) -> GraphShape:
        more = sum(end.width for end in self.ends) + self._signed * SIGNATURE_COLUMNS
        return replace(self.inner.shape, features=self.inner.shape.features + more)

    def graph_fingerprint(self) -> str:
        return self._identity

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return [Fragment(range(self.shape.nodes), self.dense_feature_batches)] * bool(
            self.shape.features
        )

    def feature_batches(self) -> Iterator[Rows]:
        start, step = (
            0,
            max(BATCH_CELLS // (self.shape.features - self.inner.shape.features + 1), 1),
        )
        if not self.inner.shape.features:
            yield from (self._after([], rows) for rows in spans(self.shape.nodes, step))
            return
        for own in self.inner.feature_batches():
            for part in spans(own.shape[0], step):
                rows = range(start, start := start + len(part))
                yield self._after([own[part.start : part.stop]], rows)

    def _after(self, own: list[Rows], rows: range) -> Rows:
        signs = [self._signature(rows)] if self._signed else []
        return joined(
            [*own, *signs, *(block for end in self.ends for block in end.blocks(rows))], 1
        )

    def _signature(self, rows: range) -> np.ndarray:
        """From the ids, so that a node has the same in every snapshot."""
        ids = self.ids()
        names = rows if ids is None else ids[rows.start : rows.stop].to_pylist()
        hashes = b"".join(xxhash.xxh3_64_digest(str(name).encode()) for name in names)
        bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(len(rows), -1)
        return bits * np.float32(2) - np.float32(1)


def identity_of(*parts: object) -> str:
    return digest(SIGNATURE_COLUMNS, DEGREE_SCALE, *parts)
