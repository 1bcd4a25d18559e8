"""The `model.*` keys of every model, and the defaults that follow from the data."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from wavescale.options import option, require

FEW_LABELS = 5_000
"""Up to this many training rows, defaults regularise as the paper does on citation graphs."""


@dataclass(frozen=True)
class DataShape:
    """What a model needs to know of its data."""

    widths: dict[str, int]
    """Columns of each stored channel, in the store's order."""
    outputs: int
    train_rows: int
    num_nodes: int
    halo: bool = True
    """Whether the neighbours of the scored nodes are stored, as `alpha > 0` needs."""
    task: str = "multiclass"
    extra: list[list[str]] = field(default_factory=list)
    """Groups of channels beyond the bank, such as propagated labels, for models that take them."""


class Optimisation(NamedTuple):
    """A model's defaults for the `train.*` keys of the same names."""

    lr: float
    weight_decay: float
    epochs: int
    batch_size: int | None = None
    """`None` leaves it to the training loop."""


@dataclass
class ModelConfig:
    name: str = option("", "The model; choose it with model=NAME.")
    dropout: float | None = option(None, "Dropout on hidden units.")

    def __post_init__(self) -> None:
        require_rate("model.dropout", self.dropout)

    @property
    def from_store(self) -> bool:
        """Whether the model trains in mini-batches of stored rows, not on the whole graph."""
        return True

    @property
    def needs_halo(self) -> bool:
        """Whether the store must hold the neighbours of the scored nodes."""
        return False

    def resolved(self, shape: DataShape) -> Self:
        """This config with every `None` replaced by its default for such data."""
        defaults = self.defaults(shape).items()
        return replace(self, **{k: v for k, v in defaults if getattr(self, k) is None})

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        """Values for the fields that may be `None`."""
        return {"dropout": 0.5}

    def optimisation(self, shape: DataShape) -> Optimisation:
        if shape.train_rows <= FEW_LABELS:
            return Optimisation(lr=0.01, weight_decay=5e-4, epochs=200)
        return Optimisation(lr=0.003, weight_decay=0.0, epochs=50)


@dataclass
class GsanConfig(ModelConfig):
    name: str = option("gsan", "The paper's geometric scattering attention network.")
    heads: int = option(8, "Attention heads.")
    width: int | None = option(None, "Width of each head.")
    hidden: int | None = option(None, "Width of a dense layer after the heads; 0 for none.")
    input_dropout: float | None = option(None, "Dropout on the input features or responses.")
    alpha: float | None = option(None, "Weight of the neighbours in the residual convolution.")
    low: list[int] = option([1, 2, 3], "Powers of A in the low-pass channels.")
    paths: list[list[int]] = option([[1], [2], [3]], "Wavelet paths of the band-pass channels.")
    layers: int = option(1, "GSAN layers; several, or longer paths, train on the whole graph.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate("model.input_dropout", self.input_dropout)
        for key, least in (("heads", 1), ("width", 1), ("layers", 1), ("hidden", 0), ("alpha", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)
        require_filters(self.low, self.paths)

    @property
    def from_store(self) -> bool:
        return self.layers == 1 and all(len(path) == 1 for path in self.paths)

    @property
    def needs_halo(self) -> bool:
        return self.from_store and bool(self.alpha)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        if shape.train_rows <= FEW_LABELS:
            alpha = 0.2 if shape.halo else 0.0
            return {"width": 16, "hidden": 0, "dropout": 0.5, "input_dropout": 0.5, "alpha": alpha}
        return {"width": 64, "hidden": 512, "dropout": 0.3, "input_dropout": 0.0, "alpha": 0.0}

    def optimisation(self, shape: DataShape) -> Optimisation:
        if shape.train_rows <= FEW_LABELS:
            return Optimisation(lr=0.02, weight_decay=3e-5, epochs=150)
        return super().optimisation(shape)


@dataclass
class GsanPlusConfig(ModelConfig):
    name: str = option("gsan_plus", "GSAN extended to any kind of graph.")
    heads: int = option(4, "Attention heads.")
    width: int | None = option(None, "Width of each head.")
    hidden: int | None = option(None, "Width of the dense layers after the heads.")

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        return {"width": 16, "hidden": 64, "dropout": 0.5}

    def optimisation(self, shape: DataShape) -> Optimisation:
        return super().optimisation(shape)._replace(lr=0.003)


def require_rate(key: str, rate: float | None) -> None:
    require(key, rate, rate is None or 0 <= rate < 1, "at least 0 and below 1")


def require_at_least(key: str, value: float | None, least: int) -> None:
    require(key, value, value is None or value >= least, f"at least {least}")


def require_filters(low: list[int], paths: list[list[int]]) -> None:
    """Check the filters of a scattering model."""
    require("model.low", low, all(power >= 1 for power in low), "a list of powers from 1 up")
    scales_exist = all(path and min(path) >= 0 for path in paths)
    require("model.paths", paths, scales_exist, "a list of paths of scales, as [[1],[2,3]]")
    require("model.paths", paths, bool(low or paths), "non-empty when model.low is empty")


MODELS: dict[str, ModelConfig] = {
    "gsan_plus": GsanPlusConfig(),
    "gsan": GsanConfig(),
    "benchmark": GsanConfig(
        name="benchmark", width=64, hidden=512, dropout=0.3, input_dropout=0.0, alpha=0.0
    ),
}
