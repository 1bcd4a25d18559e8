"""The whole-graph models that scattering builds on: GCN, GAT, ChebNet and the spectral network."""

from collections.abc import Callable
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import ChebConv, GATConv, GCNConv

from wavescale.models import config as configs
from wavescale.models.base import NodeModel
from wavescale.models.dense import dropout
from wavescale.models.layers import SpectralConv
from wavescale.models.sparse import drop_features


class Baseline(NodeModel):
    """Graph convolutions with dropout before each, and an activation between them."""

    def __init__(self, config: configs.BaselineConfig, shape: configs.DataShape) -> None:
        super().__init__()
        self.config = config = config.resolved(shape)
        hidden = [config.hidden] * (config.layers - 1)
        sizes = list(pairwise([shape.widths["x"], *hidden, shape.outputs]))
        self.layers = nn.ModuleList(_layer(config, *size, last=False) for size in sizes[:-1])
        self.output = _layer(config, *sizes[-1], last=True)
        self.attends = isinstance(config, configs.GatConfig)
        self.activation: Callable[[Tensor], Tensor] = F.elu if self.attends else F.relu

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        hidden = self.embed(x, edge_index, edge_weight)
        return self._convolve(self.output, hidden, edge_index, edge_weight)

    def embed(self, *inputs: Tensor | None) -> Tensor:
        x, *edges = inputs
        assert x is not None
        x = drop_features(x, self.config.input_dropout, self.training)
        if not self.layers or isinstance(self.config, configs.ChebNetConfig):
            x = x.to_dense()
        for layer in self.layers:
            x = self.activation(self._convolve(layer, x, *edges))
            x = dropout(x, self.config.dropout, self.training)
        return x

    def _convolve(self, layer: nn.Module, x: Tensor, *edges: Tensor | None) -> Tensor:
        # GAT learns its own weight for each edge.
        return layer(x, edges[0]) if self.attends else layer(x, *edges)


def _layer(config: configs.BaselineConfig, inputs: int, outputs: int, last: bool) -> nn.Module:
    match config:
        case configs.GatConfig(attention_dropout=float() | int() as rate):
            heads = 1 if last else config.heads
            return GATConv(inputs, outputs // heads, heads, dropout=rate)
        case configs.ChebNetConfig():
            return ChebConv(inputs, outputs, K=config.order + 1)
        case configs.SpectralConfig():
            return SpectralConv(inputs, outputs, config.knots)
    return GCNConv(inputs, outputs)
