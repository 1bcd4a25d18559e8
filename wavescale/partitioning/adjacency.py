"""Building the symmetric adjacency out of core.

Each piece of edges is dealt, in both directions, into buckets of rows. Each block of rows then
collects its bucket from every piece, sorts it and merges repeats.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Protocol

import numpy as np
import pyarrow as pa

from wavescale.common.compiling import repays_numba
from wavescale.common.errors import UserError
from wavescale.executor import Executor, InProcess
from wavescale.filters.graph import IN, OUT
from wavescale.partitioning import adjacency_plain
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.edge_pieces import EdgePieces
from wavescale.store.files import from_vector, write_table
from wavescale.store.manifest import Block


class Order(Protocol):
    key: str

    def positions(self) -> np.ndarray:
        """int32: the row of each of the source's nodes."""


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
    order: Order,
    starts: list[int],
    threads: int,
    origins: Sequence[int] = (0,),
) -> list[Block]:
    """Graphs that lie side by side begin at `origins`, and each numbers its own nodes from 0."""
    builder = _Builder(attempt, edges, order, np.array(starts), origins)
    blocks = [attempt.receipt(builder.name("block", index)) for index in range(len(starts) - 1)]
    pending = [index for index, block in enumerate(blocks) if block is None]
    if pending:
        present = attempt.spill.names()
        undealt = [s for s in edges.spans if not present.issuperset(builder.names(s))]
        with attempt.stage("reading"):
            edges.load(undealt, InProcess())  # Again, if an earlier attempt held them in memory.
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
    order: Order
    starts: np.ndarray
    origins: Sequence[int]

    @property
    def _steps(self) -> ModuleType:
        shape = self.edges.source.shape
        if not repays_numba(shape.nodes, shape.edges):
            return adjacency_plain
        from wavescale.partitioning import adjacency_kernels

        return adjacency_kernels

    def name(self, kind: str, *numbers: int) -> str:
        return "-".join([kind, self.order.key, *map(str, numbers)])

    def names(self, span: range) -> list[str]:
        """A dealt piece's arrays, in the order in which they are written."""
        kinds = ["weights"] * self.edges.source.shape.weighted + ["keys", "buckets"]
        return [self.name(kind, span.start, span.stop) for kind in kinds]

    def deal(self, span: range) -> np.ndarray:
        """Bucket a piece's entries, and return where each bucket starts."""
        spill, names = self.attempt.spill, self.names(span)
        if all(map(spill.has, names)):
            return spill.get(names[-1], np.int64, 0, len(self.starts))
        src, dst, weight = self.edges.get(span)
        listed = np.empty(0, np.float32) if weight is None else np.ascontiguousarray(weight)
        position = self.order.positions()
        arrays = self._steps.deal(position.take(src), position.take(dst), listed, self.starts)
        for name, values in zip(names, arrays[-len(names) :], strict=True):
            spill.put(name, values)
        self.edges.drop(span)
        return arrays[-1]

    def merge(self, item: tuple[int, np.ndarray]) -> Block:
        index, buckets = item
        return self.attempt.once(self.name("block", index), partial(self._write, index, buckets))

    def _collect(self, kind: str, dtype: type, buckets: np.ndarray) -> np.ndarray:
        values: np.ndarray = np.empty(int((buckets[:, 1] - buckets[:, 0]).sum()), dtype)
        filled = 0
        for span, (start, stop) in zip(self.edges.spans, buckets.tolist(), strict=True):
            target = values[filled : filled + stop - start]
            self.attempt.spill.read_into(self.name(kind, span.start, span.stop), start, target)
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
        offsets, degree, columns, directions, weights = self._steps.merge(
            keys, weights, add, stop - start
        )
        if degree.max() > np.finfo(np.float32).max:
            raise UserError("The weights at one node add up beyond float32: scale them down.")
        if origin := self.origins[bisect_right(self.origins, start) - 1]:
            columns -= origin
        fields = {
            "node": from_vector(columns),
            "outgoing": from_vector(directions != IN),
            "incoming": from_vector(directions != OUT),
        }
        if source.shape.weighted or add:
            fields["weight"] = from_vector(weights)
        entries = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        table = {
            "degree": degree.astype(np.float32),
            "neighbours": pa.LargeListArray.from_arrays(from_vector(offsets), entries),
        }
        file = write_table(self.attempt.folder, f"graph/adjacency-{index:05}", table)
        one_way = int(np.count_nonzero(directions != OUT | IN))
        return Block(start=start - origin, entries=len(columns), one_way=one_way, file=file)
