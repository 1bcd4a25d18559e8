"""The scattering layers. Each takes `(x, edge_index, edge_weight)`; `pyg_layers` exports them.

The graph conventions are those of `wavescale.filters.Scattering`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wavescale.common.options import require
from wavescale.filters.differentiable import Filter, apply_filters
from wavescale.filters.edges import refuse_bipartite
from wavescale.filters.fourier import fourier_transform, graph_frequencies
from wavescale.filters.operators import Operator
from wavescale.filters.scattering import Paths, Scattering
from wavescale.models.attention import ScatteringAttention
from wavescale.models.residual import ResidualConvolution
from wavescale.models.scgcn import HybridChannels


class ScatteringConv(nn.Module):
    """The learned scattering layer `Uₚ(X Θ) + b`, as `[n, out_channels]`.

    As with PyG's layers, the activation is left to the caller.
    """

    def __init__(
        self, in_channels: int, out_channels: int, path: Sequence[int], walk: str = "column"
    ) -> None:
        _require_known(in_channels)
        super().__init__()
        self.scattering = Scattering([path], walk=walk)
        self.theta = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.theta)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        refuse_bipartite(x)
        return self.scattering(x @ self.theta, edge_index, edge_weight).squeeze(1) + self.bias


class HybridConv(HybridChannels):
    """The Sc-GCN layer: `|Aʳ X Θᵣ + bᵣ|^q` and `|Uₚ(X Θₚ) + bₚ|^q`, as `[n, sum(widths)]`.

    Args:
        widths: One for each power in `low`, then one for each path.
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int] = (10, 10, 10, 13, 25),
        low: Sequence[int] = (1, 2, 3),
        paths: Paths = ((1,), (3,)),
        q: float = 4.0,
        walk: str = "column",
    ) -> None:
        _require_known(in_channels)
        count = len(low) + len(paths)
        require("widths", widths, len(widths) == count, f"{count} numbers, one for each filter")
        super().__init__(in_channels, widths, q)
        self.filters = nn.ModuleList([Scattering([], [power]) for power in low])
        self.filters.extend([Scattering([path], walk=walk) for path in paths])

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:  # type: ignore[override]
        refuse_bipartite(x)
        projected = (x @ self.theta).split(self.widths, dim=1)
        pairs = zip(self.filters, projected, strict=True)
        return self.activate([f(z, edge_index, edge_weight).squeeze(1) for f, z in pairs])


class GSANConv(ScatteringAttention):
    """The multi-head GSAN layer, as `[n, heads * out_channels]`.

    Each head attends, node by node, over `Aʳ X Θ` for r in `low` and `|Uₚ(X Θ)|` for p in `paths`;
    `ScatteringAttention` has the formula, and the same weights.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        low: Sequence[int] = (1, 2, 3),
        paths: Paths = ((1,), (2,), (3,)),
        walk: str = "column",
    ) -> None:
        _require_known(in_channels)
        require("paths", paths, bool(low or paths), "non-empty when low is empty")
        super().__init__(in_channels, heads, out_channels, [False] * len(low) + [True] * len(paths))
        self.scattering = Scattering(paths, [0, *low], walk)
        self.linear = all(len(path) <= 1 for path in paths)

    def project(self, x: Tensor) -> Tensor:
        # Responses lie channel by channel; multiplying them in that order needs no copy.
        return x @ self.theta if x.dim() == 2 else (x.transpose(0, 1) @ self.theta).transpose(0, 1)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:  # type: ignore[override]
        refuse_bipartite(x)
        # Linear filters commute with Θ. Running them first multiplies every channel by Θ, which
        # pays if they are much narrower there, or if it spares them the backward pass.
        narrower = len(self.theta) * (2 if x.requires_grad else 1) < self.heads * self.width
        if self.linear and narrower and x.layout == torch.strided:
            return super().forward(self.scattering(x, edge_index, edge_weight))
        return self.combine(self.scattering(self.project(x), edge_index, edge_weight))

    def attention(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """The weights `[n, filters, heads]`, low-pass filters first."""
        refuse_bipartite(x)
        return self.weights(self.scattering(self.project(x), edge_index, edge_weight))


class ResidualConv(ResidualConvolution):
    """The graph residual convolution `(I + α W D⁻¹) / (1 + α) · X Θ + b`."""

    def __init__(self, in_channels: int, out_channels: int, alpha: float = 0.5) -> None:
        _require_known(in_channels)
        require("alpha", alpha, alpha >= 0, "at least 0")
        super().__init__(in_channels, out_channels, alpha)
        self.filters = [Filter(Operator.walk(), 1)]

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:  # type: ignore[override]
        refuse_bipartite(x)
        projected = self.project(x)
        if not self.alpha:
            return projected
        walked = apply_filters(projected, edge_index, edge_weight, self.filters).squeeze(0)
        return self.mix(projected, walked)


class SpectralConv(nn.Module):
    """Bruna et al.'s layer `Q diag(ĝ) Qᵀ X Θ + b`, with a learned `ĝ` for each output column.

    `ĝ` is piecewise linear in the frequency, with `knots` values evenly spaced over [0, 2]. It
    therefore does not depend on the choice of eigenvectors, and carries over to other graphs.
    The graph, or batch of graphs, may have at most `MAX_FOURIER_NODES` nodes.
    """

    def __init__(self, in_channels: int, out_channels: int, knots: int = 16) -> None:
        super().__init__()
        _require_known(in_channels)
        require("knots", knots, knots >= 2, "at least 2")
        self.theta = nn.Parameter(torch.empty(in_channels, out_channels))
        self.gains = nn.Parameter(torch.empty(knots, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.theta)
        nn.init.zeros_(self.bias)
        # Start as two steps of the lazy walk.
        self.gains.copy_(torch.linspace(1, 0, len(self.gains)).square().unsqueeze(1))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        refuse_bipartite(x)
        projected, knots = x @ self.theta, len(self.gains)
        position = graph_frequencies(projected, edge_index, edge_weight) * ((knots - 1) / 2)
        distance = (position.unsqueeze(1) - torch.arange(knots, device=x.device)).abs()
        response = (1 - distance).relu().to(self.gains.dtype) @ self.gains
        spectrum = response * fourier_transform(projected, edge_index, edge_weight)
        return fourier_transform(spectrum, edge_index, edge_weight, inverse=True) + self.bias


def _require_known(in_channels: int) -> None:
    require("in_channels", in_channels, in_channels >= 0, "the width of x; the layers are not lazy")
