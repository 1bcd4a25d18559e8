"""What is asked of a run, and what every kind of run records."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from wavescale.models.config import DataShape, ModelConfig, OwnModelConfig
from wavescale.store import Store
from wavescale.training.config import TrainConfig
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.stage import Fitted
from wavescale.training.trainer import Trainer


@dataclass
class RunSpec:
    """Everything that `train_run` needs."""

    store: str
    run: str
    model: ModelConfig
    split: int = 0
    train: TrainConfig = field(default_factory=TrainConfig)
    recipe: RecipeConfig = field(default_factory=RecipeConfig)
    seed: int = 0
    memory: str | None = None
    """The `memory=` key: the budget of each host."""
    scratch: str | None = None
    overwrite: bool = False
    test: bool = True
    """Whether to score the test nodes; a search for settings must not."""
    components: int | None = 0
    """Columns that an exact store is compressed to; 0 keeps all, and None leaves it to the data."""
    config: dict[str, Any] = field(default_factory=dict)
    """The command's resolved config, saved as RUN/config.json."""


def run_record(spec: RunSpec, store: Store, shape: DataShape) -> dict[str, Any]:
    """What identifies the run: run.json."""
    own = {"code": spec.model.code_digest()} if isinstance(spec.model, OwnModelConfig) else {}
    return {
        "store": store.base.location,
        "encoding": store.encoding,
        "bank": asdict(store.bank),
        "epochs": spec.train.epochs or spec.model.resolved(shape).optimisation(shape).epochs,
        "settings": {
            "store": {"fingerprint": store.fingerprint, "labels": store.label_fingerprint},
            "data": {"split": spec.split, "components": store.width("x") * store.compressed},
            "seed": spec.seed,
            "test": spec.test,
            "model": spec.model.saved(),
            "train": spec.train.decisive(),
            "recipe": spec.recipe.decisive(),
        }
        | own,
    }


def stage_metrics(trainer: Trainer, chosen: Fitted, started: float) -> dict[str, Any]:
    """What metrics.json says of the training. `started` is by `time.perf_counter`."""
    history = [record for stage in trainer.fitted for record in stage.history]
    seconds = {
        kind: sum(record[f"{kind}_seconds"] for record in history)
        for kind in ("load", "train", "eval")
    }
    return {
        "best_epoch": chosen.epoch,
        "epochs": len(chosen.history),
        "stage": chosen.stage.name,
        "model": chosen.model.config.saved(),
        "train": chosen.settings,
        "workers": trainer.executor.workers,
        "device": trainer.executor.device,
        "seconds": seconds | {"command": time.perf_counter() - started},
    }
