"""Readers produce pieces of whatever length suits their format; these cut them to order."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.source import Edges


def edge_chunks(pieces: Iterable[Edges], total: int, length: int) -> Iterator[Edges]:
    arrays = ([array for array in piece if array is not None] for piece in pieces)
    for src, dst, *weight in _recut(arrays, total, length):
        yield Edges(src, dst, weight[0] if weight else None)


def row_chunks(pieces: Iterable[np.ndarray], total: int, length: int) -> Iterator[np.ndarray]:
    for (rows,) in _recut(([piece] for piece in pieces), total, length):
        yield rows


def _recut(
    pieces: Iterable[Sequence[np.ndarray]], total: int, length: int
) -> Iterator[list[np.ndarray]]:
    """Parallel arrays of `total` rows as new ones of `length` rows, the last ones shorter.

    The last chunk waits for the end of `pieces`, which is where a reader verifies its checksum.
    """
    chunk: list[np.ndarray] = []
    done = 0
    for piece in pieces:
        if done + len(piece[0]) > total:
            done += len(piece[0])
            break
        while len(piece[0]):
            if not (filled := done % length):
                rows = min(length, total - done)
                chunk = [np.empty((rows, *array.shape[1:]), array.dtype) for array in piece]
            count = min(length - filled, len(piece[0]))
            for target, array in zip(chunk, piece, strict=True):
                target[filled : filled + count] = array[:count]
            piece, done = [array[count:] for array in piece], done + count
            if done % length == 0 and done < total:
                yield chunk
    if done != total:
        raise UserError("The graph's files changed while they were read. Repeat the command.")
    if total:
        yield chunk
