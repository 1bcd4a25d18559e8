"""The graph Fourier transform: the one filter here that needs an n × n matrix."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.filters.config import MAX_FOURIER_NODES
from wavescale.filters.edges import check_inputs, graph_of
from wavescale.filters.graph import Graph
from wavescale.filters.torch_operators import opaque, set_adjoint

_bases: WeakKeyDictionary[Graph, dict[torch.dtype, tuple[Tensor, Tensor]]] = WeakKeyDictionary()


def fourier_transform(
    x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None, inverse: bool = False
) -> Tensor:
    """`Qᵀ x`, or `Q x` with `inverse`, where `I − D^-½ W D^-½ = Q diag(λ) Qᵀ` and λ ascends.

    An isolated node has the frequency 0. `Q` is computed once for an `edge_index`, in O(n³) time,
    and graphs of more than `MAX_FOURIER_NODES` nodes are refused.
    """
    check_inputs(x, edge_index, edge_weight)
    precise = x if x.dtype == torch.float64 else x.float()
    return _transform(precise, edge_index, edge_weight, inverse).to(x.dtype)


def graph_frequencies(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
    """The eigenvalue λ in [0, 2] of each row of `fourier_transform(x, …)`."""
    check_inputs(x, edge_index, edge_weight)
    dtype = torch.promote_types(x.dtype, torch.float32)
    return _frequencies(edge_index, edge_weight, x.shape[0], dtype)


def _basis(
    edge_index: Tensor, edge_weight: Tensor | None, nodes: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    if nodes > MAX_FOURIER_NODES:
        raise UserError(
            f"The Fourier basis takes at most {MAX_FOURIER_NODES:,} nodes, and this graph has "
            f"{nodes:,}. Use polynomial filters, such as WaveletBank or PyG's ChebConv."
        )
    graph = graph_of(edge_index, edge_weight, nodes)
    bases = _bases.setdefault(graph, {})
    if dtype not in bases:
        (row, column), weight = graph.edges()
        root = graph.degree.to(dtype).rsqrt()
        laplacian = torch.diag((graph.degree > 0).to(dtype))
        laplacian[row, column] = -root[row] * root[column] * (1 if weight is None else weight)
        frequencies, vectors = torch.linalg.eigh(laplacian)
        bases[dtype] = frequencies.clamp(0, 2), vectors
    return bases[dtype]


@opaque("fourier", lambda x, *_: x.new_empty(x.shape))
def _transform(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, inverse: bool) -> Tensor:
    _, vectors = _basis(edge_index, edge_weight, len(x), x.dtype)
    with torch.autocast(x.device.type, enabled=False):
        return (vectors if inverse else vectors.T) @ x


@opaque("frequencies", lambda edges, _, nodes, dtype: edges.new_empty(nodes, dtype=dtype))
def _frequencies(
    edge_index: Tensor, edge_weight: Tensor | None, nodes: int, dtype: torch.dtype
) -> Tensor:
    return _basis(edge_index, edge_weight, nodes, dtype)[0].clone()


set_adjoint(_transform, lambda x, edges, weight, inverse: _transform(x, edges, weight, not inverse))
