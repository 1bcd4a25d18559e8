"""The paper's GSAN on stored responses."""

from torch import Tensor, nn

from wavescale.filters.config import ChannelKind
from wavescale.models.attention import ScatteringAttention
from wavescale.models.base import StoredModel, require_channels
from wavescale.models.config import DataShape, GsanConfig
from wavescale.models.config.scattering import ResolvedGsan
from wavescale.models.dense import Dropout, HiddenLayer, dropout
from wavescale.models.residual import ResidualConvolution


class Gsan(StoredModel):
    """One GSAN layer with first-order paths, an optional hidden layer, the residual convolution.

    It is exact from stored responses because `Ψ (X Θ) = (Ψ X) Θ`.
    """

    def __init__(self, config: GsanConfig, shape: DataShape) -> None:
        super().__init__()
        config = config.resolved(shape)
        kinds = config.stored_kinds(shape)
        self.attended, self.attended_kinds = list(kinds), list(kinds.values())
        self.inputs = [["x", *self.attended]]
        require_channels(self.inputs[0], shape)
        self.input_dropout = config.input_dropout
        modulus = [kind == ChannelKind.BAND_PASS for kind in self.attended_kinds]
        self.head = ScatteringAttention(
            shape.widths["x"], config.heads, config.width, modulus, maps=shape.maps(self.inputs[0])
        )
        self.hidden, self.output = readout(config, shape.outputs)

    def embed(self, *groups: Tensor) -> Tensor:
        return self.hidden(self.head(dropout(groups[0], self.input_dropout, self.training)))

    def attention(self, *groups: Tensor) -> Tensor:
        return self.head.weights(self.head.project(groups[0]))


def readout(config: ResolvedGsan, outputs: int) -> tuple[nn.Module, ResidualConvolution]:
    """The layers after the heads, shared with the whole-graph form."""
    width, rate = config.heads * config.width, config.dropout
    hidden = HiddenLayer(width, config.hidden, rate) if config.hidden else Dropout(rate)
    return hidden, ResidualConvolution(config.hidden or width, outputs, config.alpha)
