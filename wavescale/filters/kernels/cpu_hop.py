"""The hop on the CPU: a row's sums stay in registers while its neighbours are prefetched."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wavescale.common.threads import task_count, thread_map
from wavescale.filters.graph import Graph, RowBlock
from wavescale.filters.kernels.llvm import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    POINTER,
    Value,
    compile_function,
    loop,
    vector,
)
from wavescale.filters.operators import Operator, Outputs

_RUN = 32
"""Entries that are added plainly, before their sum joins the row's total."""
_LONG_ROW = 512
"""Longer rows are added in float64: rounding that leans one way would swamp their small mean."""
_LOOK_AHEAD = 80
_LANES = (32, 16, 8, 4, 1)


def step(graph: Graph, operator: Operator, y: Tensor, outputs: Outputs) -> None:
    matrices = (y, outputs.state, outputs.power, outputs.wavelet, outputs.previous, outputs.addend)
    shared = (
        _address(graph.degree, torch.float32),
        _address(outputs.slots, torch.int32),
        y.shape[1],
        *(operator.exponent, operator.rate, operator.own, operator.loop, operator.stays),
        outputs.gain,
        *(_address(matrix, y.dtype) for matrix in matrices),
        *(0 if matrix is None else matrix.stride(0) for matrix in matrices),
    )

    def work(piece: tuple[Callable[..., None], RowBlock, int, int]) -> None:
        kernel, block, begin, end = piece
        offsets, weights = (
            _address(block.offsets, torch.int64),
            _address(block.weights, torch.float32),
        )
        columns = _address(block.columns, torch.int32)
        kernel(begin, end, block.start, len(block.columns), offsets, columns, weights, *shared)

    pieces = (
        (_compiled(y.dtype, block.weights is not None), block, *rows)
        for block in graph
        for rows in _row_ranges(block, y.shape[1])
    )
    thread_map(work, pieces, torch.get_num_threads())


def _address(tensor: Tensor | None, dtype: torch.dtype) -> int | None:
    """The kernel sees bare memory, so what it assumes of a tensor is checked here."""
    if tensor is None or not tensor.numel():
        return None
    if (
        tensor.dtype != dtype
        or not tensor.is_cpu
        or (tensor.shape[-1] > 1 and tensor.stride(-1) != 1)
    ):
        raise TypeError(
            f"The hop needs contiguous rows of {dtype} on the CPU, not {tensor.dtype} with the "
            f"strides {tensor.stride()} on {tensor.device}."
        )
    return tensor.data_ptr()


