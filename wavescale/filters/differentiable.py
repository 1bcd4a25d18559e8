"""Sets of linear filters as one torch operator, whose gradient runs on the same kernels.

The operator is opaque to `torch.compile` and saves no activations. Its adjoint evaluates
`Σₜ (Sᵀ)ᵗ cₜ` by Horner's rule, so the backward pass takes as many hops as the forward one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wavescale.filters.edges import check_inputs, graph_of
from wavescale.filters.graph import Graph
from wavescale.filters.hops import step
from wavescale.filters.operators import CPU_BLOCK_WIDTH, Operator, Outputs, allocate
from wavescale.filters.torch_operators import opaque, set_adjoint


class Filter(NamedTuple):
    """`operator^power`, or `operator^power − operator^minus` with `minus > power`."""

    operator: Operator
    power: int
    minus: int = 0

    @staticmethod
    def wavelet(scale: int, walk: str = "column") -> "Filter":
        return Filter(Operator.lazy_walk(walk), 2**scale // 2, 2**scale)


def apply_filters(
    x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, filters: Sequence[Filter]
) -> Tensor:
    """`[len(filters), n, F]`. Filters of one operator share their hops.

    Sums are in float32, or float64 for such an `x`; the result has the dtype of `x`.
    """
    check_inputs(x, edge_index, edge_weight)
    flat: list[float] = []
    for operator, power, minus in filters:
        fields = (operator.exponent, operator.rate, operator.own, operator.loop, operator.stays)
        flat += [float(value) for value in (*fields, power, minus)]
    precise = x if x.dtype == torch.float64 else x.float()
    return _filters(precise, edge_index, edge_weight, flat).to(x.dtype)


_NUMBERS_PER_FILTER = 7
_Chains = dict[Operator, list[tuple[int, int, int]]]


def _chains(flat: Sequence[float]) -> _Chains:
    """For each operator, its filters' positions, powers and subtracted powers."""
    chains = defaultdict(list)
    for position, first in enumerate(range(0, len(flat), _NUMBERS_PER_FILTER)):
        exponent, rate, own, loop, stays, power, minus = flat[first : first + _NUMBERS_PER_FILTER]
        operator = Operator(exponent, rate, own, loop, bool(stays))
        chains[operator].append((position, int(power), int(minus)))
    return chains


def _column_blocks(graph: Graph, like: Tensor) -> Iterator[tuple[slice, list[Tensor]]]:
    """Ranges of columns, each with two states. On the CPU, narrow states stay in the cache."""
    width = like.shape[-1]
    stride = max(width if like.is_cuda else min(width, CPU_BLOCK_WIDTH), 1)
    memory = [allocate((graph.num_nodes, stride), like.device, like.dtype) for _ in range(2)]
    for first in range(0, width, stride):
        count = min(stride, width - first)
        states = [part.view(-1)[: len(part) * count].view(len(part), count) for part in memory]
        yield slice(first, first + count), states


@opaque("filters", lambda x, _, __, flat: x.new_empty(len(flat) // _NUMBERS_PER_FILTER, *x.shape))
def _filters(
    x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, flat: list[float]
) -> Tensor:
    graph, count = graph_of(edge_index, edge_weight, len(x)), len(flat) // _NUMBERS_PER_FILTER
    out = allocate((count, *x.shape), x.device, x.dtype)
    for operator, chain in _chains(flat).items():
        divisor = operator.divisor(graph.degree, x.dtype)
        for position, power, _ in chain:
            if power == 0:
                out[position] = x
        hops = max(max(power, minus) for _, power, minus in chain)
        for columns, states in _column_blocks(graph, x) if hops else ():
            torch.div(x[:, columns], divisor, out=states[0])
            for done in range(1, hops + 1):
                begun = [out[i, :, columns] for i, power, _ in chain if power == done]
                ended = [out[i, :, columns] for i, _, minus in chain if minus == done]
                _emit(graph, operator, states, begun, ended, divisor, last=done == hops)
                states.reverse()
    return out


def _emit(
    graph: Graph,
    operator: Operator,
    states: list[Tensor],
    begun: list[Tensor],
    ended: list[Tensor],
    divisor: Tensor,
    last: bool,
) -> None:
    """One hop, whose result is written to `begun` and subtracted from `ended`."""
    power, wavelet = begun[0] if begun else None, ended[0] if ended else None
    state = None if last and len(ended) < 2 else states[1]
    step(graph, operator, states[0], Outputs(state, power, wavelet, previous=wavelet))
    for repeated in begun[1:]:
        repeated.copy_(begun[0])
    for repeated in ended[1:]:
        repeated.sub_(states[1] * divisor)


@opaque("filters_adjoint", lambda gradient, *_: gradient.new_empty(gradient.shape[1:]))
def _adjoint(
    gradient: Tensor, edge_index: Tensor, edge_weight: Tensor | None, flat: list[float]
) -> Tensor:
    _, nodes, width = gradient.shape
    graph = graph_of(edge_index, edge_weight, nodes)
    out = allocate((nodes, width), gradient.device, gradient.dtype).zero_()
    for operator, chain in _chains(flat).items():
        transposed = operator.transposed()
        inverse = 1 / transposed.divisor(graph.degree, gradient.dtype)
        terms = defaultdict(list)
        for position, power, minus in chain:
            terms[power].append((gradient[position], 1))
            if minus:
                terms[minus].append((gradient[position], -1))
        for term, _ in terms.pop(0, ()):
            out += term
        for columns, states in _column_blocks(graph, gradient) if terms else ():
            states[0].zero_()
            for power in range(max(terms), 0, -1):
                for term, sign in terms.get(power, ()):
                    states[0].addcmul_(term[:, columns], inverse, value=sign)
                if power > 1:
                    step(graph, transposed, states[0], Outputs(states[1]))
                    states.reverse()
            # The kernel subtracts what it emits, so the last hop is negated.
            total = out[:, columns]
            step(graph, transposed.times(-1), states[0], Outputs(wavelet=total, previous=total))
    return out


set_adjoint(_filters, _adjoint)
set_adjoint(_adjoint, _filters)
