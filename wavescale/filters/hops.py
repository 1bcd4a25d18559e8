"""Applying an operator with the kernel that suits the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.fast_paths import FastPath, passes
from wavescale.filters.graph import Graph
from wavescale.filters.kernels.trial import try_triton_hop
from wavescale.filters.operators import Operator, Outputs, allocate


def step(graph: Graph, operator: Operator, y: Tensor, outputs: Outputs) -> None:
    """One product with the adjacency, fused with all the elementwise work around it.

    Each column is summed in an order that depends on the row alone, so on one kind of device the
    result is the same to the bit for any width of `y`, row blocks and number of threads.
    """
    if y.numel():
        _kernel(y.device)(graph, operator, y, outputs)


def _kernel(device: torch.device) -> Callable[[Graph, Operator, Tensor, Outputs], None]:
    if device.type != "cuda":
        from wavescale.filters.kernels.cpu_hop import step
    elif passes(FastPath.HOP, device, try_triton_hop):
        from wavescale.filters.kernels.triton_hop import step
    else:
        from wavescale.filters.kernels.plain_hop import step
    return step


def hop(graph: Graph, x: Tensor, operator: Operator, rows: Tensor | None = None) -> Tensor:
    """`operator` applied to `x` [n, F], without gradients. Only `rows` are computed, if given."""
    check_signal(graph, x.shape)
    x = x.detach().to(graph.device, torch.promote_types(x.dtype, torch.float32)).contiguous()
    y = x
    if operator.exponent:
        y = allocate(x.shape, x.device, x.dtype)
        torch.div(x, operator.divisor(graph.degree, x.dtype), out=y)
    result = allocate((len(x if rows is None else rows), x.shape[1]), x.device, x.dtype)
    step(graph, operator, y, Outputs(power=result, slots=slots_of(graph, rows)))
    return result


def slots_of(graph: Graph, rows: Tensor | None) -> Tensor | None:
    """Each node's position in `rows`, or −1."""
    if rows is None:
        return None
    rows = rows.to(graph.device, torch.int64)
    if len(rows) and not 0 <= int(rows.min()) <= int(rows.max()) < graph.num_nodes:
        raise UserError(f"rows must be nodes of the graph, 0 to {graph.num_nodes - 1}.")
    slots = torch.full((graph.num_nodes,), -1, dtype=torch.int32, device=graph.device)
    positions = torch.arange(len(rows), dtype=torch.int32, device=graph.device)
    slots[rows] = positions
    if not torch.equal(slots[rows], positions):
        raise UserError("rows must not name a node twice.")
    return slots


def check_signal(graph: Graph, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != graph.num_nodes:
        raise UserError(
            f"x must have the shape [{graph.num_nodes}, features] on this graph, not {list(shape)}."
        )
