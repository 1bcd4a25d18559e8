"""Triton kernels of the attention head. `ScatteringAttention` gives the formula.

A program takes a block of rows and a group of heads through the channels, one at a time. Like
flash attention, the forward pass keeps a running softmax and saves its normaliser, and the
backward pass computes `Z` again. So `Z` only ever exists in registers, as `[rows, heads, width]`.

The input's `F` columns reach `Z` in one of three ways:

- `F <= BLOCK_F`: `Θ` stays on the chip, and the backward pass sums its gradient there.
- `F > BLOCK_F`: a loop over blocks of columns; the backward pass writes `dZ`.
- `BLOCK_F == 0`: the input is `Z` itself; the backward pass writes `dZ`.
"""

import triton
import triton.language as tl

from wavescale.models.kernels import head_plain

SLOPE = tl.constexpr(head_plain.SLOPE)


@triton.jit
def _columns(
    H: tl.constexpr, W: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_W: tl.constexpr,
) -> tuple:  # fmt: skip
    """This program's heads, their columns among the `H * W`, and which of those exist."""
    first = tl.program_id(0) % tl.cdiv(H, BLOCK_H) * BLOCK_H
    lanes = tl.arange(0, BLOCK_H * BLOCK_W)
    if W == BLOCK_W:
        columns = first * W + lanes
        exist = columns < H * W
    else:
        columns = (first + lanes // BLOCK_W) * W + lanes % BLOCK_W
        exist = (columns < H * W) & (lanes % BLOCK_W < W)
    return first + tl.arange(0, BLOCK_H), columns, exist


@triton.jit
def _load_theta(
    theta: tl.tensor, start: tl.tensor, columns: tl.tensor, exist: tl.tensor, F: tl.constexpr,
    HW: tl.tensor, BLOCK_F: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    f = start + tl.arange(0, BLOCK_F)[:, None]
    return tl.load(theta + f * HW + columns[None, :], (f < F) & exist[None, :], 0.0)


@triton.jit
def _project(
    rows: tl.tensor, live: tl.tensor, theta: tl.tensor, columns: tl.tensor, exist: tl.tensor,
    F: tl.constexpr, HW: tl.tensor, BLOCK_F: tl.constexpr,
) -> tuple:  # fmt: skip
    """The input block and `Z` of one channel, whose rows start at the pointers `rows`."""
    if BLOCK_F == 0:
        x = tl.load(rows + columns[None, :], live & exist[None, :], 0.0)
        z = x.to(tl.float32)
    elif F <= BLOCK_F:
        f = tl.arange(0, BLOCK_F)[None, :]
        x = tl.load(rows + f, live & (f < F), 0.0)
        z = tl.dot(x, theta, input_precision="ieee")
    else:
        z = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
        for start in range(0, F, BLOCK_F):
            f = start + tl.arange(0, BLOCK_F)[None, :]
            part = tl.load(rows + f, live & (f < F), 0.0)
            block = _load_theta(theta, start, columns, exist, F, HW, BLOCK_F)
            z = tl.dot(part, block, z, input_precision="ieee")
        x = z
    return x, z


@triton.jit
def _sign_bit(MODULUS: tl.constexpr, channel: tl.tensor) -> tl.tensor:
    """The sign bit of a float32 if the channel takes the modulus, else 0."""
    return ((tl.full((), MODULUS, tl.int64) >> channel) << 31).to(tl.int32)


@triton.jit
def _flip(values: tl.tensor, signs: tl.tensor) -> tl.tensor:
    return (values.to(tl.int32, bitcast=True) ^ signs).to(tl.float32, bitcast=True)


@triton.jit
def _head_sums(values: tl.tensor, BLOCK_H: tl.constexpr) -> tl.tensor:
    """`[rows, heads * width]` to `[rows, heads]`."""
    if BLOCK_H == 1:  # Without the reshape, Triton keeps one layout and fewer registers.
        sums = tl.sum(values, 1, keep_dims=True)
    else:
        sums = tl.sum(values.reshape(values.shape[0], BLOCK_H, values.shape[1] // BLOCK_H), 2)
    return sums


@triton.jit
def _spread(values: tl.tensor, BLOCK_W: tl.constexpr) -> tl.tensor:
    """`[rows, heads]` to `[rows, heads * width]`."""
    if values.shape[1] > 1:
        wide = values[:, :, None].broadcast_to(values.shape[0], values.shape[1], BLOCK_W)
        values = wide.reshape(wide.shape[0], wide.shape[1] * BLOCK_W)
    return values


@triton.jit
def _score(
    raw: tl.tensor, prior: tl.tensor, channel: tl.tensor, heads: tl.tensor, H: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    score = tl.maximum(raw, SLOPE * raw)
    if prior is not None:
        score += tl.load(prior + channel * H + heads, heads < H, 0.0)[None, :]
    return score


@triton.jit(do_not_specialize=["n", "channel_stride"])
def forward(
    x: tl.tensor, theta: tl.tensor, a: tl.tensor, prior: tl.tensor, out: tl.tensor,
    saved: tl.tensor, n: tl.tensor, channel_stride: tl.tensor, ROW_STRIDE: tl.constexpr,
    C: tl.constexpr, F: tl.constexpr, H: tl.constexpr, W: tl.constexpr, MODULUS: tl.constexpr,
    FIRST: tl.constexpr, RELU: tl.constexpr, ALIGN: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_F: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_W: tl.constexpr,
) -> None:  # fmt: skip
    """Write `out[n, H * W]`, and `saved[n, 2, H]`: each node's own score and log-normaliser."""
    heads, columns, exist = _columns(H, W, BLOCK_H, BLOCK_W)
    block = (tl.program_id(0) // tl.cdiv(H, BLOCK_H)).to(tl.int64)
    row = (block * BLOCK_N + tl.arange(0, BLOCK_N))[:, None]
    live, rows = row < n, x + row * ROW_STRIDE
    step = channel_stride.to(tl.int64) * ALIGN
    if F <= BLOCK_F:
        theta = _load_theta(theta, 0, columns, exist, F, H * W, BLOCK_F)
    z = _project(rows, live, theta, columns, exist, F, H * W, BLOCK_F)[1]
    own = _head_sums(z * tl.load(a + columns, exist, 0.0)[None, :], BLOCK_H)
    key = tl.load(a + H * W + columns, exist, 0.0)[None, :]

    top = tl.full((BLOCK_N, BLOCK_H), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_N, BLOCK_H), tl.float32)
    mixed = tl.zeros((BLOCK_N, BLOCK_H * BLOCK_W), tl.float32)
    for c in range(FIRST, C):
        z = _project(rows + c * step, live, theta, columns, exist, F, H * W, BLOCK_F)[1]
        y = _flip(z, z.to(tl.int32, bitcast=True) & _sign_bit(MODULUS, c))
        score = _score(own + _head_sums(y * key, BLOCK_H), prior, c - FIRST, heads, H)
        higher = tl.maximum(top, score)
        kept, weight = tl.exp(top - higher), tl.exp(score - higher)
        top, total = higher, total * kept + weight
        mixed = mixed * _spread(kept, BLOCK_W) + y * _spread(weight, BLOCK_W)

    mixed *= _spread(1 / (total * (C - FIRST if RELU else 1)), BLOCK_W)
    if RELU:
        mixed = tl.maximum(mixed, 0.0, tl.PropagateNan.ALL)
    tl.store(out + row * (H * W) + columns[None, :], mixed, live & exist[None, :])
    saved += row * (2 * H) + heads[None, :]
    tl.store(saved, own, live & (heads < H)[None, :])
    tl.store(saved + H, top + tl.log(total), live & (heads < H)[None, :])


@triton.jit(do_not_specialize=["n", "splits", "channel_stride"])
def backward(
    x: tl.tensor, theta: tl.tensor, a: tl.tensor, prior: tl.tensor, out: tl.tensor,
    saved: tl.tensor, d_out: tl.tensor, sums: tl.tensor, d_z: tl.tensor, d_scores: tl.tensor,
    n: tl.tensor, splits: tl.tensor, channel_stride: tl.tensor, ROW_STRIDE: tl.constexpr,
    C: tl.constexpr, F: tl.constexpr, H: tl.constexpr, W: tl.constexpr, MODULUS: tl.constexpr,
    FIRST: tl.constexpr, RELU: tl.constexpr, ALIGN: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_F: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_W: tl.constexpr,
) -> None:  # fmt: skip
    """Write each split's share of `da`, then of `dΘ`, in `sums[splits, 2 + F, H * W]`.

    Given `d_z[n, C, H * W]`, fill that instead of `dΘ`, with `sums[splits, 2, H * W]`.
    `d_scores[C - FIRST, n, H]` serves the prior.
    """
    heads, columns, exist = _columns(H, W, BLOCK_H, BLOCK_W)
    split = (tl.program_id(0) // tl.cdiv(H, BLOCK_H)).to(tl.int64)
    step = channel_stride.to(tl.int64) * ALIGN
    if F <= BLOCK_F:
        theta = _load_theta(theta, 0, columns, exist, F, H * W, BLOCK_F)
    if d_z is None:
        d_theta = tl.zeros((BLOCK_F, BLOCK_H * BLOCK_W), tl.float32)
    key = tl.load(a + H * W + columns, exist, 0.0)[None, :]
    sums += split * ((2 + F if d_z is None else 2) * H * W) + columns
    # A thread holds rows r and r + 8 of a product: adding them at once halves this sum's registers.
    d_key = tl.zeros((BLOCK_N // 16, 8, BLOCK_H * BLOCK_W), tl.float32)

    start = split * BLOCK_N
    while start < n:
        row = (start + tl.arange(0, BLOCK_N))[:, None]
        live, rows = row < n, x + row * ROW_STRIDE
        cells, inside = row * (H * W) + columns[None, :], live & exist[None, :]
        scored = live & (heads < H)[None, :]
        own = tl.load(saved + row * (2 * H) + heads[None, :], scored, 0.0)
        normaliser = tl.load(saved + row * (2 * H) + H + heads[None, :], scored, float("inf"))
        result = tl.load(out + cells, inside, 0.0).to(tl.float32)
        g = tl.load(d_out + cells, inside, 0.0).to(tl.float32)
        # The softmax's gradient needs Σ_c α_c (g · Z_c), which is g · out.
        mean = _head_sums(g * result, BLOCK_H)
        if RELU:
            g = tl.where(result > 0, g * (1 / (C - FIRST)), 0.0)
        d_own = tl.zeros((BLOCK_N, BLOCK_H), tl.float32)

        # Channel 0 comes last, once the gradient of the node's own score is complete.
        for i in range(1, C + 1):
            c = tl.where(i == C, 0, i)
            block, z = _project(rows + c * step, live, theta, columns, exist, F, H * W, BLOCK_F)
            signs = z.to(tl.int32, bitcast=True) & _sign_bit(MODULUS, c)
            y = _flip(z, signs)
            raw = own + _head_sums(y * key, BLOCK_H)
            score = _score(raw, prior, tl.maximum(c - FIRST, 0), heads, H)
            weight = tl.where(c >= FIRST, tl.exp(score - normaliser), 0.0)
            d_score = weight * (_head_sums(g * y, BLOCK_H) - mean)
            if prior is not None:
                at = ((c - FIRST) * n.to(tl.int64) + row) * H + heads[None, :]
                if c >= FIRST:
                    tl.store(d_scores + at, d_score, scored)
            d_raw = tl.where(raw > 0, d_score, SLOPE * d_score)
            d_own += d_raw
            d_key += tl.sum(
                (_spread(d_raw, BLOCK_W) * y).reshape(BLOCK_N // 16, 2, 8, y.shape[1]), 1
            )
            d = _flip(_spread(weight, BLOCK_W) * g + _spread(d_raw, BLOCK_W) * key, signs)
            if c == 0:
                # Summed in memory, since registers are short.
                d_query = tl.where(start > split * BLOCK_N, tl.load(sums, exist, 0.0), 0.0)
                tl.store(sums, d_query + tl.sum(_spread(d_own, BLOCK_W) * y, 0), exist)
                d += _spread(d_own, BLOCK_W) * tl.load(a + columns, exist, 0.0)[None, :]
            if d_z is None:
                d_theta = tl.dot(block.T, d.to(block.dtype), d_theta, input_precision="ieee")
            else:
                # As in torch, the modulus has no slope at 0.
                d = tl.where((y == 0) & (_sign_bit(MODULUS, c) != 0), 0.0, d)
                tl.store(d_z + (row * C + c) * (H * W) + columns[None, :], d, inside)
        start += splits * BLOCK_N

    tl.store(sums + H * W, tl.sum(tl.sum(d_key, 0), 0), exist)
    if d_z is None:
        f = tl.arange(0, BLOCK_F)[:, None]
        tl.store(sums[None, :] + (2 + f) * (H * W), d_theta, (f < F) & exist[None, :])
