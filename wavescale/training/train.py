"""From a store to a finished run."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.progress import EpochListener, listening, log
from wavescale.datasets.source import PARTS, Examples
from wavescale.executor import Executor
from wavescale.inference.predict import run_outputs
from wavescale.models.config import ModelConfig, OwnModelConfig
from wavescale.models.metrics import final_score
from wavescale.models.objectives import Objective, objective_of
from wavescale.runs.claim import claim_run
from wavescale.runs.history import HistoryWriter
from wavescale.runs.run import METRICS_FILE, Run
from wavescale.store import Store, open_store
from wavescale.training.config import TrainConfig
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.search import search_recipes
from wavescale.training.stage import Stage
from wavescale.training.trainer import Trainer, data_shape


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
    config: dict[str, Any] = field(default_factory=dict)
    """The command's resolved config, saved as RUN/config.json."""


def train_run(
    spec: RunSpec, executor: Executor, on_epoch: EpochListener | None = None
) -> dict[str, Any]:
    """Train, continue, extend or reuse the run that `spec` describes, and return its metrics."""
    started = time.perf_counter()
    store, run = open_store(spec.store), Run(Folder(spec.run))
    objective, (train, valid, test) = _read_split(store, spec.split)
    record = _record(spec, store, objective, len(train.nodes))
    with claim_run(run.folder, record, spec.config, spec.overwrite) as claim, listening(on_epoch):
        if claim is None:
            log.info("The run %s is finished, and is reused.", run.folder)
            return run.metrics

        # Train the model, and the recipes on top of it. Validation chooses among them.
        resources = executor, spec.memory, spec.scratch
        trainer = Trainer(objective, train, valid, spec.train, spec.seed, claim, *resources)
        base = Stage("base", spec.model, store, train)
        chosen, run.report = search_recipes(trainer, base, spec.recipe)

        # Save the chosen model, score it as `predict` would, and mark the run as finished.
        claim.check()
        chosen.model.save(run.folder)
        HistoryWriter(run.folder, chosen.stage.name).write(chosen.history)
        run.model, scoring = chosen.model, (chosen.stage.store, executor, spec.memory)
        history = [record for stage in trainer.fitted for record in stage.history]
        seconds = {
            kind: sum(record[f"{kind}_seconds"] for record in history)
            for kind in ("load", "train", "eval")
        }
        metrics = {
            "metric": objective.task.metric,
            "valid": _score(run, valid, *scoring),
            "test": _score(run, test, *scoring) if spec.test else None,
            "best_epoch": chosen.epoch,
            "epochs": len(chosen.history),
            "parameters": run.report["parameters"],
            "stage": chosen.stage.name,
            "model": chosen.model.config.saved(),
            "train": chosen.settings,
            "recipes": run.report,
            "workers": executor.workers,
            "device": executor.device,
            "seconds": seconds | {"command": time.perf_counter() - started},
        }
        run.folder.write_json(METRICS_FILE, metrics)
    return run.metrics


def _read_split(store: Store, split: int) -> tuple[Objective, tuple[Examples, ...]]:
    labels = store.required_labels()
    objective = objective_of(labels.task)
    train, valid, test = (labels.part(name, split) for name in PARTS)
    if not objective.count(train.values):
        raise UserError(f"Split {split} has no labelled training node: change the split.")
    if not objective.is_measurable(valid.values):
        metric = labels.task.metric
        needs = "both classes" if metric == "rocauc" else "a label"
        raise UserError(
            f"The validation nodes must include {needs} for {metric}: change the split."
        )
    return objective, (train, valid, test)


def _record(spec: RunSpec, store: Store, objective: Objective, train_rows: int) -> dict[str, Any]:
    """What identifies the run: run.json."""
    shape = data_shape(store, objective.task, train_rows, [])
    own = {"code": spec.model.code_digest()} if isinstance(spec.model, OwnModelConfig) else {}
    return {
        "store": store.location,
        "encoding": store.encoding,
        "bank": asdict(store.bank),
        "epochs": spec.train.epochs or spec.model.resolved(shape).optimisation(shape).epochs,
        "settings": {
            "store": {"fingerprint": store.fingerprint, "labels": store.label_fingerprint},
            "data": {"split": spec.split},
            "seed": spec.seed,
            "test": spec.test,
            "model": spec.model.saved(),
            "train": spec.train.decisive(),
            "recipe": asdict(spec.recipe),
        }
        | own,
    }


def _score(
    run: Run, examples: Examples, store: Store, executor: Executor, memory: str | None
) -> float | None:
    """`None` where the labels do not define the metric, as when a split has no test nodes."""
    objective = run.model.objective
    if not objective.is_measurable(examples.values):
        return None
    outputs = run_outputs(run, run.model, store, examples.nodes, executor, memory)
    verdicts = torch.cat([objective.verdicts(scores) for _, (scores,) in outputs])
    return final_score(objective.task, verdicts, objective.truth(examples.values))
