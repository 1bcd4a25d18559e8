"""Building the symmetric adjacency out of core.

Each piece of edges is dealt, in both directions, into buckets of rows. Each block of rows then
collects its bucket from every piece, sorts it and merges repeats.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numba import njit

from wavescale.common.errors import UserError
from wavescale.executor import Executor
from wavescale.filters.graph import IN, OUT
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.edge_pieces import EdgePieces
from wavescale.store.files import from_vector, write_table
from wavescale.store.manifest import Block
from wavescale.store.order import NodeOrder

_COARSE_BITS = 8


def block_starts(ends: np.ndarray, entries: int) -> list[int]:
    """Where blocks of about `entries` entries start, given each row's count; and n at the end."""
    before = np.cumsum(ends, dtype=np.int64)
    before += np.arange(len(ends), dtype=np.int32)  # A row costs memory even if it is empty.
    starts = np.searchsorted(before, np.arange(entries, before[-1], entries))
    return sorted({0, *starts.tolist(), len(ends)})


def build_adjacency(
    attempt: Attempt,
    executor: Executor,
    edges: EdgePieces,
    order: NodeOrder,
    starts: list[int],
    threads: int,
) -> list[Block]:
    builder = _Builder(attempt, edges, order, np.array(starts))
    blocks = [attempt.receipt(builder.name("block", index)) for index in range(len(starts) - 1)]
    pending = [index for index, block in enumerate(blocks) if block is None]
    if pending:
        present = attempt.spill.names()
        undealt = [s for s in edges.spans if not present.issuperset(builder.names(s))]
        with attempt.stage("reading"):
            edges.load(undealt)  # Again, if an earlier attempt held them in memory.
        buckets = attempt.run("bucketing", executor, builder.deal, edges.spans, threads)
        table = np.array(buckets, np.int64).reshape(len(buckets), len(starts))
        items = [(index, table[:, index : index + 2]) for index in pending]
        merged = attempt.run("adjacency", executor, builder.merge, items, threads)
        for index, block in zip(pending, merged, strict=True):
            blocks[index] = block
    with attempt.stage("adjacency"):
        attempt.spill.drop(name for span in edges.spans for name in builder.names(span))
    return blocks


@dataclass
class _Builder:
    attempt: Attempt
    edges: EdgePieces
    order: NodeOrder
    starts: np.ndarray

    def name(self, kind: str, index: int) -> str:
        return f"{kind}-{self.order.key}-{index}"

    def names(self, span: range) -> list[str]:
        """A dealt piece's arrays, in the order in which they are written."""
        kinds = ["weights"] * self.edges.source.shape.weighted + ["keys", "buckets"]
        return [self.name(kind, span.start) for kind in kinds]

    def deal(self, span: range) -> np.ndarray:
        """Bucket a piece's entries, and return where each bucket starts."""
        spill, names = self.attempt.spill, self.names(span)
        if all(map(spill.has, names)):
            return spill.get(names[-1], np.int64, 0, len(self.starts))
        src, dst, weight = self.edges.get(span)
        keys = np.empty(2 * len(span), np.int64)
        listed = np.empty(0, np.float32) if weight is None else np.ascontiguousarray(weight)
        weights = np.empty(2 * len(listed), np.float32)
        position = self.order.positions()
        coarse = np.searchsorted(
            self.starts, np.arange(0, len(position), 1 << _COARSE_BITS), "right"
        )
        rows, columns = position.take(src), position.take(dst)
        buckets = _deal(rows, columns, listed, self.starts, coarse - 1, keys, weights)
        arrays: list[np.ndarray] = [weights, keys, buckets]
        for name, values in zip(names, arrays[-len(names) :], strict=True):
            spill.put(name, values)
        self.edges.drop(span)
        return buckets

    def merge(self, item: tuple[int, np.ndarray]) -> Block:
        index, buckets = item
        return self.attempt.once(self.name("block", index), partial(self._write, index, buckets))

    def _collect(self, kind: str, dtype: type, buckets: np.ndarray) -> np.ndarray:
        values: np.ndarray = np.empty(int((buckets[:, 1] - buckets[:, 0]).sum()), dtype)
        filled = 0
        for span, (start, stop) in zip(self.edges.spans, buckets.tolist(), strict=True):
            target = values[filled : filled + stop - start]
            self.attempt.spill.read_into(self.name(kind, span.start), start, target)
            filled += len(target)
        return values

    def _write(self, index: int, buckets: np.ndarray) -> Block:
        source, (start, stop) = self.edges.source, self.starts[index : index + 2].tolist()
        keys, add = self._collect("keys", np.int64, buckets), source.duplicates == "sum"
        if source.shape.weighted:
            ascending = keys.argsort()
            keys, weights = (
                keys[ascending],
                self._collect("weights", np.float32, buckets)[ascending],
            )
        else:
            keys.sort()
            weights = np.ones(len(keys) * add, np.float32)
        offsets, degree = np.zeros(stop - start + 1, np.int64), np.zeros(stop - start, np.float64)
        columns, directions = np.empty(len(keys), np.int32), np.empty(len(keys), np.uint8)
        count = _merge(keys, weights, add, offsets, degree, columns, directions)
        if degree.max() > np.finfo(np.float32).max:
            raise UserError("The weights at one node add up beyond float32: scale them down.")
        directions = directions[:count]
        fields = {
            "node": from_vector(columns[:count]),
            "outgoing": from_vector(directions != IN),
            "incoming": from_vector(directions != OUT),
        }
        if source.shape.weighted or add:
            fields["weight"] = from_vector(weights[:count])
        entries = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        table = {
            "degree": degree.astype(np.float32),
            "neighbours": pa.LargeListArray.from_arrays(from_vector(offsets), entries),
        }
        file = write_table(self.attempt.folder, f"graph/adjacency-{index:05}", table)
        one_way = int(np.count_nonzero(directions != OUT | IN))
        return Block(start=start, entries=count, one_way=one_way, file=file)