def _row_ranges(block: RowBlock, width: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows with about equally many entries."""
    offsets, rows = block.offsets.numpy(), block.stop - block.start
    first, entries = int(offsets[0]), int(offsets[-1] - offsets[0])
    count = task_count((entries + rows) * max(width, 16), torch.get_num_threads())
    cuts = offsets.searchsorted([first + entries * i // count for i in range(count)]).tolist()
    return pairwise([*cuts, rows])


@cache
def _compiled(dtype: torch.dtype, weighted: bool) -> Callable[..., None]:
    element = {torch.float32: FLOAT32, torch.float64: FLOAT64}[dtype]
    kinds = [INT64] * 4 + [POINTER] * 5 + [INT64] + [FLOAT64] * 6 + [POINTER] * 6 + [INT64] * 6
    return compile_function(partial(_write_step, element, weighted), kinds)


class _Matrix(NamedTuple):
    data: Value
    stride: Value

    def load(self, row: Value, column: Value, kind: Any) -> Value:
        return self.data.at(column, kind).load(row * self.stride, kind)

    def store(self, row: Value, column: Value, value: Value) -> None:
        self.data.store(row * self.stride + column, value)


class _Entries(NamedTuple):
    """A block's entries, and the matrix in which they name rows."""

    total: Value
    columns: Value
    weights: Value | None
    y: _Matrix

    def neighbour(self, entry: Value, column: Value, kind: Any) -> Value:
        coming = self.columns.load((entry + _LOOK_AHEAD).minimum(self.total - 1), INT32)
        self.y.data.at(column, kind).prefetch(self.y.stride * coming, kind)
        return self.y.load(self.columns.load(entry, INT32).to(INT64), column, kind)

    def differences(self, own: Value, column: Value, first: Value, last: Value) -> Value:
        """`Σ w (y[j] − own)` over some entries, for one vector of columns."""

        def add(entry: Value, total: Value) -> list[Value]:
            difference = self.neighbour(entry, column, own.raw.type) - own
            if self.weights:
                difference *= self.weights.load(entry, FLOAT32)
            return [total + difference]

        def add_run(begin: Value, total: Value) -> list[Value]:
            return [total + loop(begin, (begin + _RUN).minimum(last), 1, add, own.like(0))[1]]

        return loop(first, last, _RUN, add_run, own.like(0))[1]

    def precise_differences(self, own: Value, column: Value, first: Value, last: Value) -> Value:
        kind = own.raw.type
        wide, one = own.to(vector(FLOAT64, kind.count)), own.constant(FLOAT64, 1)

        def add(entry: Value, total: Value, weight_sum: Value) -> list[Value]:
            weight = self.weights.load(entry, FLOAT32) if self.weights else one
            neighbour = wide.like(self.neighbour(entry, column, kind))
            return [total + neighbour * weight, weight_sum + weight]

        _, total, weight_sum = loop(first, last, 1, add, wide.like(0), one.like(0))
        return (total - wide * weight_sum).to(kind)


def _write_step(
    element: Any, weighted: bool, begin: Value, end: Value, start: Value, count: Value,
    offsets: Value, columns: Value, weights: Value, degrees: Value, slots: Value, width: Value,
    exponent: Value, rate: Value, own: Value, self_loop: Value, stays: Value, gain: Value,
    *matrices: Value,
) -> None:  # fmt: skip
    """The kernel, for the rows `begin` to `end` of a block. See `Operator` and `Outputs`."""
    y, state, power, wavelet, previous, addend = map(_Matrix, matrices[:6], matrices[6:])
    entries = _Entries(count, columns, weights if weighted else None, y)

    def step_row(index: Value) -> None:
        node, first, last = (
            start + index,
            offsets.load(index, INT64),
            offsets.load(index + 1, INT64),
        )
        slot = slots.is_given().branch(lambda: slots.load(node, INT32).to(INT64), lambda: node)
        degree = degrees.load(node, FLOAT32).to(FLOAT64)
        connected = degree.compare(">", 0)
        total = connected.where(degree + self_loop, 1)
        root = exponent.compare("!=", 0).where(total.sqrt(), 1)
        factor = exponent.compare("==", 1).where(total, root)
        own_share, neighbours_share = connected.where(own, own * stays), rate / total

        def step_vector(kind: Any, column: Value) -> None:
            value = y.load(node, column, kind)
            is_long = (last - first).compare(">", _LONG_ROW)
            differences = is_long.branch(
                partial(entries.precise_differences, value, column, first, last),
                partial(entries.differences, value, column, first, last),
            )
            moved = value * own_share + differences * neighbours_share
            z = addend.data.is_given().branch(
                lambda: moved + addend.load(node, column, kind) * gain, lambda: moved
            )
            with state.data.is_given().then():
                state.store(node, column, z)
            with slot.compare(">=", 0).then():
                z *= factor
                with wavelet.data.is_given().then():
                    wavelet.store(slot, column, previous.load(slot, column, kind) - z)
                with power.data.is_given().then():
                    power.store(slot, column, z)

        with (slot.compare(">=", 0) | state.data.is_given()).then():
            column = width.like(0)
            for lanes in _LANES:
                body = partial(step_vector, vector(element, lanes))
                (column,) = loop(column, width - (lanes - 1), lanes, body)

    loop(begin, end, 1, step_row)
