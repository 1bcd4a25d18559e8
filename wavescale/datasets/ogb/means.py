"""Features for nodes that have none: the mean over their edges' features, or their neighbours'.

The work goes through files of a few columns each, so that memory holds only one such block.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
from numba import njit

from wavescale.common.spans import spans
from wavescale.datasets.fragments import Edges, Fragment, read_edges, read_rows
from wavescale.datasets.ogb.layout import Layout, Relation
from wavescale.datasets.ogb.matrices import Matrix
from wavescale.datasets.source import GraphShape

PIECE_ROWS = 2**18


@dataclass(frozen=True)
class NeighbourMeans:
    layout: Layout
    shape: GraphShape
    edges_of: Callable[[Relation], Iterator[Edges]]
    features_of: Callable[[Matrix, int, str], Iterator[np.ndarray]]

    def rows(self, chunk: int, scratch: Path, memory: int) -> Iterator[np.ndarray]:
        """The features of all nodes, `chunk` rows at a time."""
        nodes, features = self.shape.nodes, self.shape.features
        step = max(1, memory // 10 // (12 * nodes))
        blocks = [slice(at, min(at + step, features)) for at in range(0, features, step)]
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            folder = Path(name)
            typed = len(self.layout.types) > 1
            means = self._over_types(blocks, folder) if typed else self._over_edges(blocks)
            for block, values in zip(blocks, means, strict=True):
                values.astype(np.float32).tofile(folder / str(block.start))
            for rows in spans(nodes, chunk):
                yield np.hstack([_read_block(folder, block, rows) for block in blocks])

    def _over_edges(self, blocks: list[slice]) -> Iterator[np.ndarray]:
        (relation,) = self.layout.relations
        assert relation.features is not None
        whole, pieces = range(relation.count), spans(relation.count, PIECE_ROWS)
        ends = Fragment(whole, partial(self.edges_of, relation))
        features = partial(self.features_of, relation.features, relation.count, "edges")
        for block in blocks:
            sums, counts = self._zeros(block)
            columns = Fragment(whole, partial(map, itemgetter(np.s_[:, block]), features()))
            for edges, values in zip(
                read_edges([ends], pieces), read_rows([columns], pieces), strict=True
            ):
                own_rows = np.arange(len(values), dtype=np.int32)
                _add_rows(sums, counts, edges.src, values, own_rows)
                _add_rows(sums, counts, edges.dst, values, own_rows)
            sums /= np.maximum(counts, 1)[:, None]
            yield sums

    def _over_types(self, blocks: list[slice], folder: Path) -> Iterator[np.ndarray]:
        """Outwards from the types that have features: in mag, authors before institutions."""
        self._spill(blocks, folder)
        for block in blocks:
            values = _read_block(folder, block, range(self.shape.nodes))
            sums, counts = self._zeros(block)
            done = {kind.name for kind in self.layout.types if kind.features}
            while frontier := [
                (index, relation)
                for index, relation in enumerate(self.layout.relations)
                if (relation.head.name in done) != (relation.tail.name in done)
            ]:
                for index, relation in frontier:
                    for pairs in _read_pairs(folder / f"edges{index}", relation.count):
                        giver, taker = pairs if relation.head.name in done else pairs[::-1]
                        _add_rows(sums, counts, taker, values, giver)
                ends = (kind for _, each in frontier for kind in (each.head, each.tail))
                for kind in [kind for kind in ends if kind.name not in done]:
                    rows = slice(kind.start, kind.start + kind.count)
                    np.divide(sums[rows], np.maximum(counts[rows], 1)[:, None], out=values[rows])
                    done.add(kind.name)
            yield values

    def _spill(self, blocks: list[slice], folder: Path) -> None:
        for index, relation in enumerate(self.layout.relations):
            if not (relation.head.features and relation.tail.features):
                pairs = (np.stack(edges[:2], axis=1) for edges in self.edges_of(relation))
                _append(folder / f"edges{index}", pairs)
        for kind in self.layout.types:
            pieces = self.features_of(kind.features, kind.count, "nodes") if kind.features else ()
            for piece in pieces:
                for block in blocks:
                    _append(folder / str(block.start), [piece[:, block]])
            for block in blocks:
                with (folder / str(block.start)).open("ab") as file:
                    file.truncate(4 * (kind.start + kind.count) * (block.stop - block.start))

    def _zeros(self, block: slice) -> tuple[np.ndarray, np.ndarray]:
        nodes = self.shape.nodes
        return np.zeros((nodes, block.stop - block.start)), np.zeros(nodes, np.int64)


def _append(path: Path, pieces: Iterable[np.ndarray]) -> None:
    with path.open("ab") as file:
        for piece in pieces:
            file.write(np.ascontiguousarray(piece).data)


def _read_block(folder: Path, block: slice, rows: range) -> np.ndarray:
    path, width = folder / str(block.start), block.stop - block.start
    values = np.fromfile(path, np.float32, len(rows) * width, offset=4 * rows.start * width)
    return values.reshape(len(rows), width)


def _read_pairs(path: Path, count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, PIECE_ROWS):
        pairs = np.fromfile(path, np.int32, 2 * min(PIECE_ROWS, count - start), offset=8 * start)
        yield np.ascontiguousarray(pairs.reshape(-1, 2).T)


@njit(nogil=True, cache=True)
def _add_rows(
    sums: np.ndarray, counts: np.ndarray, takers: np.ndarray, values: np.ndarray, givers: np.ndarray
) -> None:
    for i in range(len(takers)):
        total, row = sums[takers[i]], values[givers[i]]
        counts[takers[i]] += 1
        for column in range(len(row)):
            total[column] += row[column]
