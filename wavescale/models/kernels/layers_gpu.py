"""Triton kernels around the head: gathering rows, the hidden layer, the scores, the loss."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable


def multiprocessors(device: torch.device) -> int:
    """Of a GPU; 1 for the CPU, where Triton's interpreter runs these kernels."""
    if device.type != "cuda":
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


def unrounded_product(left: Tensor, right: Tensor) -> Tensor:
    """`left right` in float32, with no rounding to the operands' type on the way."""
    with torch.autocast(left.device.type, enabled=False):
        if left.dtype == torch.float32:
            return left @ right
        return torch.mm(left, right, out_dtype=torch.float32)


@triton.jit
def _cells(n: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    """This program's rows and columns of an `[n, WIDTH]` matrix, and which of them exist."""
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    return row, column, (row < n) & (column < WIDTH)


def _launch(kernel: Any, like: Tensor, rows: int, columns: int, *arguments: object) -> None:
    n, width = like.shape
    grid = (triton.cdiv(n, rows), triton.cdiv(width, columns))
    with torch.cuda.device_of(like):
        kernel[grid](*arguments, n, width, rows, columns, enable_fp_fusion=True)


@triton.jit(do_not_specialize=["n"])
def _gather(
    table: tl.tensor, index: tl.tensor, scales: tl.tensor, out: tl.tensor, n: tl.tensor,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, inside = _cells(n, WIDTH, ROWS, COLUMNS)
    source = row if index is None else tl.load(index + row, row < n, 0).to(tl.int64)
    values = tl.load(table + source * WIDTH + column, inside).to(tl.float32)
    tl.store(out + row * WIDTH + column, values * tl.load(scales + column, column < WIDTH), inside)


def gather(table: Tensor, index: Tensor | None, scales: Tensor, dtype: torch.dtype) -> Tensor:
    """`table[index] * scales` as `dtype`, for a contiguous table."""
    out = table.new_empty(len(table if index is None else index), *table.shape[1:], dtype=dtype)
    index = None if index is None else index.contiguous()
    _launch(_gather, out.flatten(1), 16, 256, table, index, scales.contiguous(), out)
    return out


@triton.jit(do_not_specialize=["n"])
def _activate(
    h: tl.tensor, bias: tl.tensor, seeds: tl.tensor, rate: tl.tensor, n: tl.tensor,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, inside = _cells(n, WIDTH, ROWS, COLUMNS)
    cell = row * WIDTH + column
    values = tl.load(h + cell, inside).to(tl.float32) + tl.load(bias + column, column < WIDTH)
    values = tl.maximum(values, 0.0, tl.PropagateNan.ALL)
    if seeds is not None:
        # MurmurHash3's finaliser, keyed twice: Philox would cost more than the matrix product.
        bits = cell.to(tl.uint32) + tl.load(seeds).to(tl.uint32)
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6B + tl.load(seeds + 1).to(tl.uint32)
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        kept = (bits >> 8).to(tl.float32) >= rate * 16777216.0
        values = tl.where(kept, values * (1 / (1 - rate)), 0.0)
    tl.store(h + cell, values, inside)


@triton.jit(do_not_specialize=["n"])
def _activate_backward(
    h: tl.tensor, d_h: tl.tensor, d_linear: tl.tensor, d_bias: tl.tensor, scale: tl.tensor,
    n: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, inside = _cells(n, WIDTH, ROWS, COLUMNS)
    cell = row * WIDTH + column
    active = tl.load(h + cell, inside, 0.0) > 0
    d = tl.where(active, tl.load(d_h + cell, inside, 0.0).to(tl.float32) * scale, 0.0)
    tl.store(d_linear + cell, d, inside)
    tl.store(d_bias + tl.program_id(0) * WIDTH + column, tl.sum(d, 0)[None, :], column < WIDTH)


class Hidden(torch.autograd.Function):
    """`dropout(ReLU(x Wᵀ + b))`. The output's zeros stand in for both masks."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
        weight = weight.to(x.dtype)
        h = x @ weight.T
        seeds = torch.randint(2**31, (2,), device=x.device) if rate else None
        _launch(_activate, h, 16, 256, h, bias, seeds, rate)
        ctx.rate = rate
        ctx.save_for_backward(x, weight, h)
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_h: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, h = ctx.saved_tensors
        rows, scale = 128, 1 / (1 - ctx.rate)
        d = torch.empty_like(h)
        d_bias = h.new_empty(triton.cdiv(len(h), rows), h.shape[1], dtype=torch.float32)
        _launch(_activate_backward, h, rows, 64, h, d_h.contiguous(), d, d_bias, scale)
        d_x = d @ weight if ctx.needs_input_grad[0] else None
        return d_x, unrounded_product(d.T, x), d_bias.sum(0), None


class Scores(torch.autograd.Function):
    """`x Wᵀ` on the tensor cores, with its float32 sums left unrounded."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        weight = weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        return unrounded_product(x, weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        d = d_scores.to(x.dtype)
        return d @ weight, unrounded_product(d.T, x)


@triton.jit(do_not_specialize=["n"])
def _cross_entropy(
    scores: tl.tensor, stride: tl.tensor, targets: tl.tensor, losses: tl.tensor, slopes: tl.tensor,
    n: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, inside = _cells(n, WIDTH, ROWS, COLUMNS)
    target = tl.load(targets + row, row < n, -1)
    values = tl.load(scores + row * stride + column, inside, 0.0).to(tl.float32)
    values = tl.where(column < WIDTH, values, float("-inf"))
    values -= tl.max(values, 1, keep_dims=True)
    values -= tl.log(tl.sum(tl.exp(values), 1, keep_dims=True))
    tl.store(losses + tl.program_id(0), -tl.sum(tl.where(column == target, values, 0.0)))
    slope = tl.where(target >= 0, tl.exp(values) - (column == target).to(tl.float32), 0.0)
    tl.store(slopes + row * WIDTH + column, slope, inside)


class CrossEntropy(torch.autograd.Function):
    """The summed loss and its gradient in one pass; torch's reduction runs on one block."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, targets: Tensor) -> Tensor:
        columns = triton.next_power_of_2(scores.shape[1])
        rows = max(1, 2048 // columns)
        losses = scores.new_empty(triton.cdiv(len(scores), rows), dtype=torch.float32)
        slopes = scores.new_empty(scores.shape)
        arguments = scores, scores.stride(0), targets.contiguous(), losses, slopes
        _launch(_cross_entropy, scores, rows, columns, *arguments)
        ctx.save_for_backward(slopes)
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * d_loss, None
