"""The attention head in torch's own operations; `ScatteringAttention` gives the formula."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SLOPE = 0.2
"""Of the scores' LeakyReLU."""


class Channels(NamedTuple):
    """How a head treats its channels."""

    modulus: tuple[bool, ...]
    first: int
    """The first attended channel."""
    relu: bool


def attend(
    projected: Tensor, a: Tensor, prior: Tensor | None, channels: Channels
) -> tuple[Tensor, Tensor]:
    """The output and `α` for projected responses `[rows, channels, heads * width]`."""
    modulus, first, relu = channels
    z = projected.unflatten(-1, a.shape[1:]).unbind(1)
    attended = [z[c].abs() if modulus[c] else z[c] for c in range(first, len(z))]
    values = torch.stack(attended, dim=1)
    own = (z[0] * a[0]).sum(-1)
    scores = F.leaky_relu(own.unsqueeze(1) + (values * a[1]).sum(-1), SLOPE)
    weights = (scores if prior is None else scores + prior).softmax(dim=1)
    out = (weights.unsqueeze(-1) * values).sum(1).flatten(1)
    return out.relu() / len(attended) if relu else out, weights


def attend_by_channel(
    x: Tensor, theta: Tensor | None, a: Tensor, prior: Tensor | None, channels: Channels
) -> Tensor:
    """The same output with fewer passes over memory, for a CPU; `x` is projected without `theta`.

    Channels without a modulus are linear in `Θ`, so they are weighed and summed first, and only
    their sum is projected.
    """
    modulus, first, relu = channels
    responses, attended = x.unbind(1), range(first, len(modulus))
    # With a row for each head, one matrix product gives all heads' scores.
    own, other = (torch.block_diag(*half.unbind()).T for half in a.unbind())
    if theta is None:
        z = {c: responses[c].abs() if modulus[c] else responses[c] for c in attended}
        direct = other
    else:
        z = {c: (responses[c] @ theta).abs() for c in attended if modulus[c]}
        own, direct = theta @ own, theta @ other
    scores = torch.stack([z[c] @ other if c in z else responses[c] @ direct for c in attended])
    scores = F.leaky_relu(responses[0] @ own + scores, SLOPE)
    scores = scores if prior is None else scores + prior.unsqueeze(1)
    weights = dict(zip(attended, scores.softmax(0).unsqueeze(-1).unbind(), strict=True))

    terms = [(weights[c], values.unflatten(1, a.shape[1:])) for c, values in z.items()]
    if theta is not None and (linear := [c for c in attended if c not in z]):
        shares = torch.cat([weights[c] for c in linear], dim=2)
        mixed = shares @ torch.stack([responses[c] for c in linear], dim=1)
        out = torch.einsum("rhf,fhw->rhw", mixed, theta.unflatten(1, a.shape[1:]))
    else:
        out = torch.mul(*terms.pop())
    for weight, values in terms:
        out = torch.addcmul(out, weight, values)
    return out.flatten(1).relu() / len(attended) if relu else out.flatten(1)


def attend_transposed(
    x: Tensor, theta: Tensor, a: Tensor, prior: Tensor | None, channels: Channels
) -> Tensor:
    """The same output in few operations, for narrow heads on a CPU.

    The rows come last, so that each operation runs over long vectors however few the heads are.
    """
    modulus, first, relu = channels
    if theta.ndim == 3:  # One for each channel.
        z = (theta.mT @ x.permute(1, 2, 0)).transpose(0, 1).contiguous()
    else:
        z = theta.T @ x.transpose(0, 1).reshape(-1, x.shape[2]).T
    z = z.view(*a.shape[1:], len(modulus), -1)
    if any(modulus):
        takes = z.new_tensor(modulus)[:, None]
        z = z * (z.detach().sign() * takes + (1 - takes))
    own, other = (a.transpose(0, 1) @ z.flatten(2)).unflatten(2, z.shape[2:]).to(a.dtype).unbind(1)
    scores = F.leaky_relu(own[:, :1] + other[:, first:], SLOPE)
    weights = (scores if prior is None else scores + prior.T[:, :, None]).softmax(1).to(z.dtype)
    out = (weights[:, None] * (z[:, :, first:] if first else z)).sum(2).flatten(0, 1)
    if out.requires_grad and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
        out.register_hook(Tensor.contiguous)  # Or every gradient would have the rows first again.
    out = out.T
    return out.relu() / (len(modulus) - first) if relu else out


class RecomputedTiles(torch.autograd.Function):
    """`attend_by_channel` on tiles of rows, whose activations the backward pass computes again."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        theta: Tensor | None,
        a: Tensor,
        prior: Tensor | None,
        channels: Channels,
        tiles: int,
    ) -> Tensor:
        ctx.save_for_backward(x, theta, a, prior)
        ctx.channels, ctx.tiles = channels, tiles
        out = x.new_empty(len(x), a[0].numel())
        for tile, place in zip(x.chunk(tiles), out.chunk(tiles), strict=True):
            place.copy_(attend_by_channel(tile, theta, a, prior, channels))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = (
            None if saved is None else saved.detach().requires_grad_(needed)
            for saved, needed in zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
        )
        assert x is not None
        gradient = torch.empty_like(x) if x.requires_grad else None  # In the layout of x.
        rows = -(-len(x) // ctx.tiles)
        for span in (slice(start, start + rows) for start in range(0, len(x), rows)):
            tile = x[span].detach().requires_grad_(x.requires_grad)
            with torch.enable_grad():
                out = attend_by_channel(tile, *weights, ctx.channels)  # type: ignore[arg-type, call-arg]
                (out * upstream[span]).sum().backward()
            if gradient is not None:
                gradient[span] = tile.grad
        return gradient, *(None if each is None else each.grad for each in weights), None, None
