"""The graph operators, and what the one fused hop that applies them all can write.

Every operator is `Dᵖ S D⁻ᵖ` for a step `S` towards the mean over neighbours. A chain of hops
therefore divides by `Dᵖ` once, takes steps that read no per-entry coefficient and cannot pile mass
onto hubs, and multiplies by `Dᵖ` in the hops that emit a result. A step adds up the differences
`y[j] − y[i]`, so constants pass exactly and rounding scales with how much a signal varies.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescale.common.options import require_choice
from wavescale.filters.config import WALKS

_HUGE_PAGE = 1 << 21
CPU_BLOCK_WIDTH = 32
"""The width at which a CPU hop costs least for each column: two whole cache lines a row."""


def in_whole_vectors(width: int) -> int:
    """`width` rounded up to what the hops read at once: each power of 2 in it costs a pass."""
    fours = width + -width % 4 if width > 4 else width
    return fours + 4 * (fours % 16 == 12)


@dataclass(frozen=True)
class Operator:
    """`Dᵖ S D⁻ᵖ`, where `(S y)[i] = own · y[i] + rate / D[i] · Σⱼ W[i, j] (y[j] − y[i])`.

    `D` is the degree plus `loop`, and 1 at an isolated node.
    """

    exponent: float
    rate: float = 1.0
    own: float = 1.0
    loop: float = 0.0
    stays: bool = True
    """Whether an isolated node keeps `own` times its value, or gets 0."""

    @staticmethod
    def walk(walk: str = "column", rate: float = 1.0) -> "Operator":
        """`(1 − rate) I + rate M`, where M is `W D⁻¹`, `D⁻¹ W` (row) or `D^-½ W D^-½`."""
        require_choice("walk", walk, WALKS)
        return Operator(WALKS[walk], rate)

    @staticmethod
    def lazy_walk(walk: str = "column") -> "Operator":
        """`P = (I + M) / 2`."""
        return Operator.walk(walk, 0.5)

    @staticmethod
    def low_pass() -> "Operator":
        """GCN's `A = (D + I)^-½ (W + I) (D + I)^-½`."""
        return Operator(0.5, loop=1.0)

    @staticmethod
    def mean() -> "Operator":
        """The weighted mean over neighbours, 0 where there are none."""
        return Operator(0.0, stays=False)

    def times(self, factor: float) -> "Operator":
        return replace(self, rate=self.rate * factor, own=self.own * factor)

    def transposed(self) -> "Operator":
        return replace(self, exponent=1.0 - self.exponent)

    def divisor(self, degree: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """`Dᵖ` as a column, for the nodes of these degrees."""
        total = torch.where(degree > 0, degree.to(dtype) + self.loop, 1.0)
        return total.pow_(self.exponent).unsqueeze(1)


class Outputs(NamedTuple):
    """Where a hop puts `z = S y + gain · addend`. Rows are contiguous; none of these is `y`."""

    state: Tensor | None = None
    """Gets z for every node. Without it, only the rows that have a slot are computed."""
    power: Tensor | None = None
    """Gets `Dᵖ z` in each node's slot."""
    wavelet: Tensor | None = None
    """Gets `previous − Dᵖ z` in each node's slot."""
    previous: Tensor | None = None
    """By slot; may be `power` itself."""
    slots: Tensor | None = None
    """int32 [n], −1 for a node that is not emitted. By default a node is its own slot."""
    addend: Tensor | None = None
    """By node; may be `state` itself."""
    gain: float = 1.0


def allocate(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Like `torch.empty`. NumPy asks for huge pages, which spare a gather its TLB misses."""
    size, line = prod(shape) * dtype.itemsize, 128
    if device.type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = np.empty(size + line, np.uint8)
    aligned = memory[-memory.ctypes.data % line :][:size]
    return torch.from_numpy(aligned.view(f"f{dtype.itemsize}").reshape(shape))
