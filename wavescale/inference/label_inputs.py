"""Which of a run's models answers on a store, and with which of that store's labels."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from wavescale.channels.plan import ChannelPlan
from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.source import Examples
from wavescale.executor import Executor
from wavescale.inference.outputs import model_scores
from wavescale.inference.snapshot_labels import training_labels
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import Run
from wavescale.store import Store

_SIMILAR_SHARE = 0.8
"""Of the labelled share that a run trained with. Below it, its recipes must prove themselves."""
_NEGLIGIBLE = 0.005
_FEWEST_COMPARED, _MOST_COMPARED, _RESAMPLES = 50, 20_000, 40


@dataclass(frozen=True)
class Inputs:
    trained: TrainedModel
    store: Store
    """With the channels that the model reads."""
    smoothing: Examples | None = None
    """The labels for Correct and Smooth, if the run has it and they are enough."""


def has_enough_labels(model: TrainedModel, labels: int, nodes: int) -> bool:
    return labels / nodes >= _SIMILAR_SHARE * model.shape.train_rows / model.shape.num_nodes


def prepare(
    run: Run, store: Store, executor: Executor, memory: str | None, scratch: str | None = None
) -> Inputs:
    """Label channels and smoothing come from the store's own training labels.

    A model that learned from many labels is misled by few. Then, unless the store's labels show
    otherwise, the run's model from before the label channels stands in, and nothing is smoothed.
    """
    plan, model, stand_in = (
        ChannelPlan(**run.report["channels"]),
        run.model,
        run.model_without_labels,
    )
    train = training_labels(run, store) if run.reads_labels else None
    known = 0 if train is None else len(train.nodes)
    enough = has_enough_labels(model, known, store.num_nodes)
    few = f"{store.name} has {known:,} training labels of the run's kind, which is too few"
    lacking = [] if train is None or run.has_labels_of(store) else _lacking_classes(run, train)
    if lacking:
        enough, few = False, f"{store.name} has too few labels of the class {listing(lacking)}"
    if plan.hops and not known and not stand_in:
        raise UserError(
            f"The run's model reads training labels, and {store.name} has none of that kind: give "
            "it labels, or train with recipe.labels=false."
        )
    if enough or not stand_in or (not lacking and known >= _FEWEST_COMPARED):
        grown = plan.add_to(store, model.task, train, executor, memory, scratch)[0]
        if enough or not stand_in or _is_better(model, stand_in, grown, train, executor, memory):
            if run.report["smooth"] and not enough:
                log.warning("%s for Correct and Smooth: it is left out.", few)
            return Inputs(model, grown, train if enough and run.report["smooth"] else None)
    log.warning("%s: predicting with the model that was trained without them.", few)
    return Inputs(stand_in, store)


def _lacking_classes(run: Run, known: Examples) -> list[str]:
    """Those that the labels hardly name, if losing them costs more than labels gained in training.

    Labels that leave a class out argue against it everywhere, and cannot show that themselves.
    """
    objective, task = run.model.objective, run.model.task
    if not objective.exclusive:
        return []
    now = np.bincount(known.values, minlength=task.outputs) / len(known.values)
    # Runs of format 1 do not record their counts, so only a class that is absent is noticed.
    counts = np.array(run.metrics.get("task", {}).get("counts") or now + (now == 0) / task.outputs)
    then = counts / counts.sum()
    lacking = np.flatnonzero(now < then / 2)
    weights = then if objective.formula == "accuracy" else np.full(task.outputs, 1 / task.outputs)
    cost = (weights[lacking] * (1 - now[lacking] / then[lacking])).sum()
    kept = [stage for stage in run.report["tried"] if stage["kept"]]
    before = [*takewhile(lambda stage: stage["name"] not in ("labels", "smooth"), kept)]
    without = run.report.get("valid_without_labels") or (before or kept[-1:])[-1]["valid"]
    gain = kept[-1]["valid"] - without
    return [str(task.names[at]) for at in lacking] if cost > gain + _NEGLIGIBLE else []


def _is_better(
    model: TrainedModel,
    other: TrainedModel,
    store: Store,
    known: Examples | None,
    executor: Executor,
    memory: str | None,
) -> bool:
    """Beyond doubt, on the `known` labels. They are fair to use: no node hears its own."""
    assert known is not None
    rows = np.flatnonzero(store.complete | np.isin(known.nodes, store.targets))
    rows, objective = rows[:: len(rows) // _MOST_COMPARED + 1], model.objective
    if len(rows) < _FEWEST_COMPARED:
        return False
    nodes = known.nodes[rows]
    scores = [model_scores(each, store, nodes, executor, memory) for each in (model, other)]
    draws = np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))
    return all(
        objective.better(
            *(objective.measure(each[draw], known.values[rows][draw]) for each in scores)
        )
        for draw in draws
    )
