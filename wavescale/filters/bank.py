"""The filter bank on one block of columns, in bounded memory."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.gpu_memory import upload
from wavescale.filters.chebyshev import wavelet_series
from wavescale.filters.config import BankConfig, numbered, path_channel
from wavescale.filters.graph import IN, OUT, Graph
from wavescale.filters.hops import check_signal, slots_of, step
from wavescale.filters.operators import Operator, Outputs, allocate

Responses = Iterator[tuple[str, Tensor]]

BYTES_PER_NODE = 8
"""What `apply_bank` holds for each node whatever the width: its degree and its slot."""

_SERIES_TAIL = 1e-5
_VALUES_PER_READ, _ROWS_ON_DEVICE = 1 << 22, 1 << 22


class Signal(Protocol):
    """A matrix [n, F] that gives slices of rows: a tensor, an array, or a reader of a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


class Refill(NamedTuple):
    """A matrix [n, F] that takes no memory: `fill` writes it into a float32 tensor when asked."""

    shape: tuple[int, int]
    fill: Callable[[Tensor], object]


def apply_bank(
    graph: Graph,
    x: Signal | Refill,
    bank: BankConfig,
    rows: Tensor | None = None,
    channels: Collection[str] | None = None,
    reuse: bool = False,
) -> Responses:
    """Yield `(channel, responses)`: signed float32 [rows, F] on the graph's device.

    Args:
        x: Read once for each family of filters, so it need not be in memory.
        rows: The distinct nodes to emit, in this order; all by default.
        channels: Those of `bank.channels` to make; hops that none of them needs are skipped.
        reuse: Let each result share memory with the next. It is then valid until the next one is
            asked for, and must not be written to.
    """
    check_signal(graph, x.shape)
    wanted = set(bank.channels if channels is None else channels)
    if unknown := wanted - set(bank.channels):
        raise UserError(
            f"The bank has no channel {min(unknown)}: it has {', '.join(bank.channels)}."
        )
    slots = slots_of(graph, None if rows is None else torch.as_tensor(rows))
    kept = graph.num_nodes if rows is None else len(rows)
    workspace = _Workspace(graph, _states(graph, x.shape[1], torch.float32), slots, kept)
    for channel, responses in workspace.run(x, bank, wanted):
        if channel in wanted:
            yield channel, responses if reuse else responses.clone()


def column_bytes(bank: BankConfig, nodes: int, rows: int) -> int:
    """The most memory that `apply_bank(…, reuse=True)` holds for each column, besides `x`."""
    emitted = bank.scales + 3 if _takes_series(bank) else 2
    low_pass = 4 * nodes + 2 * rows if _low_pass_in_float64(bank) else 0
    second_order = emitted * nodes if bank.second_order else 0
    return 4 * (2 * nodes + emitted * rows + max(low_pass, second_order))


def last_to_read_x(bank: BankConfig) -> str:
    """Once `apply_bank` has yielded this channel, it has no more use for `x`."""
    if bank.second_order_paths:
        return bank.channels[-1]
    return "out1" if bank.directed else bank.wavelets[0]


def _takes_series(bank: BankConfig) -> bool:
    """A Chebyshev series saves products beyond 8 hops, but rounds too much for float32's bound."""
    return bank.scales > 3 and bank.dtype == "float16"


def _low_pass_in_float64(bank: BankConfig) -> bool:
    """The row walk's norm weighs a hub by its degree, and `A` magnifies the rounding there too."""
    return bank.low > 0 and bank.walk == "row" and bank.dtype == "float32"


def _states(graph: Graph, width: int, dtype: torch.dtype) -> list[Tensor]:
    return [allocate((graph.num_nodes, width), graph.device, dtype) for _ in range(2)]


def _depth(names: list[str], wanted: set[str]) -> list[str]:
    """`names` up to the last one that is wanted."""
    return names[: max((i + 1 for i, name in enumerate(names) if name in wanted), default=0)]


