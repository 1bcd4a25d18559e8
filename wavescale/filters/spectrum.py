"""The smoothest signals on a graph, found with its hops."""

import math

import torch
from torch import Tensor

from wavescale.common.spans import slices
from wavescale.filters.graph import Graph, RowBlock
from wavescale.filters.hops import step
from wavescale.filters.operators import CPU_BLOCK_WIDTH, Operator, Outputs, allocate

SOFTENING = 1.0
"""Added to each degree. Otherwise every small component would take a leading vector."""
_PRODUCTS, _MOST_SPREAD = 4, 60
"""Products with `G`, and how far they may spread the strengths before rounding drowns the weak."""
_ROWS_AT_ONCE, _COLUMNS_AT_ONCE, _GPU_BLOCK_WIDTH = 1 << 12, 128, 128


def leading_vectors(graph: Graph, first_tail: int, count: int, seed: int = 0) -> Tensor:
    """float32 [tails, count]: eigenvectors of `G = NᵀN`, strongest first, by subspace iteration.

    `N = D^-½ W D^-½` has a row for each head and a column for each tail, and `D` is softened. The
    heads are the nodes before `first_tail`; if that is 0, every node is both.
    """
    product = _Product(graph, first_tail)
    random = torch.Generator().manual_seed(seed)
    basis = torch.rand(graph.num_nodes - first_tail, count, generator=random).sub_(0.5)
    basis = basis.to(graph.device)
    whitening, spread = _whitening(product(basis, basis, 1), 1e-6)
    left = _PRODUCTS - 1
    while left:
        times = min(max(int(math.log(_MOST_SPREAD, max(spread, 1.1))), 1), left)
        whitening, spread = _whitening(product(_transform(basis, whitening), basis, times), 1e-12)
        spread, left = spread ** (1 / times), left - times
    image = product(basis, torch.empty_like(basis), 1)
    values, rotation = torch.linalg.eigh(whitening.T @ _inner(basis, image) @ whitening)
    # The image, scaled back, is one product better than the basis.
    return _transform(image, whitening @ (rotation / values.clamp(min=1e-4)).flip(1))


def spectrum_bytes(nodes: int, tails: int, count: int) -> int:
    """What `leading_vectors` holds on the graph's device."""
    return 8 * tails * count + 8 * nodes * min(count, _GPU_BLOCK_WIDTH) + 16 * nodes


class _Product:
    """`G` on a block of columns at a time. Each hop visits only the rows of one side."""

    def __init__(self, graph: Graph, first_tail: int) -> None:
        self._heads = slice(0, first_tail or graph.num_nodes)
        self._tails = slice(first_tail, graph.num_nodes)
        self._sides = [_only(graph, rows) for rows in (self._heads, self._tails)]
        degree = graph.degree.unsqueeze(1)
        self._root = (degree[self._tails] + SOFTENING).sqrt()
        self._kept = degree / (degree + SOFTENING)
        self._width = CPU_BLOCK_WIDTH if graph.device.type == "cpu" else _GPU_BLOCK_WIDTH

    def __call__(self, x: Tensor, out: Tensor, times: int) -> Tensor:
        shape = len(self._kept), min(self._width, x.shape[1])
        buffers = [allocate(shape, x.device).zero_() for _ in range(2)]
        for columns in slices(x.shape[1], self._width):
            at_tails, at_heads = (each[:, : x[:, columns].shape[1]] for each in buffers)
            torch.div(x[:, columns], self._root, out=at_tails[self._tails])
            for _ in range(times):
                step(self._sides[0], Operator.mean(), at_tails, Outputs(state=at_heads))
                at_heads[self._heads] *= self._kept[self._heads]
                step(self._sides[1], Operator.mean(), at_heads, Outputs(state=at_tails))
                at_tails[self._tails] *= self._kept[self._tails]
            torch.mul(at_tails[self._tails], self._root, out=out[:, columns])
        return out


def _only(graph: Graph, rows: slice) -> Graph:
    blocks = [
        RowBlock(first, offsets, block.columns, block.weights)
        for block in graph
        if (first := max(block.start, rows.start)) < (stop := min(block.stop, rows.stop))
        for offsets in [block.offsets[first - block.start : stop - block.start + 1]]
    ]
    return Graph(graph.num_nodes, blocks, graph.device, graph.degree)


def _whitening(basis: Tensor, floor: float) -> tuple[Tensor, float]:
    """What makes its columns orthonormal, and the ratio of its extreme singular values.

    Directions below `floor` of the largest square become zero: the rank may be below their number.
    """
    squares, directions = torch.linalg.eigh(_inner(basis, basis))
    kept = squares > floor * squares[-1]
    spread = float(squares[-1] / squares[kept][0]) ** 0.5 if kept.any() else 1.0
    return directions * torch.where(kept, squares.rsqrt(), 0), spread


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """`leftᵀ right`, as float64 on the host. It must be symmetric, which saves half the work."""
    total = torch.zeros(left.shape[1], right.shape[1], dtype=torch.float64)
    for rows in slices(len(left), _ROWS_AT_ONCE):
        for own in slices(left.shape[1], _COLUMNS_AT_ONCE):
            total[own, own.start :] += (left[rows, own].T @ right[rows, own.start :]).cpu()
    return total.triu() + total.triu(1).T


def _transform(basis: Tensor, matrix: Tensor) -> Tensor:
    """`basis @ matrix`, in place."""
    matrix = matrix.float().contiguous().to(basis.device)
    for rows in basis.split(_ROWS_AT_ONCE):
        rows.copy_(rows @ matrix)
    return basis
