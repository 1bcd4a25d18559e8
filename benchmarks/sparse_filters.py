"""The baselines' operators, as `torch.sparse` CSR matrices with 32-bit indices."""

import torch
from torch import Tensor

from wavescale.filters import Graph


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
