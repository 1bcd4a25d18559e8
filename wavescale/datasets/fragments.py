"""The parts of a source that are read independently, and reading any range across them."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.spans import slices, spans

_COPIED_EDGES = 1 << 20


class Edges(NamedTuple):
    """Edges as listed: int32 ends known to be nodes, float32 weights finite and positive."""

    src: np.ndarray
    dst: np.ndarray
    weight: np.ndarray | None


@dataclass(frozen=True)
class Fragment[Batch]:
    """Consecutive edges or feature rows. Picklable, and readable alone, in any order."""

    span: range
    """Their numbers among all of the source's edges or nodes."""
    read: Callable[[], Iterable[Batch]]
    """Gives them in new arrays, of whatever length suits the format."""

    def pieces(self, size: int) -> list[range]:
        return [self.span[part] for part in slices(len(self.span), size)]


def read_edges(fragments: Sequence[Fragment[Edges]], spans: Sequence[range]) -> Iterator[Edges]:
    """The edges of each of the ascending `spans`, from only the fragments that have any of them."""
    batches = _batches(fragments, spans, lambda edges: [a for a in edges if a is not None])
    for src, dst, *weight in _recut(batches, spans):
        yield Edges(src, dst, weight[0] if weight else None)


def chained(
    tables: Iterable[tuple[Sequence[Fragment[Edges]], Callable[[Edges], Edges]]], weighted: bool
) -> list[Fragment[Edges]]:
    """The edges of several tables in a row, each renumbered by its picklable function."""
    fragments, start = [], 0
    for table, renumber in tables:
        for fragment in table:
            span = range(start, start := start + len(fragment.span))
            fragments.append(Fragment(span, partial(_renumbered, fragment, renumber, weighted)))
    return fragments


def _renumbered(
    fragment: Fragment[Edges], renumber: Callable[[Edges], Edges], weighted: bool
) -> Iterator[Edges]:
    for src, dst, weight in map(renumber, fragment.read()):
        lacking = weighted and weight is None
        yield Edges(src, dst, np.ones(len(src), np.float32) if lacking else weight)


def edge_copies(edges: Edges, span: range) -> Iterator[Edges]:
    """Reads a fragment of edges that are in memory."""
    for part in spans(len(span), _COPIED_EDGES):
        rows, (src, dst, weight) = slice(span[part.start], span.start + part.stop), edges
        yield Edges(
            src[rows].copy(), dst[rows].copy(), None if weight is None else weight[rows].copy()
        )


def read_rows(
    fragments: Sequence[Fragment[np.ndarray]], spans: Sequence[range]
) -> Iterator[np.ndarray]:
    """The same for rows of features."""
    for (rows,) in _recut(_batches(fragments, spans, lambda rows: [rows]), spans):
        yield rows


def _batches[Batch](
    fragments: Sequence[Fragment[Batch]],
    spans: Sequence[range],
    arrays_of: Callable[[Batch], list[np.ndarray]],
) -> Iterator[tuple[range, list[np.ndarray]]]:
    """Each fragment is read to its end, which is where a reader verifies its checksum."""
    for fragment in fragments:
        start, stop = fragment.span.start, fragment.span.stop
        following = bisect_right(spans, start, key=lambda span: span.stop)
        wanted = following < len(spans) and spans[following].start < stop
        if fragment.span and not wanted:  # An empty one is read to see that it is empty.
            continue
        for arrays in map(arrays_of, fragment.read()):
            rows = range(start, start := start + len(arrays[0]))
            if start > stop:
                break
            yield rows, arrays
        if start != stop:
            raise UserError("The graph's files changed while they were read. Repeat the command.")


def _recut(
    batches: Iterable[tuple[range, list[np.ndarray]]], spans: Sequence[range]
) -> Iterator[list[np.ndarray]]:
    """Parallel arrays for each span. The last ones wait for the end of `batches`."""
    chunk: list[np.ndarray] = []
    done = 0
    for rows, arrays in batches:
        while done < len(spans) and (span := spans[done]).start < rows.stop:
            if span == rows and all(array.flags.carray for array in arrays):
                chunk = arrays
            else:
                if span.start >= rows.start:
                    chunk = [np.empty((len(span), *a.shape[1:]), a.dtype) for a in arrays]
                first = max(span.start, rows.start)
                count = min(span.stop, rows.stop) - first
                for target, array in zip(chunk, arrays, strict=True):
                    target[first - span.start :][:count] = array[first - rows.start :][:count]
            if span.stop > rows.stop:
                break
            if (done := done + 1) < len(spans):
                yield chunk
    if spans:
        yield chunk
