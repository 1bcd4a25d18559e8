"""What every model's config has, and what its defaults follow from."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from wavescale.common.options import option, require
from wavescale.filters.config import MAX_SCALES, BankConfig, ChannelKind

FEW_LABELS = 5_000
"""Up to this many training rows, defaults regularise as the paper does on citation graphs."""
WIDE_FEATURES = 256
"""Above this many columns, `gsan_plus` treats a row as a bag of words or an embedding."""
SCARCE_PER_CLASS, SCARCE_IN_ALL = 50, 2000
"""Training labels are scarce where both hold."""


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
    rare_rows: int | None = None
    """Training rows of the rare class, if there is one. They limit what can be learned."""
    heavy_tails: bool = False
    """Whether some feature has values that would drown its others if it were standardised."""
    continuous: bool = True
    """Whether some feature takes many values, unlike the indicator of a category."""
    compressed: bool = False
    """Whether the features are the leading components of wider ones."""
    kinds: dict[str, ChannelKind] = field(default_factory=dict)
    """Of the channels outside `extra`; by default those that a filter bank gives their names."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each channel of a path of relations, the node type whose features it holds."""
    target: str = ""
    """The type whose features all others hold."""

    def __post_init__(self) -> None:
        known = BankConfig(scales=MAX_SCALES, second_order=True).kinds | self.kinds
        further = {channel for group in self.extra for channel in group}
        bank = (channel for channel in self.widths if channel not in further)
        kinds = {channel: ChannelKind(known.get(channel, "low-pass")) for channel in bank}
        object.__setattr__(self, "kinds", kinds)

    @property
    def has_other_types(self) -> bool:
        return any(kind != self.target for kind in self.origins.values())

    @property
    def has_bank(self) -> bool:
        """A typed graph has none unless edges join the target's nodes to each other."""
        return not self.origins or len(self.kinds) > 1 + len(self.origins)

    def maps(self, channels: Sequence[str]) -> list[int] | None:
        """The channels' node types as numbers, or None if they all hold one type's features."""
        types = [self.origins.get(channel, self.target) for channel in channels]
        distinct = list(dict.fromkeys(types))
        return [distinct.index(kind) for kind in types] if distinct[1:] else None

    @property
    def has_wide_features(self) -> bool:
        return self.compressed or self.widths["x"] > WIDE_FEATURES

    @property
    def has_scarce_labels(self) -> bool:
        return self.train_rows <= min(SCARCE_PER_CLASS * max(self.outputs, 2), SCARCE_IN_ALL)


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
    label_smoothing: float | None = None


@dataclass
class ModelConfig:
    name: str = option("", "The model; choose it with model=NAME.")

    @property
    def from_store(self) -> bool:
        """Whether the model trains in mini-batches of stored rows, not on the whole graph."""
        return True

    @property
    def needs_halo(self) -> bool:
        """Whether the store must hold the neighbours of the scored nodes."""
        return False

    def resolved(self, shape: DataShape) -> "ModelConfig":
        """This config with its defaults for such data filled in, so that no key is `None`."""
        return self

    def saved(self) -> dict[str, Any]:
        """The `model.*` keys, as JSON."""
        return asdict(self)

    def optimisation(self, shape: DataShape) -> Optimisation:
        if shape.train_rows <= FEW_LABELS:
            return Optimisation(lr=0.01, weight_decay=5e-4, epochs=200)
        if not self.from_store:
            # An epoch on the whole graph is a single step.
            return Optimisation(lr=0.01, weight_decay=0.0, epochs=300)
        return Optimisation(lr=0.003, weight_decay=0.0, epochs=50)


@dataclass
class BuiltInConfig(ModelConfig):
    dropout: float | None = option(None, "Dropout on hidden units; 0 turns other dropout off too.")
    input_dropout: float | None = option(None, "Dropout on the input features or responses.")

    def __post_init__(self) -> None:
        require_rate("model.dropout", self.dropout)
        require_rate("model.input_dropout", self.input_dropout)

    def defaults(self, shape: DataShape) -> dict[str, Any]:
        """Values for the fields that may be `None`."""
        raise NotImplementedError

    def _filled[Resolved](self, resolved: Callable[..., Resolved], shape: DataShape) -> Resolved:
        defaults = self.defaults(shape)
        if self.dropout == 0:
            defaults |= {key: 0.0 for key in defaults if key.endswith("_dropout")}
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return resolved(**defaults | given)


def require_rate(key: str, rate: float | None) -> None:
    require(key, rate, rate is None or 0 <= rate < 1, "at least 0 and below 1")


def require_at_least(key: str, value: float | None, least: int) -> None:
    require(key, value, value is None or value >= least, f"at least {least}")