class _Workspace:
    """Two states over all nodes, between which hops alternate, and buffers for the kept rows."""

    def __init__(self, graph: Graph, states: list[Tensor], slots: Tensor | None, kept: int) -> None:
        self.graph, self.states, self.slots, self.kept = graph, states, slots, kept
        self.width, self.dtype = states[0].shape[1], states[0].dtype
        self.buffers: list[Tensor] = []
        self._filled = False
        """Whether the first state is as a `Refill` left it."""

    def run(self, x: Signal | Refill, bank: BankConfig, wanted: set[str]) -> Responses:
        if "x" in wanted:
            yield "x", self._load(x, self.graph, None, keep=True)
        yield from self._low_pass(x, bank, _depth(numbered("low", bank.low), wanted))
        yield from self._wavelets(x, bank, _depth(bank.wavelets, wanted))
        for prefix, direction in (("in", IN), ("out", OUT)):
            names = _depth(numbered(prefix, bank.directed), wanted)
            yield from self._powers(x, self.graph.neighbours(direction), Operator.mean(), names)
        yield from self._second_order(x, bank, wanted)

    def _buffers(self, count: int) -> list[Tensor]:
        while len(self.buffers) < count:
            self.buffers.append(allocate((self.kept, self.width), self.graph.device, self.dtype))
        return self.buffers[:count]

    def _readable(self, x: Signal | Refill) -> Signal:
        if not isinstance(x, Refill):
            return x
        if not self._filled:
            x.fill(self.states[0])
        self._filled = True
        return self.states[0]

    def _load(
        self, x: Signal | Refill, graph: Graph, operator: Operator | None, keep: bool = False
    ) -> Tensor:
        """Put `D⁻ᵖ x` in the first state and, with `keep`, x's kept rows in the first buffer."""
        x, state, (kept,) = self._readable(x), self.states[0], self._buffers(1)
        self._filled &= operator is None
        at_hand = isinstance(x, Tensor) and x.is_cuda and x.dtype == torch.float32
        stride = max(_ROWS_ON_DEVICE if at_hand else _VALUES_PER_READ // max(self.width, 1), 1)
        for first in range(0, graph.num_nodes, stride):
            nodes = slice(first, min(first + stride, graph.num_nodes))
            part = upload(_as_tensor(x[nodes]), graph.device).float()
            if keep and self.slots is None:
                kept[nodes] = part
            elif keep and self.slots is not None:
                chosen = (self.slots[nodes] >= 0).nonzero().squeeze(1)
                kept[self.slots[nodes][chosen]] = part[chosen]
            if operator:
                torch.div(part, operator.divisor(graph.degree[nodes], self.dtype), out=state[nodes])
        return kept

    def _step(self, graph: Graph, operator: Operator, last: bool, **outputs: Any) -> None:
        """Hop from the first state. The last hop of a chain computes only the kept rows."""
        source, target = self.states
        state = None if last else target
        step(graph, operator, source, Outputs(state, slots=self.slots, **outputs))
        self.states.reverse()

    def _powers(
        self, x: Signal | Refill, graph: Graph, operator: Operator, names: list[str]
    ) -> Responses:
        if names:
            power = self._load(x, graph, operator)
        for name in names:
            self._step(graph, operator, name == names[-1], power=power)
            yield name, power

    def _low_pass(self, x: Signal | Refill, bank: BankConfig, names: list[str]) -> Responses:
        if not (names and _low_pass_in_float64(bank)):
            yield from self._powers(x, self.graph, Operator.low_pass(), names)
            return
        states = _states(self.graph, self.width, torch.float64)
        precise = _Workspace(self.graph, states, self.slots, self.kept)
        x = self._readable(x)
        for name, power in precise._powers(x, self.graph, Operator.low_pass(), names):
            yield name, self._buffers(1)[0].copy_(power)

    def _wavelets(self, x: Signal | Refill, bank: BankConfig, names: list[str]) -> Responses:
        """The first `len(names)` of `Ψ₀ … Ψ_K, Φ`."""
        if not names:
            return
        self._load(x, self.graph, Operator.walk(bank.walk), keep=True)
        method = self._by_series if _takes_series(bank) else self._by_walking
        yield from zip(names, method(bank, len(names)), strict=False)

    def _by_walking(self, bank: BankConfig, count: int) -> Iterator[Tensor]:
        walk, (power, wavelet) = Operator.lazy_walk(bank.walk), self._buffers(2)
        hops = 2 ** min(count - 1, bank.scales)
        for done in range(1, hops + 1):
            if done.bit_count() == 1:
                emitted = {"power": power, "previous": power, "wavelet": wavelet}
                self._step(self.graph, walk, done == hops, **emitted)
                yield wavelet
            else:
                self._step(self.graph, walk, False)
        yield power

    def _by_series(self, bank: BankConfig, count: int) -> Iterator[Tensor]:
        """All scales from the one recurrence `Tₖ₊₁ = 2 M Tₖ − Tₖ₋₁`."""
        walk, series = (
            Operator.walk(bank.walk),
            wavelet_series(bank.scales, _SERIES_TAIL),
        )
        term, *sums = self._buffers(1 + count)
        pending = list(zip(series, sums, strict=False))
        for coefficients, total in pending:
            torch.mul(term, coefficients[0], out=total)
        products = len(pending[-1][0]) - 1
        for order in range(1, products + 1):
            operator = walk if order == 1 else walk.times(2)
            before = None if order == 1 else self.states[1]
            self._step(
                self.graph, operator, order == products, power=term, addend=before, gain=-1.0
            )
            for coefficients, total in pending:
                total.add_(term, alpha=coefficients[order])
            while pending and len(pending[0][0]) == order + 1:
                yield pending.pop(0)[1]

    def _second_order(self, x: Signal | Refill, bank: BankConfig, wanted: set[str]) -> Responses:
        inner = _Workspace(self.graph, self.states, None, self.graph.num_nodes)
        for first in range(bank.scales if bank.second_order else 0):
            names = _depth([path_channel((first, k)) for k in range(bank.scales + 1)], wanted)
            if names:
                *_, (_, response) = inner._wavelets(x, bank, bank.wavelets[: first + 1])
                yield from self._wavelets(response.abs_(), bank, names)


def _as_tensor(part: Any) -> Tensor:
    if isinstance(part, Tensor):
        return part.detach()
    return torch.from_numpy(np.require(part, requirements="W"))
