"""The keys of the default model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from wavescale.common.options import option, require, require_choice
from wavescale.models.config.base import (
    BuiltInConfig,
    DataShape,
    Optimisation,
    require_at_least,
)

FOCUSES = ("all", "low", "own", "none")
MANY_ROWS = 30_000
"""From this many training rows, two epochs are enough, and hardly overfit."""
MOST_STRETCHED = 512
"""Columns: stretching takes a square matrix."""
_RARE_DECAY = 2400
"""Weight decay times the rows of a rare class."""
_BANK_CHANNELS = 9
_MOST_RANKED = 48
"""Columns. Ranking more takes longer than the rest of the model, in training and in predicting."""
_LARGEST_BATCH = 8192
_FEW_CLASSES = 64


class _Tuning(NamedTuple):
    """The defaults for one kind of data and form of the model."""

    units: int
    attending: int
    """The units that four heads feed. A unit costs several times more with attention."""
    layers: int
    dropout: float
    input_dropout: float
    lr: float
    batch: int
    steps: int
    decay: float
    penalty: float = 0.0
    """Makes the decay an L2 penalty, of at most this over the number of rows."""
    smoothing: float = 0.0
    fewest_epochs: int = 3


_LARGE = _Tuning(128, 32, 1, 0.1, 0.0, 0.005, 512, 0, 0.1, smoothing=0.1, fewest_epochs=2)
_MANY_CLASSES = _Tuning(384, 32, 0, 0.1, 0.0, 0.002, 512, 0, 2.0, smoothing=0.1, fewest_epochs=2)
_NARROW = _Tuning(128, 32, 1, 0.2, 0.0, 0.02, 256, 300, 0.1)
_RARE = _Tuning(128, 128, 0, 0.2, 0.0, 0.01, 256, 800, 3.0)
_WIDE = _Tuning(64, 32, 0, 0.2, 0.3, 0.03, 512, 60, 0.5)
_ATTENTION = _Tuning(64, 64, 1, 0.2, 0.3, 0.03, 256, 80, 0.003, penalty=10, smoothing=0.1)
_TYPED = _Tuning(64, 32, 1, 0.2, 0.7, 0.03, 512, 60, 1.5, smoothing=0.1)
_OWN = _Tuning(64, 32, 0, 0.2, 0.3, 0.03, 256, 80, 0.01, penalty=15)
_SCARCE = _Tuning(32, 32, 0, 0.5, 0.5, 0.01, 256, 40, 0.1, penalty=20)


def _has_many_classes(shape: DataShape) -> bool:
    """Beside the many channels of several node types, a narrow layer would lose their labels."""
    return shape.has_other_types and shape.outputs > _FEW_CLASSES and shape.task != "regression"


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
        None, "Normalise by rank; with wide features, only further channels."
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
    votes: bool | None = option(
        None, "Also add each class's label channels straight to its score, as many classes need."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.focus", self.focus or "all", FOCUSES)
        share = self.subspace
        require("model.subspace", share, share is None or 0 < share <= 1, "above 0 and at most 1")
        for key, least in (("heads", 1), ("width", 1), ("units", 1), ("hidden", 1), ("layers", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        tuning = self._tuning(shape)
        whole = self.ensemble or self.concatenate is False or self.width
        width = self.width or (tuning.units if whole else tuning.attending) // 4
        if self.ensemble and self.units and not self.width:
            width = -(-self.units // self.heads)
        units = self.heads * width if whole else max(tuning.units, self.heads * width)
        # Like a forest, for columns that each mean something: many small, different models.
        forest = bool(self.ensemble) and not shape.has_wide_features
        is_few = shape.widths["x"] * (1 + len(shape.origins) / _BANK_CHANNELS) <= _MOST_RANKED
        stretch = tuning is _SCARCE and shape.compressed and shape.widths["x"] <= MOST_STRETCHED
        return {
            "focus": "low" if tuning is _SCARCE else "all",
            "width": width,
            "units": units,
            "ensemble": False,
            "subspace": 0.75 if forest else 1.0,
            "ranks": shape.heavy_tails or (forest and shape.continuous and is_few),
            "layers": tuning.layers,
            "hidden": width if self.ensemble else units,
            "concatenate": True,
            "stretch": stretch,
            "votes": _has_many_classes(shape),
            "dropout": min(tuning.dropout, 0.1) if forest else tuning.dropout,
            "input_dropout": tuning.input_dropout,
        }

    def optimisation(self, shape: DataShape) -> Optimisation:
        tuning, rows = self._tuning(shape), shape.train_rows
        batch, decay = tuning.batch, tuning.decay
        if tuning in (_LARGE, _MANY_CLASSES):
            batch = min(max(1 << (rows // 512).bit_length(), batch), _LARGEST_BATCH)
        if tuning is _RARE:
            # Few examples among many rows are learned by heart within a few epochs.
            decay = min(max(_RARE_DECAY / (shape.rare_rows or 1), 0.1), decay)
        elif tuning.penalty:
            decay = min(decay, tuning.penalty / rows)
        epochs = min(max(round(tuning.steps / -(-rows // batch)), tuning.fewest_epochs), 100)
        return Optimisation(
            lr=tuning.lr,
            weight_decay=decay,
            epochs=epochs,
            batch_size=batch,
            decoupled_decay=not tuning.penalty,
            schedule="linear",
            eval_every=1 if shape.rare_rows else max(epochs // 2, 1),
            label_smoothing=tuning.smoothing * (shape.task == "multiclass" and shape.outputs > 2),
        )

    def _tuning(self, shape: DataShape) -> _Tuning:
        if shape.rare_rows and self.focus == "none" and not shape.has_wide_features:
            return _RARE
        if shape.train_rows >= MANY_ROWS:
            return _MANY_CLASSES if _has_many_classes(shape) else _LARGE
        if not shape.has_wide_features:
            return _NARROW
        if self.focus in ("own", "none"):
            return _OWN
        if shape.has_other_types and self.concatenate is not False:
            return _TYPED
        if shape.has_scarce_labels and self.focus != "all" and not shape.extra:
            return _SCARCE
        return _ATTENTION if self.concatenate is False else _WIDE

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
    votes: bool
