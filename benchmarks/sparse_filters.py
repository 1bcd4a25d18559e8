"""The baselines' operators, as `torch.sparse` CSR matrices with 32-bit indices, and products."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.filters import Graph


def product(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix @ x`. On a CPU, `embedding_bag` is several times quicker than `torch.sparse`."""
    if x.is_cuda:
        return matrix @ x
    return F.embedding_bag(
        matrix.col_indices(), x.detach().contiguous(), matrix.crow_indices(), mode="sum",
        per_sample_weights=matrix.values(), include_last_offset=True,
    )  # fmt: skip


class Product(torch.autograd.Function):
    """`product` with a gradient. Autograd by itself would transpose the matrix at every step."""

    @staticmethod
    def forward(ctx, matrix, transposed, x):
        ctx.transposed = transposed
        return product(matrix, x)

    @staticmethod
    def backward(ctx, gradient):
        return None, None, product(ctx.transposed, gradient.contiguous())


def plain_operators(edge_index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """GCN's `A` and the lazy walk `P`."""
    graph = Graph.from_edges(edge_index, nodes)
    (row, column), _ = graph.edges()
    keys = torch.cat([row * nodes + column, torch.arange(nodes, device=row.device) * (nodes + 1)])
    keys = keys.sort().values
    row, column, degree = keys // nodes, keys % nodes, graph.degree
    offsets = torch.cat([row.new_zeros(1), (degree.long() + 1).cumsum(0)])
    root = (degree + 1).rsqrt()
    stay = torch.where(degree > 0, 0.5, 1.0)[row]
    move = 0.5 / degree[column]
    values = root[row] * root[column], torch.where(row == column, stay, move)
    indices = offsets.int(), column.int()
    return tuple(
        torch.sparse_csr_tensor(*indices, v, (nodes, nodes), check_invariants=False) for v in values
    )
