"""The graph residual convolution, every scattering model's last layer."""

import torch
from torch import Tensor, nn

from wavescale.models.dense import output_layer


class ResidualConvolution(nn.Linear):
    """`out = (I + α W D⁻¹) / (1 + α) · H Θ + b`; a linear layer at `α = 0`.

    The graph product is left to the caller, who may hold the whole graph or a batch's halo.
    """

    def __init__(self, in_channels: int, out_channels: int, alpha: float = 0.0) -> None:
        super().__init__(in_channels, out_channels)
        self.alpha = alpha

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def project(self, hidden: Tensor) -> Tensor:
        """The output at `α = 0`; otherwise `H Θ`, for `mix`: `W D⁻¹` does not keep the bias."""
        return output_layer(hidden, self.weight, None if self.alpha else self.bias)

    def mix(self, projected: Tensor, walked: Tensor) -> Tensor:
        """The output at `α > 0`, from `project`'s rows and their product with `W D⁻¹`."""
        return torch.lerp(projected, walked, self.alpha / (1 + self.alpha)) + self.bias

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, alpha={self.alpha}"