@njit(nogil=True, cache=True)
def _deal(
    rows: np.ndarray,
    columns: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    coarse: np.ndarray,
    keys: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """A counting sort of the keys `row within its block << 33 | column << 2 | direction`."""
    cursors = np.zeros(len(starts) + 1, np.int64)
    for edge in range(len(rows)):
        if rows[edge] != columns[edge]:
            cursors[_block_of(rows[edge], starts, coarse) + 2] += 1
            cursors[_block_of(columns[edge], starts, coarse) + 2] += 1
    for block in range(len(starts)):
        cursors[block + 1] += cursors[block]
    for edge in range(len(rows)):
        u, v = np.int64(rows[edge]), np.int64(columns[edge])
        for row, rest in ((u, v << 2 | OUT), (v, u << 2 | IN)):
            if u != v:
                block = _block_of(row, starts, coarse)
                at = cursors[block + 1]
                cursors[block + 1] = at + 1
                keys[at] = (row - starts[block]) << 33 | rest
                if len(listed):
                    weights[at] = listed[edge]
    return cursors[:-1]


@njit(inline="always")
def _block_of(row: np.int64, starts: np.ndarray, coarse: np.ndarray) -> int:
    block = coarse[np.uint32(row) >> np.uint32(_COARSE_BITS)]
    while starts[block + 1] <= row:
        block += 1
    return block


@njit(nogil=True, cache=True)
def _merge(
    keys: np.ndarray,
    weights: np.ndarray,
    add: bool,
    offsets: np.ndarray,
    degree: np.ndarray,
    columns: np.ndarray,
    directions: np.ndarray,
) -> int:
    """Turn sorted keys into rows without repeats, compacting `weights` in place."""
    count = at = 0
    while at < len(keys):
        entry, direction, weight = keys[at] >> 2, 0, 0.0 if len(weights) else 1.0
        while at < len(keys) and keys[at] >> 2 == entry:
            direction |= keys[at] & 3
            if len(weights):
                weight = weight + weights[at] if add else max(weight, np.float64(weights[at]))
            at += 1
        columns[count], directions[count] = entry & 0x7FFFFFFF, direction
        if len(weights):
            weights[count] = weight
        offsets[(entry >> 31) + 1] += 1
        degree[entry >> 31] += weight
        count += 1
    for row in range(len(degree)):
        offsets[row + 1] += offsets[row]
    return count
