"""The keys of the paper's two models, GSAN and Sc-GCN."""

from dataclasses import dataclass
from typing import Any

from wavescale.common.options import option, require
from wavescale.filters.config import ChannelKind, path_channel
from wavescale.models.config.base import (
    FEW_LABELS,
    BuiltInConfig,
    DataShape,
    Optimisation,
    require_at_least,
)

_PATHS_HELP = "Wavelet paths of the band-pass channels."
_SPARSE, _SCARCE = 0.1, 0.01
"""Shares of labelled nodes, up to which defaults regularise more, and smooth the labels too."""
_SMOOTHED = Optimisation(lr=0.02, weight_decay=2e-4, epochs=150, eval_every=5, label_smoothing=0.3)


@dataclass
class ScatteringConfig(BuiltInConfig):
    """What the paper's two models share."""

    alpha: float | None = option(None, "Weight of the neighbours in the residual convolution.")
    low: list[int] = option([1, 2, 3], "Powers of A in the low-pass channels.")
    paths: list[list[int]] = option([[1], [2], [3]], _PATHS_HELP)
    layers: int = option(1, "Scattering layers; several, or longer paths, need the whole graph.")
    whole_graph: bool = option(False, "Train on the whole graph, with dropout before the filters.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("model.alpha", self.alpha, 0)
        require_at_least("model.layers", self.layers, 1)
        require_filters(self.low, self.paths)

    @property
    def channels(self) -> list[str]:
        """The filters' names, low-pass first."""
        return [*(f"low{r}" for r in self.low), *(path_channel(tuple(p)) for p in self.paths)]

    @property
    def kinds(self) -> list[ChannelKind]:
        """One for each of `channels`."""
        return [ChannelKind.LOW_PASS] * len(self.low) + [ChannelKind.BAND_PASS] * len(self.paths)

    def stored_kinds(self, shape: DataShape) -> dict[str, ChannelKind]:
        """The channels to read. A typed graph adds its paths, and may have no bank."""
        own = dict(zip(self.channels, self.kinds, strict=True)) if shape.has_bank else {}
        return own | {channel: shape.kinds[channel] for channel in shape.origins}

    @property
    def from_store(self) -> bool:
        exact = self.layers == 1 and all(len(path) == 1 for path in self.paths)
        return exact and not self.whole_graph

    @property
    def needs_halo(self) -> bool:
        return self.from_store and bool(self.alpha)

    def _is_semi_supervised(self, shape: DataShape, share: float) -> bool:
        """One layer on wide features, with classes for at most this share of the nodes."""
        few = shape.train_rows <= min(FEW_LABELS, share * shape.num_nodes)
        classes = shape.task == "multiclass" and not shape.rare_rows
        return few and classes and shape.has_wide_features and self.layers == 1


@dataclass
class GsanConfig(ScatteringConfig):
    name: str = option("gsan", "The paper's geometric scattering attention network.")
    heads: int = option(8, "Attention heads.")
    width: int | None = option(None, "Width of each head.")
    hidden: int | None = option(None, "Width of a dense layer after the heads; 0 for none.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, least in (("heads", 1), ("width", 1), ("hidden", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        if shape.train_rows <= FEW_LABELS:
            # A few dense features cannot spare what a bag of words can.
            late, early = (0.7, 0.85) if shape.has_wide_features else (0.5, 0.0)
            return {"width": 32, "hidden": 0, "dropout": late, "input_dropout": early, "alpha": 0.0}
        return {"width": 64, "hidden": 512, "dropout": 0.3, "input_dropout": 0.0, "alpha": 0.0}

    def optimisation(self, shape: DataShape) -> Optimisation:
        if self._is_semi_supervised(shape, _SCARCE):
            return _SMOOTHED._replace(weight_decay=5e-5, epochs=100)
        if shape.train_rows <= FEW_LABELS:
            return Optimisation(lr=0.02, weight_decay=5e-5, epochs=100)
        return super().optimisation(shape)

    def resolved(self, shape: DataShape) -> "ResolvedGsan":
        return self._filled(ResolvedGsan, shape)


@dataclass(kw_only=True)
class ResolvedGsan(GsanConfig):
    dropout: float
    input_dropout: float
    alpha: float
    width: int
    hidden: int


@dataclass
class ScGcnConfig(ScatteringConfig):
    name: str = option("scgcn", "The paper's hybrid scattering GCN.")
    paths: list[list[int]] = option([[1], [3]], _PATHS_HELP)
    widths: list[int] = option(
        [10, 10, 10, 13, 25], "Width of each low-pass, then band-pass channel."
    )
    q: float | None = option(None, "The exponent of the activation |·|^q.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("model.q", self.q, 1)
        fits = len(self.widths) == len(self.channels) and min(self.widths) >= 1
        require(
            "model.widths", self.widths, fits, f"a width for each of {', '.join(self.channels)}"
        )

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        few = shape.train_rows <= FEW_LABELS
        # Powers compound from layer to layer.
        q = 4.0 if few and self.layers == 1 else 1.0
        alpha = 0.5 if few and shape.halo else 0.0
        if self._is_semi_supervised(shape, _SPARSE):
            return {"q": 1.0, "alpha": alpha, "dropout": 0.5, "input_dropout": 0.8}
        return {"q": q, "alpha": alpha, "dropout": 0.5 if few else 0.1, "input_dropout": 0.0}

    def optimisation(self, shape: DataShape) -> Optimisation:
        if self._is_semi_supervised(shape, _SCARCE):
            return _SMOOTHED
        # Validation has several times the training rows there, and would take most of the time.
        every = 5 if self._is_semi_supervised(shape, _SPARSE) else None
        return super().optimisation(shape)._replace(eval_every=every)

    def resolved(self, shape: DataShape) -> "ResolvedScGcn":
        return self._filled(ResolvedScGcn, shape)


@dataclass(kw_only=True)
class ResolvedScGcn(ScGcnConfig):
    dropout: float
    input_dropout: float
    alpha: float
    q: float


def require_filters(low: list[int], paths: list[list[int]]) -> None:
    """Check the filters of a scattering model."""
    require("model.low", low, all(power >= 1 for power in low), "a list of powers from 1 up")
    scales_exist = all(path and min(path) >= 0 for path in paths)
    require("model.paths", paths, scales_exist, "a list of paths of scales, as [[1],[2,3]]")
    require("model.paths", paths, bool(low or paths), "non-empty when model.low is empty")
