"""The keys of the models to compare with: SIGN, and those that train on the whole graph."""

from dataclasses import dataclass
from typing import Any, cast

from wavescale.common.options import option, require
from wavescale.models.config.base import (
    FEW_LABELS,
    BuiltInConfig,
    DataShape,
    require_at_least,
    require_rate,
)


@dataclass
class SignConfig(BuiltInConfig):
    name: str = option("sign", "SIGN: dense layers on the concatenated channels.")
    width: int | None = option(None, "Width of each channel's own layer.")
    hidden: int | None = option(None, "Width of the layers after the concatenation.")
    layers: int = option(1, "Hidden layers after the concatenation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, least in (("width", 1), ("hidden", 1), ("layers", 0)):
            require_at_least(f"model.{key}", getattr(self, key), least)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        if shape.train_rows <= FEW_LABELS:
            return {"width": 64, "hidden": 64, "dropout": 0.5, "input_dropout": 0.2}
        return {"width": 128, "hidden": 512, "dropout": 0.3, "input_dropout": 0.0}

    def resolved(self, shape: DataShape) -> "ResolvedSign":
        return self._filled(ResolvedSign, shape)


@dataclass(kw_only=True)
class ResolvedSign(SignConfig):
    dropout: float
    input_dropout: float
    width: int
    hidden: int


@dataclass
class BaselineConfig(BuiltInConfig):
    name: str = option("gcn", "PyG's GCN, on the whole graph.")
    layers: int = option(2, "Graph convolutions.")
    hidden: int = option(64, "Width between them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("model.layers", self.layers, 1)
        require_at_least("model.hidden", self.hidden, 1)

    @property
    def from_store(self) -> bool:
        return False

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        return {"dropout": 0.5, "input_dropout": 0.5 if shape.train_rows <= FEW_LABELS else 0.0}

    def resolved(self, shape: DataShape) -> "ResolvedBaseline":
        # It keeps its own class, which says which layers to build.
        return cast(ResolvedBaseline, self._filled(type(self), shape))


@dataclass(kw_only=True)
class ResolvedBaseline(BaselineConfig):
    dropout: float
    input_dropout: float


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
