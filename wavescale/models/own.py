"""A user's own module as a model of stored rows."""

import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.models.base import StoredModel
from wavescale.models.config import DataShape, OwnModelConfig


class OwnModel(StoredModel):
    """Gives `module` the bank's channels as one float32 `[rows, channels, features]`."""

    opaque = True
    alpha = 0.0
    embedding_width = 512  # A guess, which only sets how many rows `predict` takes at once.

    def __init__(self, config: OwnModelConfig, shape: DataShape) -> None:
        super().__init__()
        self.inputs, self.name = [list(shape.kinds)], config.name
        channels, features = len(shape.kinds), shape.widths["x"]
        self.module = config.module_class()(
            channels=channels, features=features, outputs=shape.outputs, **config.keys
        )
        self.module.eval()
        with torch.no_grad():  # This also gives lazy layers their sizes.
            scores = self.module(torch.zeros(2, channels, features))
        self.module.train()
        found = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        if found != [2, shape.outputs]:
            raise UserError(
                f"model={self.name} must map [rows, channels, features] to [rows, outputs], but "
                f"gave {found} for {[2, channels, features]}, with outputs={shape.outputs}."
            )
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise UserError(f"model={self.name} has no parameters to train.")

    def forward(self, *groups: Tensor) -> Tensor:
        # A copy, since the rows may be those kept for the next epoch.
        return self.module(groups[0].clone())

    def embed(self, *groups: Tensor) -> Tensor:
        if not callable(embed := getattr(self.module, "embed", None)):
            raise UserError(f"For embeddings, give {self.name} a method embed(rows).")
        return embed(groups[0].clone())
