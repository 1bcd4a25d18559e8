"""The hop on the CPU: a row's sums stay in registers while its neighbours are prefetched."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numba import from_dtype, njit, types
from torch import Tensor

from wavescale.common.threads import task_count, thread_map
from wavescale.filters.graph import Graph, RowBlock
from wavescale.filters.kernels.simd import load, narrow, prefetch, store, widen, zeros
from wavescale.filters.operators import Operator, Outputs

Array = np.ndarray

_RUN = 32
"""Entries that are added plainly, before their sum joins the row's total."""
_LONG_ROW = 512
"""Longer rows are added in float64: rounding that leans one way would swamp their small mean."""
_LOOK_AHEAD = 80
_BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
"""No reference counting, which threads would contend for, and no checks for division by zero."""


def step(graph: Graph, operator: Operator, y: Tensor, outputs: Outputs) -> None:
    source = y.numpy()
    absent = np.empty((0, 0), source.dtype)
    matrices = (outputs.state, outputs.power, outputs.wavelet, outputs.previous, outputs.addend)
    arguments = (
        graph.degree.numpy(),
        np.empty(0, np.int32) if outputs.slots is None else outputs.slots.numpy(),
        source,
        *(absent if matrix is None else matrix.numpy() for matrix in matrices),
        *(operator.exponent, operator.rate, operator.own, operator.loop, operator.stays),
        outputs.gain,
    )
    kernel = _compiled(source.dtype)
    pieces = (piece for block in graph for piece in _pieces(block, y.shape[1]))
    thread_map(lambda piece: kernel(*piece, *arguments), pieces, torch.get_num_threads())


def _pieces(block: RowBlock, width: int) -> Iterator[tuple[Any, ...]]:
    """Ranges of rows with about equally many entries, each with the block's arrays."""
    offsets, columns, rows = block.offsets.numpy(), block.columns.numpy(), block.stop - block.start
    weights = np.empty(0, np.float32) if block.weights is None else block.weights.numpy()
    first, entries = int(offsets[0]), int(offsets[-1] - offsets[0])
    count = task_count((entries + rows) * max(width, 16), torch.get_num_threads())
    cuts = offsets.searchsorted([first + entries * i // count for i in range(count)]).tolist()
    for begin, end in pairwise([*cuts, rows]):
        yield begin, end, block.start, offsets, columns, weights


@cache
def _compiled(dtype: np.dtype) -> Any:
    """One signature for each precision, so that the kernel is compiled once and cached."""
    matrix = types.Array(from_dtype(dtype), 2, "A")
    graph = (types.int64[::1], types.int32[::1], types.float32[::1], types.float32[::1])
    signature = types.void(
        *[types.int64] * 3, *graph, types.int32[::1], *[matrix] * 6, *[types.float64] * 6
    )
    return njit(signature, cache=True, nogil=True, **_BARE)(_step_rows)


@njit(forceinline=True, **_BARE)
def _neighbour(zero: Any, y: Array, column: int, columns: Array, entry: int) -> Any:
    # Unsigned indices spare Numba its check for negative ones.
    prefetch(zero, y, columns[np.uint64(min(entry + _LOOK_AHEAD, len(columns) - 1))], column)
    return load(zero, y, columns[np.uint64(entry)], column)


@njit(forceinline=True, **_BARE)
def _precise_differences(
    zero: Any, own: Any, y: Array, column: int, columns: Array, weights: Array, first: int,
    last: int,
) -> Any:  # fmt: skip
    total, weight_sum = widen(zero), 0.0
    for entry in range(first, last):
        weight = np.float64(weights[np.uint64(entry)]) if len(weights) else 1.0
        total = total + widen(_neighbour(zero, y, column, columns, entry)) * weight
        weight_sum += weight
    return narrow(total - widen(own) * weight_sum, zero)


@njit(forceinline=True, **_BARE)
def _differences(
    zero: Any, own: Any, y: Array, column: int, columns: Array, weights: Array, first: int,
    last: int,
) -> Any:  # fmt: skip
    """`Σ w (y[j] − own)` over some entries, for one vector of columns."""
    total = zero
    for entry in range(first, last):
        difference = _neighbour(zero, y, column, columns, entry) - own
        if len(weights):
            difference = difference * weights[np.uint64(entry)]
        total = total + difference
    return total


@njit(forceinline=True, **_BARE)
def _step_vector(
    zero: Any, column: int, row: tuple[Any, ...], y: Array, columns: Array, weights: Array,
    matrices: tuple[Array, ...],
) -> None:  # fmt: skip
    node, slot, first, last, own_share, rate, factor, gain = row
    state, power, wavelet, previous, addend = matrices
    own = load(zero, y, node, column)
    if last - first > _LONG_ROW:
        total = _precise_differences(zero, own, y, column, columns, weights, first, last)
    else:
        total = zero
        for begin in range(first, last, _RUN):
            end = min(begin + _RUN, last)
            total = total + _differences(zero, own, y, column, columns, weights, begin, end)
    result = own * own_share + total * rate
    if len(addend):
        result = result + load(zero, addend, node, column) * gain
    if len(state):
        store(result, state, node, column)
    if slot >= 0:
        result = result * factor
        if len(wavelet):
            store(load(zero, previous, slot, column) - result, wavelet, slot, column)
        if len(power):
            store(result, power, slot, column)


def _step_rows(
    first: int, last: int, start: int, offsets: Array, columns: Array, weights: Array,
    degree: Array, slots: Array, y: Array, state: Array, power: Array, wavelet: Array,
    previous: Array, addend: Array, exponent: float, rate: float, own: float, loop: float,
    stays: float, gain: float,
) -> None:  # fmt: skip
    matrices, width = (state, power, wavelet, previous, addend), y.shape[1]
    for index in range(first, last):
        node = start + index
        slot = np.int64(slots[node]) if len(slots) else node
        if slot < 0 and not len(state):
            continue
        connected = degree[node] > 0
        total = degree[node] + loop if connected else 1.0
        factor = total if exponent == 1 else np.sqrt(total) if exponent else 1.0
        share = own if connected else own * stays
        row = (node, slot, offsets[index], offsets[index + 1], share, rate / total, factor, gain)
        column = 0
        while column + 32 <= width:
            _step_vector(zeros(y, 32), column, row, y, columns, weights, matrices)
            column += 32
        if column + 16 <= width:
            _step_vector(zeros(y, 16), column, row, y, columns, weights, matrices)
            column += 16
        if column + 8 <= width:
            _step_vector(zeros(y, 8), column, row, y, columns, weights, matrices)
            column += 8
        if column + 4 <= width:
            _step_vector(zeros(y, 4), column, row, y, columns, weights, matrices)
            column += 4
        while column < width:
            _step_vector(zeros(y, 1), column, row, y, columns, weights, matrices)
            column += 1
