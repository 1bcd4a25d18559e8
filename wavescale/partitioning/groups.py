"""Writing a group of channels: blocks of columns are propagated, then regrouped into shards."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from wavescale.common.memory import Capacity
from wavescale.datasets.fingerprints import digest
from wavescale.executor import Executor
from wavescale.filters.graph import Graph
from wavescale.filters.half_precision import to_half
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.column_blocks import ColumnPlan, blocks_a_task
from wavescale.partitioning.spill import spans
from wavescale.store.files import from_matrix, from_vector, write_file
from wavescale.store.manifest import CHANNELS, File, Group
from wavescale.store.reader import Store

BATCH_BYTES = 16 << 20
"""Of a record batch: what a reader maps at a time."""
SHARD_TASK_BYTES = 3 * BATCH_BYTES
SECONDS_AT_RISK = 30.0
"""Finished blocks that took longer than this are not left in memory alone."""


class ColumnBlock(NamedTuple):
    columns: range
    following: range | None
    """The block that the same task takes next."""


Compute = Callable[[Store, Graph, ColumnBlock, Tensor | None], Iterator[tuple[str, Tensor]]]
"""Gives each channel's float32 [stored rows, len(columns)]; `rows` is None where all are stored."""


class _Finished(TypedDict):
    """The receipt of a block of columns."""

    start: int
    stop: int
    prefix: str
    """Of its arrays in the spill, one for each channel."""
    exponents: list[list[int]]


