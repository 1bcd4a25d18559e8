"""From a store to a finished run."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from wavescale.common.folders import Folder
from wavescale.common.progress import log
from wavescale.datasets.source import Task
from wavescale.executor import Executor
from wavescale.inference.predict import run_outputs
from wavescale.models import metrics
from wavescale.runs.claim import claim_run
from wavescale.runs.history import HistoryWriter
from wavescale.runs.run import METRICS_FILE, Run
from wavescale.store import Store, open_store
from wavescale.store.examples import Examples, read_split
from wavescale.training.recipes.search import apply_recipes
from wavescale.training.spec import RunSpec
from wavescale.training.trainer import Trainer, data_shape, decisive


def train_run(
    spec: RunSpec, executor: Executor, on_epoch: Callable[[int, float], None] | None = None
) -> dict[str, Any]:
    """Train, continue, extend or reuse the run that `spec` describes, and return its metrics.

    Rank 0 calls `on_epoch(epoch, valid)` after each validation; it may raise to end the run.
    """
    started = time.perf_counter()
    store, run = open_store(spec.store), Run(Folder(spec.run))
    task, parts = read_split(store, spec.split)
    record = _record(spec, store, task, len(parts["train"].nodes))
    with claim_run(run.folder, record, spec.config, spec.overwrite) as claim:
        if claim is None:
            log.info("The run %s is finished, and is reused.", run.folder)
            return run.metrics
        session = Trainer(
            spec, store, executor, claim, task, parts["train"], parts["valid"], on_epoch
        )
        fitted, run.report = apply_recipes(session)
        claim.check()
        fitted.model.save(run.folder)
        HistoryWriter(run.folder, fitted.stage.name).write(fitted.history)
        scored_store = fitted.stage.store or store
        scores = {
            part: _score(run, scored_store, parts[part], executor, spec.memory)
            for part in (("valid", "test") if spec.test else ("valid",))
        }
        history = [record for stage in session.fitted for record in stage.history]
        seconds = {
            kind: sum(record[f"{kind}_seconds"] for record in history)
            for kind in ("load", "train", "eval")
        }
        result = {
            "metric": task.metric,
            "valid": scores["valid"],
            "test": scores.get("test"),
            "best_epoch": fitted.epoch,
            "epochs": len(fitted.history),
            "parameters": run.report["parameters"],
            "stage": fitted.stage.name,
            "model": asdict(fitted.model.config),
            "train": fitted.settings,
            "recipes": run.report,
            "workers": executor.workers,
            "device": executor.device,
            "seconds": seconds | {"command": time.perf_counter() - started},
        }
        run.folder.write_json(METRICS_FILE, result)
    return run.metrics


def _record(spec: RunSpec, store: Store, task: Task, train_rows: int) -> dict[str, Any]:
    shape = data_shape(store, task, train_rows, [])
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
            "model": asdict(spec.model),
            "train": decisive(spec.train),
            "recipe": asdict(spec.recipe),
        },
    }


def _score(
    run: Run, store: Store, examples: Examples, executor: Executor, memory: str | None
) -> float | None:
    """`None` where the labels do not define the metric, as when a split has no test nodes."""
    task = run.model.task
    labels = metrics.truth(task, examples.values)
    if math.isnan(metrics.measure(task.metric, torch.zeros_like(labels), labels)):
        return None
    outputs = run_outputs(run, run.model, store, examples.nodes, executor, memory)
    found = torch.cat([metrics.verdicts(task, scores) for _, (scores,) in outputs])
    return metrics.final_score(task, found, labels)
