"""What training and prediction expect of a model."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from wavescale.common.errors import UserError
from wavescale.filters.config import ChannelKind
from wavescale.models.config import DataShape
from wavescale.models.residual import ResidualConvolution


class NodeModel(nn.Module):
    """Maps nodes to `[nodes, outputs]` scores.

    Unless it is a `StoredModel`, its methods take `(x, edge_index, edge_weight)`.
    """

    members = 1
    """In training mode an ensemble gives `[nodes, members, outputs]`."""
    opaque = False
    """Whether its layers are unknown: they may wait for the GPU, or mix the rows of a batch."""
    attended: Sequence[str] = ()
    """Names of the channels that `attention` weighs."""
    attended_kinds: Sequence[ChannelKind] = ()

    def embed(self, *inputs: Tensor) -> Tensor:
        """The last hidden layer, `[nodes, width]`."""
        raise NotImplementedError

    def attention(self, *inputs: Tensor) -> Tensor:
        """Weights `[nodes, channels, heads]` over `attended`, summing to 1 over the channels."""
        raise UserError("This model has no attention weights: use gsan or gsan_plus.")


class StoredModel(NodeModel):
    """A model of stored rows. Its methods take one `[rows, channels, width]` tensor a group."""

    inputs: list[list[str]]
    """The channels that it reads, in groups of equal width."""
    output: ResidualConvolution
    normalises = False
    """Whether it centres and scales its rows. They must then reach it unrounded, in float32."""

    @property
    def alpha(self) -> float:
        """The neighbours' weight in a node's output; at 0 each row is scored by itself."""
        return self.output.alpha

    @property
    def embedding_width(self) -> int:
        return self.output.in_features

    def calibrate(self, *groups: Tensor) -> None:
        """Set fixed statistics from a sample of training rows, once, before training."""

    def survey(self, sample: Callable[[], list[Tensor]]) -> None:
        """After that, set those that need no labels, from a `sample` of all stored rows."""

    def normalised(self, *groups: Tensor) -> list[Tensor]:
        """The part of `forward` that training does not change, so that it can be done once."""
        return list(groups)

    def score(self, *normalised: Tensor) -> Tensor:
        """The rest of `forward`."""
        return self(*normalised)

    def forward(self, *groups: Tensor) -> Tensor:
        """Scores of each row by itself. With `alpha > 0`, pass them to `output.mix`."""
        return self.output.project(self.embed(*groups))


def require_channels(channels: Sequence[str], shape: DataShape) -> None:
    """Refuse a model that reads channels which the store lacks."""
    if missing := [channel for channel in channels if channel not in shape.widths]:
        raise UserError(
            f"The model reads {', '.join(missing)}, but the store holds only "
            f"{', '.join(shape.widths)}. Raise bank.low or bank.scales, or change model.low "
            "and model.paths."
        )
