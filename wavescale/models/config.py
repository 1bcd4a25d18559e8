"""The `model.*` keys of every model, and the defaults that follow from the data."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from wavescale.common.options import option, require, require_choice
from wavescale.filters.config import path_channel

FEW_LABELS = 5_000
"""Up to this many training rows, defaults regularise as the paper does on citation graphs."""
WIDE_FEATURES = 256
"""Above this many columns, `gsan_plus` treats a row as a bag of words or an embedding."""
FOCUSES = ("all", "low", "own")
MANY_ROWS = 20_000
"""From this many training rows, `gsan_plus` has wider layers and larger batches."""
_PATHS_HELP = "Wavelet paths of the band-pass channels."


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
    walk: str = "column"
    """The bank's walk, for models that filter while they train."""


class Optimisation(NamedTuple):
    """A model's defaults for the `train.*` keys of the same names."""

    lr: float
    weight_decay: float
    epochs: int
    batch_size: int | None = None
    """`None`, here and below, leaves it to the training loop."""
    decoupled_decay: bool | None = None
    schedule: str | None = None
    average: float | None = None
    eval_every: int | None = None


@dataclass
class ModelConfig:
    name: str = option("", "The model; choose it with model=NAME.")
    dropout: float | None = option(None, "Dropout on hidden units; 0 turns other dropout off too.")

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
        defaults = self.defaults(shape)
        if self.dropout == 0:
            defaults |= {key: 0.0 for key in defaults if key.endswith("_dropout")}
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        """Values for the fields that may be `None`."""
        return {"dropout": 0.5}

    def optimisation(self, shape: DataShape) -> Optimisation:
        if shape.train_rows <= FEW_LABELS:
            return Optimisation(lr=0.01, weight_decay=5e-4, epochs=200)
        if not self.from_store:
            # An epoch on the whole graph is a single step.
            return Optimisation(lr=0.01, weight_decay=0.0, epochs=300)
        return Optimisation(lr=0.003, weight_decay=0.0, epochs=50)


