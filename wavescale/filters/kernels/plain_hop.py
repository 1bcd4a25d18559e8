"""The hop in plain PyTorch, for a GPU on which Triton does not run.

It takes a bounded number of entries at a time, with 64-bit positions, and sums in float64.
`torch.sparse` would be shorter, but has given wrong results past 2³¹ entries.
"""

import torch
from torch import Tensor

from wavescale.filters.graph import Graph, RowBlock
from wavescale.filters.operators import Operator, Outputs

VALUES_AT_ONCE = 1 << 23


def step(graph: Graph, operator: Operator, y: Tensor, outputs: Outputs) -> None:
    size = max(VALUES_AT_ONCE // y.shape[1], 1)
    for block in graph:
        for first in range(block.start, block.stop, size):
            nodes = slice(first, min(first + size, block.stop))
            degree = graph.degree[nodes]
            rate = operator.rate / torch.where(degree > 0, degree.double() + operator.loop, 1.0)
            own = y[nodes] * operator.own
            if not operator.stays:
                own *= (degree > 0).unsqueeze(1)
            z = (_differences(block, nodes, y, size) * rate.unsqueeze(1) + own).to(y.dtype)
            _emit(z, nodes, operator.divisor(degree, y.dtype), outputs)


def _differences(block: RowBlock, nodes: slice, y: Tensor, size: int) -> Tensor:
    """`Σ w (y[j] − y[i])` for each of the `nodes`."""
    offsets, own = block.offsets[nodes.start - block.start : nodes.stop - block.start + 1], y[nodes]
    total, (first, last) = torch.zeros_like(own, dtype=torch.float64), offsets[:: len(own)].tolist()
    for start in range(first, last, size):
        entries = slice(start, min(start + size, last))
        bounds = offsets.clamp(entries.start, entries.stop) - start
        rows = torch.repeat_interleave(bounds.diff(), output_size=entries.stop - start)
        terms = y.index_select(0, block.columns[entries].long()).double()
        terms -= own.index_select(0, rows)
        if block.weights is not None:
            terms *= block.weights[entries].unsqueeze(1)
        total += torch.segment_reduce(terms, "sum", offsets=bounds, unsafe=True)
    return total


def _emit(z: Tensor, nodes: slice, factor: Tensor, outputs: Outputs) -> None:
    if outputs.addend is not None:
        z.add_(outputs.addend[nodes], alpha=outputs.gain)
    if outputs.state is not None:
        outputs.state[nodes] = z
    if outputs.power is None and outputs.wavelet is None:
        return
    z *= factor
    places: slice | Tensor = nodes
    if outputs.slots is not None:
        emitted = (outputs.slots[nodes] >= 0).nonzero().squeeze(1)
        z, places = z[emitted], outputs.slots[nodes][emitted].long()
    if outputs.wavelet is not None and outputs.previous is not None:
        outputs.wavelet[places] = outputs.previous[places] - z
    if outputs.power is not None:
        outputs.power[places] = z
