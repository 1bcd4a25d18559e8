"""The keys of the default model."""

from dataclasses import dataclass
from typing import Any

from wavescale.common.options import option, require, require_choice
from wavescale.models.config.base import (
    BuiltInConfig,
    DataShape,
    Optimisation,
    require_at_least,
)

FOCUSES = ("all", "low", "own", "none")
MANY_ROWS = 20_000
"""From this many training rows, `gsan_plus` has wider layers and larger batches."""
_RARE_DECAY = 2400
"""Weight decay times the rows of a rare class."""


@dataclass
class GsanPlusConfig(BuiltInConfig):
    name: str = option("gsan_plus", "GSAN extended to any kind of graph.")
    heads: int = option(4, "Attention heads.")
    width: int | None = option(None, "Width of each head.")
    ensemble: bool | None = option(None, "Give each head its own layers and loss, and average.")
    subspace: float | None = option(None, "Share of the concatenated columns that a head reads.")
    ranks: bool | None = option(
        None, "Normalise by rank; over 256 features, only further channels."
    )
    layers: int | None = option(None, "Dense layers after the heads.")
    hidden: int | None = option(None, "Their width.")
    focus: str | None = option(
        None, "Channels to attend to: all, low (no wavelets), own, or none (no graph)."
    )
    concatenate: bool | None = option(None, "Add a linear map of all channels to the attention.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.focus", self.focus or "all", FOCUSES)
        share = self.subspace
        require("model.subspace", share, share is None or 0 < share <= 1, "above 0 and at most 1")
        for key, least in (("heads", 1), ("width", 1), ("hidden", 1), ("layers", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        wide, focused = shape.has_wide_features, self.focus in ("low", "own")
        width = 16 if wide else 32 if shape.train_rows < MANY_ROWS else 64
        # Like a forest, for columns that each mean something: many small, different models.
        forest = bool(self.ensemble) and not wide
        return {
            "focus": "all",
            "ensemble": False,
            "subspace": 0.4 if forest else 1.0,
            "ranks": forest or shape.heavy_tails,
            "width": 8 if focused else width,
            "layers": 0 if focused or (self.focus == "none" and shape.rare_rows) else 1,
            "hidden": width if self.ensemble else 4 * width,
            "concatenate": not (wide or focused),
            "dropout": 0.5 if wide or focused else 0.1 if forest else 0.2,
            "input_dropout": (0.5 if focused else 0.2) * (wide and self.dropout != 0),
        }

    def optimisation(self, shape: DataShape) -> Optimisation:
        wide, focused = shape.has_wide_features, self.focus in ("low", "own")
        batch = 256 if shape.train_rows < MANY_ROWS else None
        decay = min(14 / shape.train_rows, 0.1) if focused and wide else 0.1
        if shape.rare_rows and self.focus == "none" and not wide:
            # Few examples among many rows are learned by heart within a few epochs.
            decay = min(max(_RARE_DECAY / shape.rare_rows, decay), 3.0)
        steps = -(-shape.train_rows // (batch or (1024 if shape.rare_rows else 4096)))
        epochs = min(max((240 if wide else 400) // steps, 5), 40 if wide and not focused else 80)
        return Optimisation(
            lr=0.003 if wide and not focused else 0.01,
            weight_decay=decay,
            epochs=epochs,
            batch_size=batch,
            decoupled_decay=not (focused and wide),
            schedule="cosine",
            average=0.9,
            eval_every=1 if shape.rare_rows else max(epochs // 10, 1),
        )

    def resolved(self, shape: DataShape) -> "ResolvedGsanPlus":
        return self._filled(ResolvedGsanPlus, shape)


@dataclass(kw_only=True)
class ResolvedGsanPlus(GsanPlusConfig):
    dropout: float
    input_dropout: float
    width: int
    ensemble: bool
    subspace: float
    ranks: bool
    layers: int
    hidden: int
    focus: str
    concatenate: bool