@dataclass
class ScatteringConfig(ModelConfig):
    """What the paper's two models share."""

    input_dropout: float | None = option(None, "Dropout on the input features or responses.")
    alpha: float | None = option(None, "Weight of the neighbours in the residual convolution.")
    low: list[int] = option([1, 2, 3], "Powers of A in the low-pass channels.")
    paths: list[list[int]] = option([[1], [2], [3]], _PATHS_HELP)
    layers: int = option(1, "Scattering layers; several, or longer paths, need the whole graph.")
    whole_graph: bool = option(False, "Train on the whole graph, with dropout before the filters.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate("model.input_dropout", self.input_dropout)
        require_at_least("model.alpha", self.alpha, 0)
        require_at_least("model.layers", self.layers, 1)
        require_filters(self.low, self.paths)

    @property
    def channels(self) -> list[str]:
        """The filters' names, low-pass first."""
        return [*(f"low{r}" for r in self.low), *(path_channel(tuple(p)) for p in self.paths)]

    @property
    def from_store(self) -> bool:
        exact = self.layers == 1 and all(len(path) == 1 for path in self.paths)
        return exact and not self.whole_graph

    @property
    def needs_halo(self) -> bool:
        return self.from_store and bool(self.alpha)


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
            late, early = (0.7, 0.85) if has_wide_features(shape) else (0.5, 0.0)
            return {"width": 32, "hidden": 0, "dropout": late, "input_dropout": early, "alpha": 0.0}
        return {"width": 64, "hidden": 512, "dropout": 0.3, "input_dropout": 0.0, "alpha": 0.0}

    def optimisation(self, shape: DataShape) -> Optimisation:
        if shape.train_rows <= FEW_LABELS:
            return Optimisation(lr=0.02, weight_decay=5e-5, epochs=100)
        return super().optimisation(shape)


@dataclass
class GsanPlusConfig(ModelConfig):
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
    focus: str | None = option(None, "Channels to attend to: all, low (no wavelets) or own.")
    concatenate: bool | None = option(None, "Add a linear map of all channels to the attention.")
    input_dropout: float | None = option(None, "Dropout on a node's features, in all channels.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.focus", self.focus or "all", FOCUSES)
        require_rate("model.input_dropout", self.input_dropout)
        share = self.subspace
        require("model.subspace", share, share is None or 0 < share <= 1, "above 0 and at most 1")
        for key, least in (("heads", 1), ("width", 1), ("hidden", 1), ("layers", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        wide, focused = has_wide_features(shape), self.focus in ("low", "own")
        width = 16 if wide else 32 if shape.train_rows < MANY_ROWS else 64
        # Like a forest, for columns that each mean something: many small, different models.
        forest = bool(self.ensemble) and not wide
        return {
            "focus": "all",
            "ensemble": False,
            "subspace": 0.4 if forest else 1.0,
            "ranks": forest,
            "width": 8 if focused else width,
            "layers": 0 if focused else 1,
            "hidden": width if self.ensemble else 4 * width,
            "concatenate": not (wide or focused),
            "dropout": 0.5 if wide or focused else 0.1 if forest else 0.2,
            "input_dropout": (0.5 if focused else 0.2) * (wide and self.dropout != 0),
        }

    def optimisation(self, shape: DataShape) -> Optimisation:
        wide, focused = has_wide_features(shape), self.focus in ("low", "own")
        batch = 256 if shape.train_rows < MANY_ROWS else None
        steps = -(-shape.train_rows // (batch or 4096))
        epochs = min(max((240 if wide else 400) // steps, 5), 40 if wide and not focused else 80)
        return Optimisation(
            lr=0.003 if wide and not focused else 0.01,
            weight_decay=min(14 / shape.train_rows, 0.1) if focused and wide else 0.1,
            epochs=epochs,
            batch_size=batch,
            decoupled_decay=not (focused and wide),
            schedule="cosine",
            average=0.9,
            eval_every=max(epochs // 10, 1),
        )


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
        return {"q": q, "alpha": alpha, "dropout": 0.5 if few else 0.1, "input_dropout": 0.0}


@dataclass
class SignConfig(ModelConfig):
    name: str = option("sign", "SIGN: dense layers on the concatenated channels.")
    width: int | None = option(None, "Width of each channel's own layer.")
    hidden: int | None = option(None, "Width of the layers after the concatenation.")
    layers: int = option(1, "Hidden layers after the concatenation.")
    input_dropout: float | None = option(None, "Dropout on the stored responses.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate("model.input_dropout", self.input_dropout)
        for key, least in (("width", 1), ("hidden", 1), ("layers", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        if shape.train_rows <= FEW_LABELS:
            return {"width": 64, "hidden": 64, "dropout": 0.5, "input_dropout": 0.2}
        return {"width": 128, "hidden": 512, "dropout": 0.3, "input_dropout": 0.0}


@dataclass
class BaselineConfig(ModelConfig):
    name: str = option("gcn", "PyG's GCN, on the whole graph.")
    layers: int = option(2, "Graph convolutions.")
    hidden: int = option(64, "Width between them.")
    input_dropout: float | None = option(None, "Dropout on the input features.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate("model.input_dropout", self.input_dropout)
        require_at_least("model.layers", self.layers, 1)
        require_at_least("model.hidden", self.hidden, 1)

    @property
    def from_store(self) -> bool:
        return False

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        return {"dropout": 0.5, "input_dropout": 0.5 if shape.train_rows <= FEW_LABELS else 0.0}


@dataclass
class GatConfig(BaselineConfig):
    name: str = option("gat", "PyG's GAT, on the whole graph; it ignores edge weights.")
    heads: int = option(8, "Attention heads, which share the hidden width.")
    attention_dropout: float | None = option(None, "Dropout on the attention weights.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate("model.attention_dropout", self.attention_dropout)
        divides = self.heads >= 1 and self.hidden % self.heads == 0
        require("model.heads", self.heads, divides, f"a divisor of model.hidden={self.hidden}")

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        return super().defaults(shape) | {"attention_dropout": 0.5}


@dataclass
class ChebNetConfig(BaselineConfig):
    name: str = option("chebnet", "PyG's ChebNet, on the whole graph.")
    order: int = option(2, "Degree of each layer's polynomial, which is its reach in hops.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("model.order", self.order, 1)


@dataclass
class SpectralConfig(BaselineConfig):
    name: str = option("spectral", "Learned filters in the graph's Fourier basis; small graphs.")
    knots: int = option(16, "Learned points of each frequency response.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("model.knots", self.knots, 2)


def has_wide_features(shape: DataShape) -> bool:
    return shape.widths["x"] > WIDE_FEATURES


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
    "scgcn": ScGcnConfig(),
    "sign": SignConfig(),
    "gcn": BaselineConfig(),
    "gat": GatConfig(),
    "chebnet": ChebNetConfig(),
    "spectral": SpectralConfig(),
}
