"""The wavelet bank, the scattering transform and its moments, as differentiable modules.

All take PyG's `(x, edge_index, edge_weight)`. Edges are symmetrised, self-loops dropped, and a
repeated edge counts once with its largest weight. A batch of graphs is one graph to them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wavescale.common.options import require, require_choice
from wavescale.filters.config import MAX_SCALES, WALKS
from wavescale.filters.differentiable import Filter, apply_filters
from wavescale.filters.operators import Operator

Paths = Sequence[Sequence[int]]


class _FixedFilters(nn.Module):
    def reset_parameters(self) -> None:
        """There are none, but PyG's models call this on every layer."""


class WaveletBank(_FixedFilters):
    """`Ψ₀ x … Ψ_K x` and `Φ x`, which sum to `x`, as `[n, K + 2, F]`.

    With the lazy walk `P = (I + W D⁻¹) / 2`: `Ψ₀ = I − P`, `Ψₖ = P^(2^(k−1)) − P^(2^k)` and
    `Φ = P^(2^K)`.

    Args:
        scales: K.
        walk: `column` for `W D⁻¹`, `row` for `D⁻¹ W`, `symmetric` for `D^-½ W D^-½`.
    """

    def __init__(self, scales: int = 3, walk: str = "column") -> None:
        super().__init__()
        require("scales", scales, 0 <= scales <= MAX_SCALES, f"0 to {MAX_SCALES}")
        self.filters = [Filter.wavelet(scale, walk) for scale in range(scales + 1)]
        self.filters.append(Filter(Operator.lazy_walk(walk), 2**scales))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return apply_filters(x, edge_index, edge_weight, self.filters).transpose(0, 1)


class Scattering(_FixedFilters):
    """`Aʳ x` for each r in `low`, then `Uₚ x` for each path, as `[n, len(low) + len(paths), F]`.

    `Uₚ x = Ψₖₘ |… |Ψₖ₁ x| …|` for `p = (k₁, …, kₘ)`, with no outermost modulus; the empty path
    and r = 0 give `x`. `A = (D + I)^-½ (W + I) (D + I)^-½`. Paths share the hops of their common
    beginnings.
    """

    def __init__(self, paths: Paths, low: Sequence[int] = (), walk: str = "column") -> None:
        super().__init__()
        nested = not any(isinstance(path, int) for path in paths)
        known = nested and all(0 <= scale <= MAX_SCALES for path in paths for scale in path)
        require("paths", paths, known, f"lists of scales from 0 to {MAX_SCALES}, as [[1], [2, 3]]")
        require("paths", paths, bool(paths or low), "non-empty when low is empty")
        require("low", low, all(power >= 0 for power in low), "powers from 0 up")
        require_choice("walk", walk, WALKS)
        self.paths, self.low, self.walk = [tuple(path) for path in paths], list(low), walk
        # A stage filters x, or the modulus of an earlier stage's channel: (stage, channel).
        self.stages = [[Filter(Operator.low_pass(), power) for power in low]]
        self.sources: list[tuple[int, int]] = []
        self.picks = [(0, channel) for channel in range(len(low))]
        self.picks += [self._plan(path) for path in self.paths]

    def _plan(self, path: tuple[int, ...]) -> tuple[int, int]:
        stage = 0
        if len(path) > 1:
            source = self._plan(path[:-1])
            if source not in self.sources:
                self.sources.append(source)
                self.stages.append([])
            stage = 1 + self.sources.index(source)
        last = Filter.wavelet(path[-1], self.walk) if path else Filter(Operator.low_pass(), 0)
        if last not in self.stages[stage]:
            self.stages[stage].append(last)
        return stage, self.stages[stage].index(last)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        first = apply_filters(x, edge_index, edge_weight, self.stages[0])
        if self.picks == [(0, channel) for channel in range(len(self.stages[0]))]:
            return first.transpose(0, 1)
        results = [first.unbind()]
        for (stage, channel), filters in zip(self.sources, self.stages[1:], strict=True):
            signal = results[stage][channel].abs()
            results.append(apply_filters(signal, edge_index, edge_weight, filters).unbind())
        return torch.stack([results[stage][channel] for stage, channel in self.picks], dim=1)

    def extra_repr(self) -> str:
        return f"paths={self.paths}, low={self.low}, walk={self.walk}"


class ScatteringMoments(_FixedFilters):
    """Graph-level features `S(p, q) = Σᵥ |Uₚ x[v]|^q`, as `[graphs, paths, moments, F]`.

    They do not depend on the order of a graph's nodes.
    """

    def __init__(
        self, paths: Paths, moments: Sequence[float] = (1, 2, 3, 4), walk: str = "column"
    ) -> None:
        super().__init__()
        require("moments", moments, min(moments, default=0) >= 1, "exponents from 1 up")
        self.scattering, self.moments = Scattering(paths, walk=walk), list(moments)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """`batch` gives each node's graph, as in PyG; `batch_size` saves finding its maximum."""
        modulus = self.scattering(x, edge_index, edge_weight).abs()
        if batch is None:
            return torch.stack([modulus.pow(q).sum(0, keepdim=True) for q in self.moments], dim=2)
        graphs = int(batch.max()) + 1 if batch_size is None else batch_size
        zeros = modulus.new_zeros(graphs, *modulus.shape[1:])
        sums = [zeros.index_add(0, batch, modulus.pow(q).to(zeros.dtype)) for q in self.moments]
        return torch.stack(sums, dim=2)
