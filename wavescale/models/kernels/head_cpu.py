"""The attention head on a CPU, after `Θ`: one pass over each row, forward and backward."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from wavescale.filters.operators import allocate
from wavescale.models.kernels.head_plain import SLOPE, Channels

_SLOPE, _ZERO, _ONE = np.float32(SLOPE), np.float32(0), np.float32(1)
_BLOCK_ROWS = 64
"""Rows whose share of `da` is summed apart, so that the threads' number changes nothing."""
# Reassociation lets sums use vector registers; NaN and infinity keep their meaning.
_compile = numba.njit(
    parallel=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", cache=True
)


def attend(z: Tensor, a: Tensor, prior: Tensor | None, channels: Channels) -> Tensor:
    """The head's output for projected responses `[rows, channels, heads * width]`."""
    if prior is None:
        prior = a.new_zeros(z.shape[1] - channels.first, a.shape[1])
    by_channel = z.transpose(0, 1).is_contiguous()
    return _Attend.apply(z if by_channel else z.contiguous(), a, prior, channels)


@cache
def _forward(width: int) -> Callable[..., None]:
    """Compiled for each width, so that the innermost loops unroll."""

    def kernel(z, steps, a, prior, modulus, relu, out, raw, weights):  # type: ignore[no-untyped-def]
        count, first = len(prior), len(modulus) - len(prior)
        scale = np.float32(1 / count if relu else 1)
        for row in numba.prange(len(out)):
            base = np.int64(row) * steps[0]
            for h in range(out.shape[1]):
                own, top, total = (
                    _dot(z[base, h], False, a[0, h], width),
                    -np.float32(np.inf),
                    _ZERO,
                )
                for c in range(count):
                    values = z[base + (c + first) * steps[1], h]
                    raw[row, h, c] = score = own + _dot(values, modulus[c + first], a[1, h], width)
                    weights[row, h, c] = score = max(score, _SLOPE * score) + prior[c, h]
                    top = max(top, score)
                for c in range(count):
                    weights[row, h, c] = np.exp(weights[row, h, c] - top)
                    total += weights[row, h, c]
                result = out[row, h]
                _clear(result, width)
                for c in range(count):
                    weights[row, h, c] /= total
                    values = z[base + (c + first) * steps[1], h]
                    _add(result, weights[row, h, c] * scale, values, modulus[c + first], width)
                if relu:
                    _mask(result, result, result, _ONE, width)

    return _compile(kernel)


@cache
def _backward(width: int) -> Callable[..., None]:
    def kernel(z, steps, a, modulus, relu, out, raw, weights, d_out, d_z, d_a, d_scores):  # type: ignore[no-untyped-def]
        count, first = raw.shape[2], len(modulus) - raw.shape[2]
        for block in numba.prange(len(d_a)):
            masked, start = np.empty(width, np.float32), np.int64(block) * _BLOCK_ROWS
            for row in range(start, min(len(out), start + _BLOCK_ROWS)):
                base = row * steps[0]
                for h in range(out.shape[1]):
                    g, d_own = d_out[row, h], _ZERO
                    # The softmax's gradient needs Σ_c α_c (g · Z_c), which is g · out.
                    mean = _dot(g, False, out[row, h], width)
                    if relu:
                        _mask(masked, g, out[row, h], np.float32(1 / count), width)
                        g = masked
                    _clear(d_z[base, h], width)
                    for c in range(count):
                        at, takes = base + (c + first) * steps[1], modulus[c + first]
                        weight, values = weights[row, h, c], z[at, h]
                        d_scores[row, h, c] = d = weight * (_dot(values, takes, g, width) - mean)
                        d = d if raw[row, h, c] > 0 else _SLOPE * d
                        d_own += d
                        _add(d_a[block, 1, h], d, values, takes, width)
                        _signed_sum(d_z[at, h], weight, g, d, a[1, h], values, takes, width)
                    _add(d_z[base, h], d_own, a[0, h], False, width)
                    _add(d_a[block, 0, h], d_own, z[base, h], False, width)

    return _compile(kernel)


_inline = numba.njit(forceinline=True, fastmath={"reassoc", "contract", "nsz"})


@_inline
def _dot(values, modulus, other, width):  # type: ignore[no-untyped-def]
    total = _ZERO
    for w in range(width):
        total += (abs(values[w]) if modulus else values[w]) * other[w]
    return total


@_inline
def _clear(target, width):  # type: ignore[no-untyped-def]
    for w in range(width):
        target[w] = 0


@_inline
def _add(target, factor, values, modulus, width):  # type: ignore[no-untyped-def]
    for w in range(width):
        target[w] += factor * (abs(values[w]) if modulus else values[w])


@_inline
def _mask(target, values, gate, factor, width):  # type: ignore[no-untyped-def]
    for w in range(width):
        value = values[w] * factor
        target[w] = _ZERO if gate[w] <= 0 else value


@_inline
def _signed_sum(target, p, first, q, second, values, modulus, width):  # type: ignore[no-untyped-def]
    """`p first + q second`, times the sign of `values` under a modulus."""
    for w in range(width):
        total, value = p * first[w] + q * second[w], values[w] if modulus else _ONE
        flipped = -total if value < 0 else total
        target[w] = _ZERO if value == 0 else flipped


def _vectors(z: Tensor, a: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """`z` in its memory's order as `[rows * channels, heads, width]`, and both axes' steps."""
    ordered = z if z.is_contiguous() else z.transpose(0, 1)
    steps = (z.shape[1], 1) if ordered is z else (1, len(z))
    return ordered.detach().view(-1, *a.shape[1:]).numpy(), np.array(steps)


def _run(kernel: Callable[..., None], *arguments: object) -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    kernel(*(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments))
    # Numba's first launch resets the size of the OpenMP pool that it shares with torch.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, a: Tensor, prior: Tensor, channels: Channels) -> Tensor:
        n, (_, heads, width) = len(z), a.shape
        out = allocate((n, heads * width), z.device)
        raw, weights = z.new_empty(2, n, heads, len(prior))
        ctx.settings = np.array(channels.modulus), channels.relu
        results = out.view(n, heads, width), raw, weights
        _run(_forward(width), *_vectors(z, a), a, prior, *ctx.settings, *results)
        ctx.save_for_backward(z, a, out, raw, weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        z, a, out, raw, weights = ctx.saved_tensors
        n, (_, heads, width) = len(z), a.shape
        d_z = allocate((z.numel(),), z.device).as_strided(z.shape, z.stride())
        d_scores = torch.empty_like(raw)
        d_a = a.new_zeros(-(-n // _BLOCK_ROWS), *a.shape)
        results = out.view(n, heads, width), raw, weights
        gradients = d_out.contiguous().view(n, heads, width), _vectors(d_z, a)[0], d_a, d_scores
        _run(_backward(width), *_vectors(z, a), a, *ctx.settings, *results, *gradients)
        return d_z, d_a.sum(0), d_scores.sum(0).T, None
