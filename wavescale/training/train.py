"""From a store to a finished run."""

import time
from typing import Any

import torch

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.progress import EpochListener, listening, log
from wavescale.datasets.source import PARTS, Examples
from wavescale.executor import Executor
from wavescale.inference.answers import run_outputs
from wavescale.inference.calibration import can_calibrate
from wavescale.inference.label_inputs import Inputs
from wavescale.models.config import RankerConfig
from wavescale.models.objectives import Objective, objective_of
from wavescale.partitioning import compress_store
from wavescale.runs.claim import claim_run
from wavescale.runs.history import HistoryWriter
from wavescale.runs.run import METRICS_FILE, Run, open_run
from wavescale.store import Store, open_store
from wavescale.training.recipes.calibrating import calibrate
from wavescale.training.recipes.search import search_recipes
from wavescale.training.spec import RunSpec, run_record, stage_metrics
from wavescale.training.stage import Stage
from wavescale.training.task_summary import in_words, summarise_task
from wavescale.training.trainer import Trainer, data_shape


def train_run(
    spec: RunSpec, executor: Executor, on_epoch: EpochListener | None = None
) -> dict[str, Any]:
    """Train, continue, extend or reuse the run that `spec` describes, and return its metrics."""
    started = time.perf_counter()
    store = open_store(spec.store)
    if isinstance(spec.model, RankerConfig):
        from wavescale.training.link_run import train_link_run  # It loads Numba.

        return train_link_run(spec, store, executor, on_epoch)
    objective, parts = _read_split(store, spec.split)
    train, valid, test = parts.values()
    task = summarise_task(objective, parts, spec.test)
    log.info(in_words(task))
    store = compress_store(store, spec.components, executor, spec.memory, spec.scratch)
    record = run_record(spec, store, data_shape(store, objective.task, train, []))
    with claim_run(Folder(spec.run), record, spec.config, spec.overwrite) as claim:
        if claim is None:
            log.info("The run %s is finished, and is reused.", spec.run)
            return open_run(spec.run).metrics

        # Train the model, and the recipes on top of it. Validation chooses among them.
        resources = executor, spec.memory, spec.scratch
        trainer = Trainer(objective, train, valid, spec.train, spec.seed, claim, *resources)
        with listening(on_epoch):
            base = Stage("base", spec.model, store, train)
            chosen, report = search_recipes(trainer, base, spec.recipe)

        # Save the chosen model, calibrate it, and score it as `predict` would.
        claim.check()
        run = Run(claim.folder)
        chosen.model.save(run.folder)
        run.save_projection(store)
        HistoryWriter(run.folder, chosen.stage.name).write(chosen.history)
        run.adopt(chosen.model, report)
        inputs = Inputs(chosen.model, chosen.stage.store, train if report["smooth"] else None)
        outputs = run_outputs(run, inputs, valid.nodes, executor, spec.memory)
        scores = torch.cat([own for _, (own,) in outputs])
        if spec.recipe.select and can_calibrate(objective, valid.values):
            scores, calibration = calibrate(trainer, run, inputs.store, scores)
            report |= calibration
        metrics = {
            "metric": objective.task.metric,
            "valid": run.objective.report(run.objective.verdicts(scores), valid.values),
            "test": _score(run, inputs, test, executor, spec.memory) if spec.test else None,
            "task": task,
            "parameters": report["parameters"],
            "recipes": report,
        } | stage_metrics(trainer, chosen, started)
        run.folder.write_json(METRICS_FILE, metrics)  # It marks the run as finished.
    return open_run(spec.run).metrics


def _read_split(store: Store, split: int) -> tuple[Objective, dict[str, Examples]]:
    labels = store.required_labels()
    objective = objective_of(labels.task)
    parts = {name: objective.examples(labels.part(name, split)) for name in PARTS}
    if objective.exclusive and labels.task.outputs == 1:
        raise UserError(
            f"The labels have only one class, {labels.task.names[0]}, so there is nothing to "
            "learn. If a value that was read as no label is a class, such as -1 beside +1, add "
            "'data.missing_labels=[]'. Otherwise label some nodes of another class."
        )
    if not objective.count(parts["train"].values):
        raise UserError(f"Split {split} has no labelled training node: change the split.")
    if not objective.is_measurable(parts["valid"].values):
        metric = objective.formula
        needs = "both classes" if metric in ("rocauc", "ap", "f1") else "a label"
        seed = ", for instance with another data.seed" * labels.drawn
        raise UserError(
            f"The validation nodes must include {needs} for {metric}: change the split{seed}."
        )
    return objective, parts


def _score(
    run: Run, inputs: Inputs, examples: Examples, executor: Executor, memory: str | None
) -> float | None:
    """`None` where the labels do not define the metric, as when a split has no test nodes."""
    objective = run.objective
    if not objective.is_measurable(examples.values):
        return None
    outputs = run_outputs(run, inputs, examples.nodes, executor, memory)
    verdicts = torch.cat([objective.verdicts(scores) for _, (scores,) in outputs])
    return objective.report(verdicts, examples.values)
