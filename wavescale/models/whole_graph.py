"""The scattering models in the form that filters while it trains: any depth, any paths.

With one layer they have the same weights as the stored forms, under the same names.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from wavescale.models.base import NodeModel
from wavescale.models.config import DataShape, GsanConfig, ScGcnConfig
from wavescale.models.config.scattering import ResolvedGsan, ResolvedScGcn
from wavescale.models.dense import Dropout, dropout
from wavescale.models.gsan import readout
from wavescale.models.layers import GSANConv, HybridConv, ResidualConv
from wavescale.models.sparse import drop_features


class _ScatteringNetwork(NodeModel):
    """Scattering layers, the last being `head`; then `hidden` and the residual convolution."""

    def __init__(
        self,
        config: ResolvedGsan | ResolvedScGcn,
        layers: Sequence[nn.Module],
        hidden: nn.Module,
        output: ResidualConv,
    ) -> None:
        super().__init__()
        self.input_dropout, self.dropout = config.input_dropout, config.dropout
        self.earlier, self.head = nn.ModuleList(layers[:-1]), layers[-1]
        self.hidden, self.output = hidden, output

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.output(self.embed(x, edge_index, edge_weight), edge_index, edge_weight)

    def embed(self, *inputs: Tensor | None) -> Tensor:
        return self.hidden(self.head(self._before_head(*inputs), *inputs[1:]))

    def _before_head(self, x: Tensor | None, *edges: Tensor | None) -> Tensor:
        assert x is not None
        x = drop_features(x, self.input_dropout, self.training)
        for layer in self.earlier:
            x = dropout(self._between(layer(x, *edges)), self.dropout, self.training)
        return x

    def _between(self, x: Tensor) -> Tensor:
        return x


class WholeGraphGsan(_ScatteringNetwork):
    head: GSANConv

    def __init__(self, config: GsanConfig, shape: DataShape) -> None:
        config = config.resolved(shape)
        width = config.width
        inputs = [shape.widths["x"], *[config.heads * width] * (config.layers - 1)]
        layers = [
            GSANConv(columns, width, config.heads, config.low, config.paths, shape.walk)
            for columns in inputs
        ]
        hidden, last = readout(config, shape.outputs)
        output = ResidualConv(last.in_features, shape.outputs, last.alpha)
        super().__init__(config, layers, hidden, output)
        self.attended, self.attended_kinds = config.channels, config.kinds

    def attention(self, *inputs: Tensor) -> Tensor:
        """The last layer's weights."""
        return self.head.attention(self._before_head(*inputs), *inputs[1:])

    def _between(self, x: Tensor) -> Tensor:
        # Each layer divides by its number of filters, which over several would starve the last.
        return x * len(self.attended)


class WholeGraphScGcn(_ScatteringNetwork):
    def __init__(self, config: ScGcnConfig, shape: DataShape) -> None:
        config = config.resolved(shape)
        width = sum(config.widths)
        layers = [
            HybridConv(columns, config.widths, config.low, config.paths, config.q, shape.walk)
            for columns in [shape.widths["x"], *[width] * (config.layers - 1)]
        ]
        output = ResidualConv(width, shape.outputs, config.alpha)
        super().__init__(config, layers, Dropout(config.dropout), output)
