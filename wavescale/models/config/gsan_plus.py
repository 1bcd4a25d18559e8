"""The keys of the default model."""

from dataclasses import dataclass
from typing import Any

from wavescale.common.options import option, require, require_choice
from wavescale.models.config.base import (
    BuiltInConfig,
    DataShape,
    Optimisation,
    require_at_least,
    require_rate,
)

FOCUSES = ("all", "low", "own", "none")
MANY_ROWS = 30_000
"""From this many training rows, two epochs are enough, and hardly overfit."""
MOST_STRETCHED = 512
"""Columns: stretching takes a square matrix."""
_RARE_DECAY = 2400
"""Weight decay times the rows of a rare class."""


@dataclass
class GsanPlusConfig(BuiltInConfig):
    name: str = option("gsan_plus", "GSAN extended to any kind of graph.")
    heads: int = option(4, "Attention heads.")
    width: int | None = option(None, "Width of each head.")
    units: int | None = option(
        None, "Of the first layer. Those beyond heads × width get only its linear maps."
    )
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
    stretch: bool | None = option(
        None, "Stretch the directions of wide features in which neighbours are alike."
    )
    channel_dropout: float | None = option(None, "Dropout on whole channels of the bank.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.focus", self.focus or "all", FOCUSES)
        require_rate("model.channel_dropout", self.channel_dropout)
        share = self.subspace
        require("model.subspace", share, share is None or 0 < share <= 1, "above 0 and at most 1")
        for key, least in (("heads", 1), ("width", 1), ("units", 1), ("hidden", 1), ("layers", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        scarce = shape.has_wide_features and shape.has_scarce_labels
        focus = self.focus or ("low" if scarce else "all")
        plain = {
            "focus": focus,
            "ensemble": False,
            "subspace": 1.0,
            "ranks": shape.heavy_tails,
            "concatenate": focus != "none" or shape.train_rows >= MANY_ROWS,
            "stretch": False,
            "width": 32,
            "layers": int(not (focus == "none" and shape.rare_rows)),
            "dropout": 0.1,
            "input_dropout": 0.0,
            "channel_dropout": 0.0,
        }
        if shape.train_rows >= MANY_ROWS:
            own = {"width": 8, "units": 128}
        elif self._is_decayed(shape):
            own = {"width": 8, "layers": 0, "dropout": 0.5, "input_dropout": 0.5}
            own |= {"stretch": shape.compressed and shape.widths["x"] <= MOST_STRETCHED}
        elif shape.has_wide_features and focus == "none":
            own = {"width": 16, "layers": 0, "dropout": 0.5}
        elif shape.has_wide_features:
            own = {"width": 16, "layers": 0, "dropout": 0.2}
            own |= {"input_dropout": 0.3, "channel_dropout": 0.3}
        else:
            # Like a forest, for columns that each mean something: many small, different models.
            forest = {"subspace": 0.75, "ranks": shape.continuous}
            own = forest if self.ensemble else {"dropout": 0.2}
        chosen: dict[str, Any] = plain | own
        if self.ensemble or self.concatenate is False or self.width:
            chosen["width"] = self.width or chosen.get("units", 4 * chosen["width"]) // 4
            chosen.pop("units", None)
        units = chosen.get("units", self.heads * chosen["width"])
        return chosen | {"units": units, "hidden": chosen["width"] if self.ensemble else units}

    def optimisation(self, shape: DataShape) -> Optimisation:
        rows, decayed, smoothing = shape.train_rows, self._is_decayed(shape), 0.0
        if rows >= MANY_ROWS:
            batch = min(max(1 << (rows // 512).bit_length(), 512), 8192)
            lr, decay, steps, smoothing = 0.005, 0.1, 0, 0.1 * (shape.outputs > 2)
        elif decayed:
            lr, decay, steps, batch = 0.01, 0.1, 40, 256
        elif shape.has_wide_features and self.focus == "none":
            lr, decay, steps, batch = 0.01, 1.0, 100, 256
        elif shape.has_wide_features:
            lr, decay, steps, batch = 0.02, 1.5, 100, 512
        else:
            lr, decay, steps, batch = 0.02, 0.1, 300, 256
        if shape.rare_rows and self.focus == "none" and not shape.has_wide_features:
            # Few examples among many rows are learned by heart within a few epochs.
            decay = min(max(_RARE_DECAY / shape.rare_rows, decay), 3.0)
        epochs = min(max(round(steps / -(-rows // batch)), 2), 100)
        return Optimisation(
            lr=lr,
            weight_decay=decay,
            epochs=epochs,
            batch_size=batch,
            decoupled_decay=not decayed,
            schedule="linear",
            eval_every=1 if shape.rare_rows else max(epochs // 2, 1),
            label_smoothing=smoothing if shape.task == "multiclass" else 0.0,
        )

    def _is_decayed(self, shape: DataShape) -> bool:
        """Whether this is the small, strongly decayed model that scarce labels call for."""
        scarce = shape.has_wide_features and shape.has_scarce_labels
        return scarce and self.focus in (None, "low") and not shape.extra

    def resolved(self, shape: DataShape) -> "ResolvedGsanPlus":
        return self._filled(ResolvedGsanPlus, shape)


@dataclass(kw_only=True)
class ResolvedGsanPlus(GsanPlusConfig):
    dropout: float
    input_dropout: float
    width: int
    units: int
    ensemble: bool
    subspace: float
    ranks: bool
    layers: int
    hidden: int
    focus: str
    concatenate: bool
    stretch: bool
    channel_dropout: float
