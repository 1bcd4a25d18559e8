"""The paper's GSAN on stored responses."""

from torch import Tensor, nn

from wavescale.models.attention import ScatteringAttention
from wavescale.models.base import StoredModel, require_channels
from wavescale.models.config import DataShape, GsanConfig
from wavescale.models.dense import Dropout, HiddenLayer, dropout
from wavescale.models.residual import ResidualConvolution


class Gsan(StoredModel):
    """One GSAN layer with first-order paths, an optional hidden layer, the residual convolution.

    It is exact from stored responses because `Ψ (X Θ) = (Ψ X) Θ`.
    """

    def __init__(self, config: GsanConfig, shape: DataShape) -> None:
        super().__init__()
        config = config.resolved(shape)
        low = [f"low{power}" for power in config.low]
        band = [f"psi{scale}" for (scale,) in config.paths]
        self.inputs = [["x", *low, *band]]
        require_channels(self.inputs[0], shape)
        self.input_dropout = config.input_dropout or 0.0
        modulus = [False] * len(low) + [True] * len(band)
        self.head = ScatteringAttention(shape.widths["x"], config.heads, config.width or 0, modulus)
        self.hidden, self.output = readout(config, shape.outputs)

    @property
    def attended(self) -> list[str]:
        return self.inputs[0][1:]

    def embed(self, *groups: Tensor) -> Tensor:
        return self.hidden(self.head(dropout(groups[0], self.input_dropout, self.training)))

    def attention(self, *groups: Tensor) -> Tensor:
        return self.head.weights(self.head.project(groups[0]))


def readout(config: GsanConfig, outputs: int) -> tuple[nn.Module, ResidualConvolution]:
    """The layers after the heads of a resolved config, shared with the whole-graph form."""
    width, rate = config.heads * (config.width or 0), config.dropout or 0.0
    hidden = HiddenLayer(width, config.hidden, rate) if config.hidden else Dropout(rate)
    return hidden, ResidualConvolution(config.hidden or width, outputs, config.alpha or 0.0)
