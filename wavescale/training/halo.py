"""The rows of `W D⁻¹` that batches of nodes need for the residual convolution."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescale.filters.graph import Graph, RowBlock

ENTRY_BYTES = 80
"""The most that an entry takes while it is read and sorted."""
_VALUES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}


class Entries(NamedTuple):
    """Entries of a sparse matrix: `out[slots] += weights * x[sources]`."""

    slots: np.ndarray
    sources: np.ndarray
    weights: np.ndarray


class Neighbourhoods:
    """Reads the neighbours of batches of nodes. With a `fanout`, no node has more than that."""

    def __init__(self, graph: Graph, fanout: int = 0) -> None:
        self.graph, self.fanout = graph, fanout

    @cached_property
    def _degree(self) -> np.ndarray:
        return self.graph.degree.numpy()

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        """At most how many entries each of the `nodes` brings to a batch."""
        counts = np.zeros(len(nodes), np.int64)
        for block, places, rows in self._blocks(nodes):
            offsets = block.offsets.numpy()
            counts[places] = offsets[rows + 1] - offsets[rows]
        return counts.clip(1, self.fanout or None) + 1

    def reach(self, nodes: np.ndarray) -> np.ndarray:
        """The `nodes` and all their neighbours, ascending."""
        reached = np.zeros(self.graph.num_nodes, bool)
        reached[nodes] = True
        for block, _, rows in self._blocks(nodes):
            offsets = block.offsets.numpy()
            wanted = np.zeros(len(offsets) - 1, bool)
            wanted[rows] = True
            columns = block.columns.numpy()[offsets[0] : offsets[-1]]
            reached[columns[wanted.repeat(np.diff(offsets))]] = True
        return np.flatnonzero(reached)

    def read(self, batches: Sequence[np.ndarray], draws: np.ndarray | None) -> list[Entries]:
        """For a batch of m nodes, slot i copies node i, and slot m + i is its row of `W D⁻¹`.

        Over a `fanout`, a node takes evenly spaced neighbours, from a start that its number in
        `draws` sets, and weighs them up. Each is then equally likely, and the sum unbiased.
        """
        nodes = np.concatenate(batches)
        found = [
            self._read_block(block, places, rows, None if draws is None else draws[places])
            for block, places, rows in self._blocks(nodes)
        ]
        alone = np.flatnonzero(self._degree[nodes] == 0)
        found.append(Entries(alone, nodes[alone], np.ones(len(alone), np.float32)))
        places, sources, weights = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(places, kind="stable")
        starts = np.cumsum([0, *map(len, batches)])
        bounds = pairwise(np.searchsorted(places[order], starts))
        return [
            Entries(
                np.concatenate([np.arange(len(own)), places[order[a:b]] - start + len(own)]),
                np.concatenate([own, sources[order[a:b]]]),
                np.concatenate([np.ones(len(own), np.float32), weights[order[a:b]]]),
            )
            for own, start, (a, b) in zip(batches, starts, bounds, strict=False)
        ]

    def _read_block(
        self, block: RowBlock, places: np.ndarray, rows: np.ndarray, draws: np.ndarray | None
    ) -> Entries:
        offsets = block.offsets.numpy()
        counts = offsets[rows + 1] - offsets[rows]
        taken = counts.clip(max=self.fanout or None)
        entries = np.arange(taken.sum()) - (taken.cumsum() - taken).repeat(taken)
        gain: Any = 1
        if draws is not None:
            start = (draws * counts).astype(np.int64)
            entries = (start.repeat(taken) + entries * counts.repeat(taken)) // taken.repeat(taken)
            gain = (counts / taken.clip(min=1)).astype(np.float32).repeat(taken)
        entries += offsets[rows].repeat(taken)
        sources = block.columns.numpy()[entries]
        listed = 1 if block.weights is None else block.weights.numpy()[entries]
        return Entries(places.repeat(taken), sources, gain * listed / self._degree[sources])

    def _blocks(self, nodes: np.ndarray) -> Iterator[tuple[RowBlock, np.ndarray, np.ndarray]]:
        """Each block that has some of the `nodes`, with their places in `nodes` and its rows."""
        order = np.argsort(nodes, kind="stable")
        ascending = nodes[order]
        for block in self.graph:
            span = slice(*np.searchsorted(ascending, [block.start, block.stop]))
            if span.stop > span.start:
                yield block, order[span], ascending[span] - block.start


class Spread(torch.autograd.Function):
    """`out[slots] += weights * x[sources]`, a bounded number of entries at a time."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, slots: Tensor, sources: Tensor, weights: Tensor, size: int
    ) -> Tensor:
        ctx.save_for_backward(slots, sources, weights)
        ctx.rows = len(x)
        out = x.new_zeros(size, x.shape[1])
        step = max(_VALUES_AT_ONCE[x.device.type] // x.shape[1], 1)
        for start in range(0, len(slots), step):
            span = slice(start, start + step)
            terms = x.index_select(0, sources[span]).mul_(weights[span, None])
            out.index_add_(0, slots[span], terms)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        slots, sources, weights = ctx.saved_tensors
        spread = Spread.apply(gradient.contiguous(), sources, slots, weights, ctx.rows)
        return spread, None, None, None, None