@dataclass
class GroupWriter:
    job: Attempt
    store: Store
    name: str
    channels: list[str]
    width: int
    plan: ColumnPlan

    @cached_property
    def _key(self) -> str:
        return digest(self.name, self.store.fingerprint)[:12]

    def pending(self) -> list[range]:
        """The blocks still to be propagated, whatever width earlier attempts used."""
        blocks, done = [], 0
        for start, stop in [
            *((b["start"], b["stop"]) for b in self._finished()),
            (self.width,) * 2,
        ]:
            gap = range(done, start)
            blocks += [gap[span.start : span.stop] for span in spans(len(gap), self.plan.width)]
            done = stop
        return blocks

    def _finished(self) -> list[_Finished]:
        """Blocks that do not overlap, ascending, whose results are still there."""
        steps = [
            step for step in self.job.receipts.names() if step.startswith(f"columns-{self._key}")
        ]
        present, finished = self.job.spill.names(), list[_Finished]()
        for block in sorted(map(self.job.receipt, steps), key=lambda block: block["start"]):
            follows = not finished or finished[-1]["stop"] <= block["start"]
            if follows and present.issuperset(self._arrays(block["prefix"])):
                finished.append(block)
        return finished

    def _arrays(self, prefix: str) -> list[str]:
        return [f"{prefix}-{index}" for index in range(len(self.channels))]

    def write(
        self, executor: Executor, capacity: Capacity, compute: Compute, directions: bool
    ) -> Group:
        task = _Propagation(self, compute, executor.device, directions)
        pending = self.pending()
        together = blocks_a_task(executor, len(pending))
        runs = (pending[span.start : span.stop] for span in spans(len(pending), together))
        items = [ColumnBlock(*pair) for run in runs for pair in zip_longest(run, run[1:])]
        self.job.run("propagation", executor, task, items, 1, together)
        del task
        if executor.device == "cuda":
            torch.cuda.empty_cache()
        blocks = self._finished()
        if self.pending():
            raise FileNotFoundError(f"Finished blocks have vanished from {self.job.spill.folder}.")
        exponents = {
            channel: [value for block in blocks for value in block["exponents"][index]]
            for index, channel in enumerate(self.channels)
        }
        row_bytes = len(self.channels) * self.width * self.store.dtype.itemsize
        batch_rows = max(1, BATCH_BYTES // row_bytes)
        group = Group(width=self.width, batch_rows=batch_rows, exponents=exponents, shards=[])
        lanes = capacity.lanes(self.job.spill.held + 16 * self.store.num_rows, SHARD_TASK_BYTES)
        shard = partial(self._shard, group, blocks)
        group["shards"] = self.job.run("writing", executor, shard, range(self.store.parts), lanes)
        self.job.spill.drop(name for block in blocks for name in self._arrays(block["prefix"]))
        return group

    def keep(self, columns: range, responses: Iterator[tuple[str, Tensor]]) -> None:
        """Spill a block's responses in the stored precision."""
        prefix = f"responses-{uuid.uuid4().hex[:12]}"
        names, exponents = dict(zip(self.channels, self._arrays(prefix), strict=True)), {}
        for channel, values in responses:
            if self.store.dtype == torch.float16:
                values, scale = to_half(values)
                exponents[channel] = (torch.frexp(scale.cpu()).exponent - 1).tolist()
            else:
                exponents[channel] = [0] * len(columns)
            stored = values.to("cpu", copy=values.dtype == torch.float32).contiguous().numpy()
            self.job.spill.put(names[channel], stored)
            del values, stored
        ordered = [exponents[channel] for channel in self.channels]
        receipt = _Finished(
            start=columns.start, stop=columns.stop, prefix=prefix, exponents=ordered
        )
        self.job.record(f"columns-{self._key}-{columns.start}-{columns.stop}", receipt)

    def secure(self) -> None:
        """Put the finished blocks where a crash does not lose them."""
        prefixes = [block["prefix"] for block in self._finished()]
        self.job.spill.persist(name for prefix in prefixes for name in self._arrays(prefix))

    def _shard(self, group: Group, blocks: list[_Finished], shard: int) -> File:
        step = f"shard-{self._key}-{digest(group)[:12]}-{shard}"
        return self.job.once(step, partial(self._write_shard, group, blocks, shard))

    def _write_shard(self, group: Group, blocks: list[_Finished], shard: int) -> File:
        store, rows = self.store, self.store.shard_rows(shard)
        kind = pa.list_(pa.from_numpy_dtype(store.bank.dtype), self.width)
        fields = [("node", pa.int32()), ("id", store.ids([]).type)]
        for channel, exponents in group["exponents"].items():
            fields.append(pa.field(channel, kind, metadata={"exponents": json.dumps(exponents)}))
        schema = pa.schema(fields)

        def batch(part: range) -> pa.RecordBatch:
            nodes = store.nodes_at(part)
            values = [from_matrix(self._join(blocks, c, part)) for c in range(len(self.channels))]
            return pa.record_batch(
                [from_vector(nodes.astype(np.int32)), store.ids(nodes), *values], schema
            )

        parts = (rows[span.start : span.stop] for span in spans(len(rows), group["batch_rows"]))
        stem = f"{CHANNELS}/{self.name}/shard-{shard:04}"
        return write_file(store.folder, stem, schema, map(batch, parts))

    def _join(self, blocks: list[_Finished], channel: int, rows: range) -> np.ndarray:
        parts = []
        for block in blocks:
            width, name = block["stop"] - block["start"], self._arrays(block["prefix"])[channel]
            flat = self.job.spill.get(
                name, self.store.bank.dtype, rows.start * width, rows.stop * width
            )
            parts.append(flat.reshape(len(rows), width))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)


@dataclass
class _Propagation:
    """Takes one block at a time. The blocks of one task share its copy of the graph."""

    writer: GroupWriter
    compute: Compute
    device: str
    directions: bool
    secured: float = field(default_factory=time.monotonic)

    @cached_property
    def _graph(self) -> Graph:
        graph = self.writer.store.graph(self.device, self.directions)
        return graph.to(graph.device) if self.writer.plan.resident else graph

    def __call__(self, block: ColumnBlock) -> None:
        if self.writer.job.spill.held and time.monotonic() - self.secured > SECONDS_AT_RISK:
            self.writer.secure()
            self.secured = time.monotonic()
        store = self.writer.store
        rows = None if store.complete else torch.from_numpy(store.nodes)
        self.writer.keep(block.columns, self.compute(store, self._graph, block, rows))
