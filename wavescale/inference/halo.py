"""The rows of `W D⁻¹` that batches of nodes need for the residual convolution."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wavescale.filters.graph import Graph, RowBlock

ENTRY_BYTES = 100
"""The most that an entry takes while it is read and sorted."""
ENTRIES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 23}
_VALUES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}


class Entries(NamedTuple):
    """Entries of a sparse matrix: `out[slots] += weights * x[sources]`."""

    slots: Tensor
    sources: Tensor
    weights: Tensor


class Neighbourhoods:
    """Reads nodes' neighbours, on the graph's device. With a `fanout`, none has more than that."""

    def __init__(self, graph: Graph, fanout: int = 0) -> None:
        self.graph, self.fanout = graph, fanout

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        """How many entries each of the `nodes` brings to a batch."""
        counts = self._tensor(np.zeros(len(nodes), np.int64))
        for block, places, rows in self._blocks(self._tensor(nodes)):
            counts[places] = block.offsets[rows + 1] - block.offsets[rows]
        return counts.clamp_(1, self.fanout or None).cpu().numpy() + 1

    def reach(self, nodes: np.ndarray) -> np.ndarray:
        """The `nodes` and all their neighbours, ascending."""
        reached = self._tensor(np.zeros(self.graph.num_nodes, bool))
        for block, _, rows in self._blocks(self._tensor(nodes)):
            reached[rows + block.start] = True
            counts = block.offsets[rows + 1] - block.offsets[rows]
            for part in spans_of_at_most(counts.cpu().numpy(), ENTRIES_AT_ONCE[rows.device.type]):
                owners, ranks = _enumerate(counts[part])
                reached[block.columns[block.offsets[rows[part]][owners] + ranks]] = True
        return reached.nonzero()[:, 0].cpu().numpy()

    def read(self, batches: Sequence[np.ndarray], draws: np.ndarray | None) -> list[Entries]:
        """For a batch of m nodes, slot i copies node i, and slot m + i is its row of `W D⁻¹`.

        Over a `fanout`, a node takes evenly spaced neighbours, from a start that its number in
        `draws` sets, and weighs them up. Each is then equally likely, and the sum unbiased.
        """
        nodes = self._tensor(np.concatenate(batches))
        starts = None if draws is None else self._tensor(draws)
        found = [
            self._read_block(block, places, rows, None if starts is None else starts[places])
            for block, places, rows in self._blocks(nodes)
        ]
        ones = torch.ones(len(nodes), device=nodes.device)
        alone = (self.graph.degree[nodes] == 0).nonzero()[:, 0]
        found.append(Entries(alone, nodes[alone], ones[alone]))
        places, sources, weights = map(torch.cat, zip(*found, strict=True))
        del found
        places, order = places.sort(stable=True)
        firsts = np.cumsum([0, *map(len, batches)])
        bounds = torch.searchsorted(places, self._tensor(firsts)).tolist()
        return [
            Entries(
                torch.cat([self._tensor(np.arange(last - first)), places[a:b] + last - 2 * first]),
                torch.cat([nodes[first:last], sources[order[a:b]]]),
                torch.cat([ones[first:last], weights[order[a:b]]]),
            )
            for (first, last), (a, b) in zip(
                pairwise(firsts.tolist()), pairwise(bounds), strict=True
            )
        ]

    def walk(self, nodes: np.ndarray, x: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """The rows `nodes` of `X` and of `W D⁻¹ X`, where node v's row of `X` is `x[places[v]]`."""
        parts = []
        for span in spans_of_at_most(self.sizes(nodes), ENTRIES_AT_ONCE[x.device.type]):
            ((slots, sources, weights),) = self.read([nodes[span]], None)
            starts = torch.searchsorted(slots, self._tensor(np.arange(2 * len(nodes[span]))))
            sums = functional.embedding_bag(
                places[sources].long(), x, starts, mode="sum", per_sample_weights=weights
            )
            parts.append(sums.unflatten(0, (2, -1)))
        own, walked = torch.cat(parts, 1)
        return own, walked

    def _read_block(
        self, block: RowBlock, places: Tensor, rows: Tensor, draws: Tensor | None
    ) -> Entries:
        counts = block.offsets[rows + 1] - block.offsets[rows]
        taken = counts if draws is None else counts.clamp(max=self.fanout)
        owners, ranks = _enumerate(taken)
        if draws is not None:
            ranks = ((draws * counts).long()[owners] + ranks * counts[owners]) // taken[owners]
        entries = block.offsets[rows][owners] + ranks
        sources = block.columns[entries].long()
        weights = (counts / taken)[owners] / self.graph.degree[sources]
        if block.weights is not None:
            weights *= block.weights[entries]
        return Entries(places[owners], sources, weights)

    def _blocks(self, nodes: Tensor) -> Iterator[tuple[RowBlock, Tensor, Tensor]]:
        """Each block that has some of the `nodes`, with their places in `nodes` and its rows."""
        ascending, order = nodes.sort(stable=True)
        on_host = ascending.cpu().numpy()
        for block in self.graph:
            span = slice(*np.searchsorted(on_host, [block.start, block.stop]))
            if span.stop > span.start:
                yield block, order[span], ascending[span] - block.start

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.graph.device)


def spans_of_at_most(sizes: np.ndarray, total: int) -> list[slice]:
    """Runs of items whose sizes, but for the last one's, add up to at most `total`."""
    starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // total, prepend=-1))
    return [slice(*bounds) for bounds in pairwise([*starts, len(sizes)])]


def _enumerate(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For rows of `counts` entries: each entry's row, and its rank within that row."""
    owners = torch.repeat_interleave(counts)
    places = torch.arange(len(owners), device=counts.device)
    return owners, places - (counts.cumsum(0) - counts)[owners]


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
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        slots, sources, weights = ctx.saved_tensors
        spread = Spread.apply(gradient.contiguous(), sources, slots, weights, ctx.rows)
        return spread, None, None, None, None
