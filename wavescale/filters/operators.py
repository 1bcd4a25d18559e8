"""The graph operators, and the one fused hop that applies them all.

Every operator is `Dᵖ S D⁻ᵖ` for a step `S` towards the mean over neighbours. A chain of hops
therefore divides by `Dᵖ` once, takes steps that read no per-entry coefficient and cannot pile mass
onto hubs, and multiplies by `Dᵖ` in the hops that emit a result. A step adds up the differences
`y[j] − y[i]`, so constants pass exactly and rounding scales with how much a signal varies.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescale.errors import UserError
from wavescale.filters.config import WALKS
from wavescale.filters.graph import Graph
from wavescale.options import require_choice

_HUGE_PAGE = 1 << 21
CPU_BLOCK_WIDTH = 32
"""The width at which a CPU hop costs least for each column: two whole cache lines a row."""


@dataclass(frozen=True)
class Operator:
    """`Dᵖ S D⁻ᵖ`, where `(S y)[i] = own · y[i] + rate / D[i] · Σⱼ W[i, j] (y[j] − y[i])`.

    `D` is the degree plus `loop`, and 1 at an isolated node.
    """

    exponent: float
    rate: float = 1.0
    own: float = 1.0
    loop: float = 0.0
    stays: bool = True
    """Whether an isolated node keeps `own` times its value, or gets 0."""

    @staticmethod
    def walk(walk: str = "column", rate: float = 1.0) -> "Operator":
        """`(1 − rate) I + rate M`, where M is `W D⁻¹`, `D⁻¹ W` (row) or `D^-½ W D^-½`."""
        require_choice("walk", walk, WALKS)
        return Operator(WALKS[walk], rate)

    @staticmethod
    def lazy_walk(walk: str = "column") -> "Operator":
        """`P = (I + M) / 2`."""
        return Operator.walk(walk, 0.5)

    @staticmethod
    def low_pass() -> "Operator":
        """GCN's `A = (D + I)^-½ (W + I) (D + I)^-½`."""
        return Operator(0.5, loop=1.0)

    @staticmethod
    def mean() -> "Operator":
        """The weighted mean over neighbours, 0 where there are none."""
        return Operator(0.0, stays=False)

    def times(self, factor: float) -> "Operator":
        return replace(self, rate=self.rate * factor, own=self.own * factor)

    def transposed(self) -> "Operator":
        return replace(self, exponent=1.0 - self.exponent)

    def divisor(self, degree: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """`Dᵖ` as a column, for the nodes of these degrees."""
        total = torch.where(degree > 0, degree.to(dtype) + self.loop, 1.0)
        return total.pow_(self.exponent).unsqueeze(1)


class Outputs(NamedTuple):
    """Where a hop puts `z = S y + gain · addend`. Rows are contiguous; none of these is `y`."""

    state: Tensor | None = None
    """Gets z for every node. Without it, only the rows that have a slot are computed."""
    power: Tensor | None = None
    """Gets `Dᵖ z` in each node's slot."""
    wavelet: Tensor | None = None
    """Gets `previous − Dᵖ z` in each node's slot."""
    previous: Tensor | None = None
    """By slot; may be `power` itself."""
    slots: Tensor | None = None
    """int32 [n], −1 for a node that is not emitted. By default a node is its own slot."""
    addend: Tensor | None = None
    """By node; may be `state` itself."""
    gain: float = 1.0


def step(graph: Graph, operator: Operator, y: Tensor, outputs: Outputs) -> None:
    """One product with the adjacency, fused with all the elementwise work around it.

    Each column is summed in an order that depends on the row alone, so on one kind of device the
    result is the same to the bit for any width of `y`, row blocks and number of threads.
    """
    if y.is_cuda:
        from wavescale.filters.triton_hop import step as run
    else:
        from wavescale.filters.cpu_hop import step as run
    if y.numel():
        run(graph, operator, y, outputs)


def hop(graph: Graph, x: Tensor, operator: Operator, rows: Tensor | None = None) -> Tensor:
    """`operator` applied to `x` [n, F], without gradients. Only `rows` are computed, if given."""
    check_signal(graph, x.shape)
    x = x.detach().to(graph.device, torch.promote_types(x.dtype, torch.float32)).contiguous()
    y = x / operator.divisor(graph.degree, x.dtype) if operator.exponent else x
    result = allocate((len(x if rows is None else rows), x.shape[1]), x.device, x.dtype)
    step(graph, operator, y, Outputs(power=result, slots=slots_of(graph, rows)))
    return result


def allocate(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Like `torch.empty`. NumPy asks for huge pages, which spare a gather its TLB misses."""
    size, line = prod(shape) * dtype.itemsize, 128
    if device.type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = np.empty(size + line, np.uint8)
    aligned = memory[-memory.ctypes.data % line :][:size]
    return torch.from_numpy(aligned.view(f"f{dtype.itemsize}").reshape(shape))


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
