"""The `train.*` keys."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from wavescale.common.options import option, require, require_choice
from wavescale.models.config import Optimisation

FEEDS = ("auto", "resident", "host", "disk")
_MIN_BATCH, _MAX_BATCH, _STEPS_AN_EPOCH = 1024, 16_384, 32


@dataclass
class TrainConfig:
    epochs: int | None = option(None, "Passes over the training rows; more extends a run.")
    batch_size: int | None = option(None, "Rows in a step, over all workers together.")
    lr: float | None = option(None, "Adam's learning rate.")
    weight_decay: float | None = option(None, "Weight decay.")
    decoupled_decay: bool | None = option(None, "Decay the weights as AdamW does.")
    schedule: str | None = option(None, "The learning rate over time: constant, cosine or linear.")
    warmup: int | None = option(None, "Epochs over which the learning rate rises from zero.")
    average: float | None = option(None, "Decay a step of the weights' moving average; 0 for none.")
    label_smoothing: float | None = option(None, "Share of a class label spread over all classes.")
    patience: int | None = option(None, "Stop after this many epochs with no gain; 0 never stops.")
    eval_every: int | None = option(
        None, "Epochs between validations; the last epoch always has one."
    )
    fanout: int = option(0, "With model.alpha > 0, neighbours sampled for a node; 0 takes all.")
    feed: str = option("auto", "Where rows are kept: auto, resident, host or disk.")
    checkpoint_seconds: float = option(2.0, "Least time between checkpoints; 0 saves every epoch.")

    def __post_init__(self) -> None:
        for key in ("epochs", "batch_size", "eval_every"):
            self._require(key, 1, math.inf, "at least 1")
        for key in ("weight_decay", "warmup", "patience", "fanout", "checkpoint_seconds"):
            self._require(key, 0, math.inf, "a finite number from 0 up")
        for key in ("average", "label_smoothing"):
            self._require(key, 0, 1, "at least 0 and below 1")
        self._require("lr", math.ulp(0), math.inf, "positive and finite")
        require_choice(
            "train.schedule", self.schedule or "constant", ("constant", "cosine", "linear")
        )
        require_choice("train.feed", self.feed, FEEDS)

    def _require(self, key: str, least: float, limit: float, expected: str) -> None:
        value = getattr(self, key)
        require(f"train.{key}", value, value is None or least <= value < limit, expected)

    def resolved(self, model: Optimisation, rows: int) -> "ResolvedTrain":
        """This config with each `None` replaced by the model's default, or else the loop's."""
        defaults: dict[str, Any] = {
            "batch_size": _default_batch(rows),
            "decoupled_decay": False,
            "schedule": "constant",
            "warmup": 0,
            "average": 0.0,
            "label_smoothing": 0.0,
            "patience": 0,
            "eval_every": 1,
        } | {key: value for key, value in model._asdict().items() if value is not None}
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return ResolvedTrain(**defaults | given)

    def decisive(self) -> dict[str, Any]:
        """The keys that a run must keep in order to be continued."""
        free = ("epochs", "feed", "checkpoint_seconds")
        return {key: value for key, value in asdict(self).items() if key not in free}


@dataclass(kw_only=True)
class ResolvedTrain(TrainConfig):
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    decoupled_decay: bool
    schedule: str
    warmup: int
    average: float
    label_smoothing: float
    patience: int
    eval_every: int


def _default_batch(rows: int) -> int:
    return min(max(1 << (rows // _STEPS_AN_EPOCH).bit_length(), _MIN_BATCH), _MAX_BATCH)
