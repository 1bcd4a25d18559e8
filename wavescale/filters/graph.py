"""A graph's adjacency in compressed sparse rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.gpu_memory import upload

OUT, IN = 1, 2
"""Bits of `RowBlock.directions`: the source lists row → column, column → row."""

_ENTRIES_PER_SUM = 1 << 22


@dataclass
class RowBlock:
    """Consecutive rows of the adjacency. Its tensors are only read, so they may be mapped."""

    start: int
    """The first row's node."""
    offsets: Tensor
    """int64 [rows + 1]: row i holds the entries `offsets[i] : offsets[i + 1]` of this block."""
    columns: Tensor
    """int32 [entries]."""
    weights: Tensor | None = None
    """float32 [entries]; None where all are 1."""
    directions: Tensor | None = None
    """uint8 [entries] of the bits OUT and IN. Only directed channels need them."""
    cache: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """What the kernels derive from `offsets`."""

    @property
    def stop(self) -> int:
        return self.start + len(self.offsets) - 1

    def to(self, device: torch.device | str) -> "RowBlock":
        if self.columns.device == device:
            return self
        offsets, columns = (upload(part, device) for part in (self.offsets, self.columns))
        optional = (self.weights, self.directions)
        weights, directions = (None if part is None else upload(part, device) for part in optional)
        return RowBlock(self.start, offsets, columns, weights, directions)

    def degree(self) -> Tensor:
        """The sum of each row's weights, added in float64 a bounded piece at a time."""
        if self.weights is None:
            return self.offsets.diff().float()
        total = torch.zeros(len(self.offsets) - 1, dtype=torch.float64, device=self.offsets.device)
        for first in range(0, len(self.weights), _ENTRIES_PER_SUM):
            piece = self.weights[first : first + _ENTRIES_PER_SUM].double()
            offsets = (self.offsets - first).clamp_(0, len(piece))
            total += torch.segment_reduce(piece, "sum", offsets=offsets, unsafe=True)
        return total.to(self.weights.dtype)


class Graph:
    """The symmetric adjacency `W`, without self-loops or repeated entries, as row blocks.

    `blocks` cover the nodes in order and are iterated once for every hop, so an iterable that
    maps or reads one block at a time keeps the adjacency out of memory. Filters run on `device`;
    a block that lies elsewhere is copied there for each hop. Giving `degree` saves a pass, and
    lets the blocks end before the last node: a hop then computes only their rows.
    """

    def __init__(
        self,
        num_nodes: int,
        blocks: Iterable[RowBlock],
        device: torch.device | str = "cpu",
        degree: Tensor | None = None,
    ) -> None:
        self.num_nodes, self.blocks = num_nodes, blocks
        # Resolves "cuda" to the current GPU, so that devices compare equal.
        self.device = torch.empty(0, device=device).device
        self._known_degree = degree

    @classmethod
    def from_csr(
        cls,
        offsets: Tensor,
        columns: Tensor,
        weights: Tensor | None = None,
        directions: Tensor | None = None,
    ) -> "Graph":
        """Wrap arrays that already follow the conventions of `Graph` and `RowBlock`."""
        block = RowBlock(0, offsets, columns, weights, directions)
        return cls(block.stop, [block], columns.device)

    @classmethod
    def from_edges(
        cls, edge_index: Tensor, num_nodes: int, edge_weight: Tensor | None = None
    ) -> "Graph":
        """Symmetrise PyG's `[2, E]` edges, dropping self-loops.

        Weights are `[E]` or `[E, 1]`. An edge listed more than once, in either direction, counts
        once with its largest weight.
        """
        return cls.from_csr(*edges_to_csr(edge_index, num_nodes, edge_weight))

    def __iter__(self) -> Iterator[RowBlock]:
        """The blocks, on `device`."""
        return (block.to(self.device) for block in self.blocks)

    def to(self, device: torch.device | str) -> "Graph":
        """The graph with all its blocks resident on `device`."""
        blocks = [block.to(device) for block in self.blocks]
        return Graph(self.num_nodes, blocks, device, self._known_degree)

    @cached_property
    def degree(self) -> Tensor:
        """float32 [n]: the weighted degree, 0 at an isolated node."""
        if self._known_degree is not None:
            return upload(self._known_degree, self.device).float()
        degree = torch.zeros(self.num_nodes, device=self.device)
        for block in self:
            degree[block.start : block.stop] = block.degree()
        return degree

    def neighbours(self, direction: int) -> "Graph":
        """The unweighted, unsymmetric graph in which a row holds its IN or OUT neighbours."""
        return Graph(self.num_nodes, _DirectedBlocks(self, direction), self.device)

    def edges(self) -> tuple[Tensor, Tensor | None]:
        """PyG's `edge_index` and `edge_weight`, with each edge in both directions."""
        pairs, weights = [], []
        for block in self:
            entries = slice(int(block.offsets[0]), int(block.offsets[-1]))
            rows = torch.repeat_interleave(block.offsets.diff()) + block.start
            pairs.append(torch.stack([rows, block.columns[entries].long()]))
            if block.weights is not None:
                weights.append(block.weights[entries])
        return torch.cat(pairs, dim=1), torch.cat(weights) if weights else None


@dataclass
class _DirectedBlocks:
    graph: Graph
    direction: int

    def __iter__(self) -> Iterator[RowBlock]:
        for block in self.graph:
            if block.directions is None:
                raise UserError("bank.directed needs a graph that keeps its edges' directions.")
            listed = (block.directions & self.direction).bool().float()
            yield RowBlock(block.start, block.offsets, block.columns, listed, cache=block.cache)


def edges_to_csr(
    edge_index: Tensor, num_nodes: int, edge_weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """The offsets, columns, weights and directions of `Graph.from_edges`."""
    _check_edges(edge_index, num_nodes, edge_weight)
    proper = edge_index[0] != edge_index[1]
    src, dst = edge_index[:, proper].long()
    keys = torch.cat([src * num_nodes + dst, dst * num_nodes + src])
    keys, entry = keys.unique(return_inverse=True)
    directions = torch.zeros_like(keys, dtype=torch.uint8)
    directions[entry[: len(src)]] = OUT
    directions[entry[len(src) :]] |= IN
    weights = None
    if edge_weight is not None:
        listed = edge_weight.flatten()[proper].float().repeat(2)
        weights = listed.new_zeros(len(keys)).scatter_reduce_(0, entry, listed, "amax")
    offsets = torch.searchsorted(keys, torch.arange(num_nodes + 1, device=keys.device) * num_nodes)
    return offsets, (keys % max(num_nodes, 1)).int(), weights, directions


def _check_edges(edge_index: Tensor, num_nodes: int, edge_weight: Tensor | None) -> None:
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise UserError(
            "edge_index must hold integers in the shape [2, edges], "
            f"not {edge_index.dtype} in the shape {list(edge_index.shape)}."
        )
    unknown = edge_index[(edge_index < 0) | (edge_index >= num_nodes)]
    if len(unknown):
        raise UserError(
            f"edge_index names node {int(unknown[0])}, but there are {num_nodes} nodes."
        )
    if edge_weight is None:
        return
    if edge_weight.shape not in (edge_index.shape[1:], (edge_index.shape[1], 1)):
        raise UserError(
            f"edge_weight has the shape {list(edge_weight.shape)}, "
            f"but there are {edge_index.shape[1]} edges."
        )
    if not (edge_weight.isfinite() & (edge_weight > 0)).all():
        raise UserError("edge_weight must be finite and positive.")
