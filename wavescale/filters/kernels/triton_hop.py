"""The hop on a GPU.

A program takes a few rows and a tile of columns, and adds each row's neighbours in order. Long
rows would stall it, so they are cut into segments, which are summed side by side, in float64.
"""

from math import gcd
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from wavescale.filters.graph import Graph, RowBlock
from wavescale.filters.operators import Operator, Outputs

SEGMENT = 256
"""The most entries that one program adds up for a row."""
TILE, WARPS, VALUES, UNROLL = 128, 1, 128, 8


class _LongRows(NamedTuple):
    rows: Tensor
    """Within the block."""
    offsets: Tensor
    """[rows + 1]: each row's range of segments."""
    segment_row: Tensor
    segment_first: Tensor


def step(graph: Graph, operator: Operator, y: Tensor, outputs: Outputs) -> None:
    if not all(m.is_contiguous() for m in (y, *outputs) if isinstance(m, Tensor)):
        raise ValueError("A hop on a GPU takes only contiguous matrices.")
    for block in graph:
        _step_block(block, graph.degree, operator, y, outputs)


def _step_block(
    block: RowBlock, degree: Tensor, operator: Operator, y: Tensor, outputs: Outputs
) -> None:
    if "long_rows" not in block.cache:
        block.cache["long_rows"] = _find_long_rows(block.offsets)
    long: _LongRows = block.cache["long_rows"]
    width = y.shape[1]
    tile = min(max(triton.next_power_of_2(width), 4), TILE)
    # Telling the compiler the width's factor lets it read 16 bytes at a time.
    pack, group = gcd(width, 16 // y.itemsize), max(VALUES // tile, 1)
    shared = {
        "start": block.start,
        "offsets": block.offsets,
        "columns": block.columns,
        "weights": block.weights,
        "y": y,
        "packs": width // pack,
        "partials": y.new_empty(max(len(long.segment_row), 1), width),
        "PACK": pack,
        "TILE": tile,
        "GROUP": group,
        "SEGMENT": SEGMENT,
        "UNROLL": UNROLL,
        "num_warps": WARPS,
        # Which products fuse with a sum would otherwise depend on the tile's shape.
        "enable_fp_fusion": False,
    }
    finish = {
        **shared,
        **outputs._asdict(),
        "degree": degree,
        "rate": operator.rate,
        "own_share": operator.own,
        "isolated_share": operator.own * operator.stays,
        "loop": operator.loop,
        "exponent": operator.exponent,
    }

    def grid(count: int) -> tuple[int, int]:
        return triton.cdiv(count, group), triton.cdiv(width, tile)

    with torch.cuda.device_of(y):
        if count := block.stop - block.start:
            _finish_rows[grid(count)](count, None, None, **finish)
        if count := len(long.segment_row):
            only = outputs.slots if outputs.state is None else None
            _sum_segments[grid(count)](count, long.segment_row, long.segment_first, only, **shared)
            _finish_rows[grid(len(long.rows))](len(long.rows), long.rows, long.offsets, **finish)


def _find_long_rows(offsets: Tensor) -> _LongRows:
    lengths = offsets.diff()
    rows = (lengths > SEGMENT).nonzero().squeeze(1)
    counts = (lengths[rows] + SEGMENT - 1) // SEGMENT
    ranges = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    owner = torch.repeat_interleave(counts)
    position = torch.arange(len(owner), device=offsets.device) - ranges[owner]
    return _LongRows(rows, ranges, rows[owner], offsets[rows[owner]] + position * SEGMENT)


@triton.jit
def _place(
    count: tl.tensor, packs: tl.tensor, PACK: tl.constexpr, TILE: tl.constexpr, GROUP: tl.constexpr
) -> tl.tuple:
    """This program's items in 64 bits, which of them exist, and its columns with the width."""
    item = tl.program_id(0).to(tl.int64) * GROUP + tl.arange(0, GROUP)
    return item, item < count, (tl.program_id(1) * TILE + tl.arange(0, TILE), packs * PACK)


@triton.jit
def _read(
    matrix: tl.tensor, rows: tl.tensor, present: tl.tensor, tile: tl.tuple, otherwise: tl.tensor
) -> tl.tensor:
    column, width = tile
    pointers = matrix + rows[:, None] * width + column[None, :]
    return tl.load(pointers, present[:, None] & (column < width)[None, :], otherwise)


@triton.jit
def _write(
    matrix: tl.tensor, rows: tl.tensor, present: tl.tensor, tile: tl.tuple, values: tl.tensor
) -> None:
    column, width = tile
    pointers = matrix + rows[:, None] * width + column[None, :]
    tl.store(pointers, values, present[:, None] & (column < width)[None, :])


@triton.jit
def _differences(
    own: tl.tensor, y: tl.tensor, tile: tl.tuple, columns: tl.tensor, weights: tl.tensor,
    first: tl.tensor, length: tl.tensor, UNROLL: tl.constexpr, DTYPE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`Σ w (y[j] − own)` over each row's `length` entries from `first`."""
    total = tl.zeros(own.shape, DTYPE)
    done, longest = 0, tl.max(length)
    while done < longest:
        run = tl.zeros_like(total)
        for offset in tl.static_range(UNROLL):
            present = offset < length - done
            neighbour = tl.load(columns + first + done + offset, present, 0).to(tl.int64)
            difference = _read(y, neighbour, present, tile, own).to(DTYPE) - own
            if weights is not None:
                difference *= tl.load(weights + first + done + offset, present, 0.0)[:, None]
            run += difference
        total += run
        done += UNROLL
    return total


@triton.jit
def _add_partials(
    own: tl.tensor, partials: tl.tensor, tile: tl.tuple, first: tl.tensor, length: tl.tensor,
    UNROLL: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    total = tl.zeros_like(own).to(tl.float64)
    done, longest = 0, tl.max(length)
    while done < longest:
        for offset in tl.static_range(UNROLL):
            total += _read(partials, first + done + offset, offset < length - done, tile, 0.0)
        done += UNROLL
    return total.to(own.dtype)


@triton.jit(do_not_specialize=["count", "start", "packs"])
def _sum_segments(
    count: tl.tensor, segment_row: tl.tensor, segment_first: tl.tensor, slots: tl.tensor,
    start: tl.tensor, offsets: tl.tensor, columns: tl.tensor, weights: tl.tensor, y: tl.tensor,
    packs: tl.tensor, partials: tl.tensor, PACK: tl.constexpr, TILE: tl.constexpr,
    GROUP: tl.constexpr, SEGMENT: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    segment, live, tile = _place(count, packs, PACK, TILE, GROUP)
    row = tl.load(segment_row + segment, live, 0)
    if slots is not None:
        live &= tl.load(slots + start + row) >= 0
    first = tl.load(segment_first + segment, live, 0)
    length = tl.minimum(tl.load(offsets + row + 1, live, 0) - first, SEGMENT).to(tl.int32)
    own = _read(y, start + row, live, tile, 0.0)
    total = _differences(own, y, tile, columns, weights, first, length, UNROLL, tl.float64)
    _write(partials, segment, live, tile, total)


@triton.jit(do_not_specialize=["count", "start", "packs"])
def _finish_rows(
    count: tl.tensor, long_rows: tl.tensor, long_offsets: tl.tensor, start: tl.tensor,
    offsets: tl.tensor, columns: tl.tensor, weights: tl.tensor, y: tl.tensor, packs: tl.tensor,
    partials: tl.tensor, state: tl.tensor, power: tl.tensor, wavelet: tl.tensor,
    previous: tl.tensor, slots: tl.tensor, addend: tl.tensor, gain: tl.tensor, degree: tl.tensor,
    rate: tl.tensor, own_share: tl.tensor, isolated_share: tl.tensor, loop: tl.tensor,
    exponent: tl.tensor, PACK: tl.constexpr, TILE: tl.constexpr, GROUP: tl.constexpr,
    SEGMENT: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    """Compute and write the block's short rows or, given `long_rows`, those."""
    item, live, tile = _place(count, packs, PACK, TILE, GROUP)
    if long_rows is None:
        node = start + item
        first = tl.load(offsets + item, live, 0)
        length = tl.load(offsets + item + 1, live, 0) - first
        live &= length <= SEGMENT
    else:
        node = start + tl.load(long_rows + item, live, 0)
        first = tl.load(long_offsets + item, live, 0)
        length = tl.load(long_offsets + item + 1, live, 0) - first
    slot = node if slots is None else tl.load(slots + node, live, -1).to(tl.int64)
    if state is None:
        live &= slot >= 0
    length = tl.where(live, length, 0).to(tl.int32)

    own = _read(y, node, live, tile, 0.0)
    weight = tl.load(degree + node, live, 0.0).to(own.dtype)
    if long_rows is None:
        total = _differences(own, y, tile, columns, weights, first, length, UNROLL, own.dtype)
    else:
        total = _add_partials(own, partials, tile, first, length, UNROLL)
    share = tl.where(weight > 0, own_share, isolated_share)
    weight = tl.where(weight > 0, weight + loop, 1.0)
    result = own * share[:, None] + total * (rate / weight)[:, None]
    if addend is not None:
        result += gain * _read(addend, node, live, tile, 0.0)
    if state is not None:
        _write(state, node, live, tile, result)

    factor = tl.where(exponent == 1, weight, tl.where(exponent == 0, 1.0, tl.sqrt(weight)))
    result *= factor[:, None]
    live &= slot >= 0
    if wavelet is not None:
        _write(wavelet, slot, live, tile, _read(previous, slot, live, tile, 0.0) - result)
    if power is not None:
        _write(power, slot, live, tile, result)
