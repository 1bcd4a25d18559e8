"""A node type's features, followed by what its edges say, relation by relation."""

from collections.abc import Iterable, Iterator, Sequence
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
from wavescale.filters.schema import Schema

SIGNATURE_COLUMNS = 64
DEGREE_SCALE = 0.25
"""Keeps a count from outweighing a whole vector of length 1 beside it."""
_FEW_RELATIONS = 8
"""With more, edges out and in are not counted apart: every channel repeats those columns."""


class Role(NamedTuple):
    """One type's part in one relation."""

    relation: int
    sides: tuple[int, ...]
    """0 for the edges that start there, and 1 for those that end there."""
    one_way: bool
    """Whether the two sides are also counted apart."""

    @property
    def counts(self) -> int:
        """Its columns of counts."""
        return 1 + 2 * self.one_way


def roles(schema: Schema) -> dict[str, list[Role]]:
    """Those of each type, in the order of their features."""
    found: dict[str, list[Role]] = {kind: [] for kind in schema.types}
    few = len(schema.relations) <= _FEW_RELATIONS
    for at, (head, _, tail, one_way) in enumerate(schema.relations):
        if head == tail:
            found[head].append(Role(at, (0, 1), one_way and few))
        else:
            found[head].append(Role(at, (0,), False))
            found[tail].append(Role(at, (1,), False))
    return found


class End(NamedTuple):
    role: Role
    census: Census
    start: int
    """The type's first node, as the `Links` number them."""

    @property
    def width(self) -> int:
        return self.role.counts + len(self.role.sides) * len(self.census.links.feature_names)

    def blocks(self, rows: range) -> list[Rows]:
        """The logarithms of the edges' counts, and the means of their features."""
        census, first, stop = self.census, self.start + rows.start, self.start + rows.stop
        each = census.degrees[self.role.sides, first:stop]
        counts = np.stack([each.sum(0), *(each if self.role.one_way else ())], 1)
        degrees = (DEGREE_SCALE * np.log1p(counts)).astype(np.float32)
        shifts = [side * census.nodes for side in self.role.sides if census.links.feature_names]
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
        ids = self.ids()
        return signatures(rows if ids is None else ids[rows.start : rows.stop].to_pylist())


def signatures(ids: Iterable[object]) -> np.ndarray:
    """Random signs from the ids, so that a node has the same in every snapshot."""
    hashes = b"".join(xxhash.xxh3_64_digest(str(each).encode()) for each in ids)
    bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(-1, SIGNATURE_COLUMNS)
    return bits * np.float32(2) - np.float32(1)


def identity_of(*parts: object) -> str:
    return digest(SIGNATURE_COLUMNS, DEGREE_SCALE, _FEW_RELATIONS, *parts)
