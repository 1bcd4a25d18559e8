"""The attention head by its formula, which `ScatteringAttention` gives."""

from typing import NamedTuple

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
