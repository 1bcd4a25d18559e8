"""Readers produce pieces of whatever length suits their format; these cut them to order."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from wavescale.datasets.source import Edges


def edge_chunks(pieces: Iterable[Edges], length: int) -> Iterator[Edges]:
    arrays = ([array for array in piece if array is not None] for piece in pieces)
    for src, dst, *weight in _recut(arrays, length):
        yield Edges(src, dst, weight[0] if weight else None)


def row_chunks(pieces: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    for (rows,) in _recut(([piece] for piece in pieces), length):
        yield rows


def _recut(pieces: Iterable[Sequence[np.ndarray]], length: int) -> Iterator[list[np.ndarray]]:
    """Parallel arrays in chunks of `length` rows, the last one shorter."""
    held: list[list[np.ndarray]] = []
    count = 0
    for piece in pieces:
        start = 0
        while start < len(piece[0]):
            held.append([array[start : start + length - count] for array in piece])
            start, count = start + len(held[-1][0]), count + len(held[-1][0])
            if count == length:
                yield _joined(held)
                count = 0
    if held:
        yield _joined(held)


def _joined(held: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Empties `held`, so that the pieces are freed while their chunk is in use."""
    chunk = [np.concatenate(arrays) for arrays in zip(*held, strict=True)]
    held.clear()
    return chunk
