"""From PyG's edge lists to a `Graph`, built once however many layers and steps use it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.filters.graph import Graph


class _Built(NamedTuple):
    edge_index: Tensor
    edge_weight: Tensor | None
    graph: Graph


_built: WeakKeyDictionary[torch.UntypedStorage, _Built] = WeakKeyDictionary()


def graph_of(edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> Graph:
    """`Graph.from_edges`, remembered for as long as `edge_index` lives.

    The edges are compared with a copy each time, so changing them in place is safe.
    """
    built = _built.get(edge_index.untyped_storage())
    if not (
        built
        and built.graph.num_nodes == num_nodes
        and _same(built.edge_index, edge_index)
        and _same(built.edge_weight, edge_weight)
    ):
        graph = Graph.from_edges(edge_index, num_nodes, edge_weight)
        weight = None if edge_weight is None else edge_weight.clone()
        built = _built[edge_index.untyped_storage()] = _Built(edge_index.clone(), weight, graph)
    return built.graph


def check_inputs(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> None:
    """Refuse what a layer cannot take, by shapes and types alone."""
    refuse_bipartite(x)
    if x.dim() != 2 or not x.is_floating_point():
        raise UserError(
            f"x must be a float matrix [nodes, features], not {x.dtype} {list(x.shape)}."
        )
    if x.layout != torch.strided:
        raise UserError("The filters take a dense x: pass x.to_dense().")
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise UserError("edge_index must be a dense [2, edges] tensor, not a sparse matrix.")
    if edge_index.device != x.device:
        raise UserError(f"x is on {x.device}, but edge_index is on {edge_index.device}.")
    if edge_weight is not None and edge_weight.requires_grad and torch.is_grad_enabled():
        raise UserError("The filters have no gradient for edge_weight: pass edge_weight.detach().")


def refuse_bipartite(x: object) -> None:
    """PyG passes the features of a bipartite graph as a pair: sources, then targets."""
    if isinstance(x, (tuple, list)):
        raise UserError(
            "x is a pair of feature matrices, but the scattering layers do not support bipartite "
            "input. Between two node types use a layer such as PyG's SAGEConv."
        )


def _same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return torch.equal(first, second)
