"""Taking blocks of columns through the graph on the workers, and spilling their responses."""

import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from wavescale.common.spans import spans
from wavescale.datasets.fingerprints import digest
from wavescale.executor import Executor
from wavescale.filters.graph import Graph
from wavescale.filters.half_precision import to_half
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.column_blocks import ColumnPlan
from wavescale.store.reader import Store

SECONDS_AT_RISK = 30.0
"""Finished blocks that took longer than this are not left in memory alone."""
_GATHERED_VALUES = 1 << 22


class ColumnBlock(NamedTuple):
    columns: range
    following: range | None
    """The block that the same copy of the task takes next."""


class _Finished(TypedDict):
    """The receipt of a block of columns."""

    start: int
    stop: int
    prefix: str
    """Of its arrays in the spill, one for each channel."""
    exponents: list[list[int]]


@dataclass
class Propagation:
    """A group of channels, each [stored rows, width], held by blocks of columns in the spill.

    `run` calls a task on each unfinished block, which computes on `graph` and calls `keep`.
    After that, `read` and `gather` give the channels by rows.
    """

    attempt: Attempt
    store: Store
    name: str
    channels: list[str]
    width: int
    plan: ColumnPlan
    device: str
    directions: bool = False
    """Whether `graph` has its edges' directions."""
    _blocks: list[_Finished] = field(init=False, default_factory=list)
    _secured: float = field(init=False, default=0.0)

    @cached_property
    def key(self) -> str:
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

    def run(
        self, executor: Executor, task: Callable[[ColumnBlock], None], stage: str = "propagation"
    ) -> None:
        pending, on_gpu = self.pending(), self.device == "cuda"
        # A GPU takes its whole share at once, since each copy of the task uploads the adjacency.
        together = max(-(-len(pending) // executor.workers), 1) if on_gpu else 1
        shares = (pending[span.start : span.stop] for span in spans(len(pending), together))
        blocks = [ColumnBlock(*pair) for share in shares for pair in zip_longest(share, share[1:])]
        self._secured = time.monotonic()
        self.attempt.run(stage, executor, partial(self._take, task), blocks, 1, together)
        vars(self).pop("graph", None)
        if on_gpu:
            torch.cuda.empty_cache()
        self._blocks = self._finished()
        if self.pending():
            folder = self.attempt.spill.folder
            raise FileNotFoundError(f"Finished blocks have vanished from {folder}.")

    def _take(self, task: Callable[[ColumnBlock], None], block: ColumnBlock) -> None:
        # A task that is run again starts with the blocks that it had finished.
        if self.attempt.receipt(self._step(block.columns)) and block.columns not in self.pending():
            return
        if self.attempt.spill.held and time.monotonic() - self._secured > SECONDS_AT_RISK:
            self.attempt.spill.persist(self._arrays(self._finished()))
            self._secured = time.monotonic()
        task(block)

    @cached_property
    def graph(self) -> Graph:
        """On the worker's device, shared by the blocks that one copy of the task takes."""
        graph = self.store.graph(self.device, self.directions)
        return graph.to(graph.device) if self.plan.resident else graph

    @property
    def rows(self) -> Tensor | None:
        """The stored nodes, or None if all are."""
        return None if self.store.complete else torch.from_numpy(self.store.nodes)

    def keep(self, columns: range, responses: Iterable[tuple[str, Tensor]]) -> None:
        """Spill each channel's float32 [stored rows, len(columns)], in the stored precision."""
        prefix, exponents = f"responses-{uuid.uuid4().hex[:12]}", {}
        for channel, values in responses:
            if self.store.dtype == torch.float16:
                values, scale = to_half(values)
                exponents[channel] = (torch.frexp(scale.cpu()).exponent - 1).tolist()
            else:
                exponents[channel] = [0] * len(columns)
            stored = values.to("cpu", copy=values.dtype == torch.float32).contiguous().numpy()
            self.attempt.spill.put(self._array(prefix, channel), stored)
            del values, stored
        ordered = [exponents[channel] for channel in self.channels]
        receipt = _Finished(
            start=columns.start, stop=columns.stop, prefix=prefix, exponents=ordered
        )
        self.attempt.record(self._step(columns), receipt)

    def read(self, channel: str, rows: range) -> np.ndarray:
        """[len(rows), width] in the stored precision, which must not be written to."""
        parts, dtype = [], self.store.bank.dtype
        for block in self._blocks:
            width, name = block["stop"] - block["start"], self._array(block["prefix"], channel)
            flat = self.attempt.spill.get(name, dtype, rows.start * width, rows.stop * width)
            parts.append(flat.reshape(len(rows), width))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    def gather(self, channel: str, nodes: np.ndarray) -> Tensor:
        """As `read`, for stored nodes in any order."""
        rows = nodes if self.store.complete else np.searchsorted(self.store.nodes, nodes)
        result = np.empty((len(rows), self.width), self.store.bank.dtype)
        pieces = rows // max(_GATHERED_VALUES // self.width, 1)
        order = np.argsort(pieces, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)[: len(rows)]:
            wanted = rows[places]
            span = range(int(wanted.min()), int(wanted.max()) + 1)
            result[places] = self.read(channel, span)[wanted - span.start]
        return torch.from_numpy(result)

    def exponents(self, channel: str) -> list[int]:
        """For each column, the true value is the one read times 2 to this power."""
        index = self.channels.index(channel)
        return [value for block in self._blocks for value in block["exponents"][index]]

    def discard(self) -> None:
        self.attempt.spill.drop(self._arrays(self._blocks))

    def _finished(self) -> list[_Finished]:
        """Blocks that do not overlap, ascending, whose results are still there."""
        attempt = self.attempt
        steps = [s for s in attempt.receipts.names() if s.startswith(f"columns-{self.key}")]
        present, finished = attempt.spill.names(), list[_Finished]()
        for block in sorted(
            filter(None, map(attempt.receipt, steps)), key=lambda block: block["start"]
        ):
            follows = not finished or finished[-1]["stop"] <= block["start"]
            if follows and present.issuperset(self._arrays([block])):
                finished.append(block)
        return finished

    def _step(self, columns: range) -> str:
        return f"columns-{self.key}-{columns.start}-{columns.stop}"

    def _array(self, prefix: str, channel: str) -> str:
        return f"{prefix}-{self.channels.index(channel)}"

    def _arrays(self, blocks: list[_Finished]) -> list[str]:
        return [self._array(b["prefix"], channel) for b in blocks for channel in self.channels]
