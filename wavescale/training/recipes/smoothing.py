"""Choosing a setting of Correct and Smooth on the validation nodes, and keeping it with the run."""

from typing import Any

from wavescale.common.folders import Folder
from wavescale.common.memory import Capacity
from wavescale.datasets.fingerprints import digest
from wavescale.executor import Executor
from wavescale.inference.correct_and_smooth import SMOOTHINGS, VOTES
from wavescale.inference.smoothed_outputs import RESULT, SMOOTH, objective_of, propagate_outputs
from wavescale.models import metrics
from wavescale.partitioning.attempt import open_attempt, spill_folder
from wavescale.partitioning.shards import write_shards
from wavescale.runs.model import TrainedModel
from wavescale.store import Store
from wavescale.store.examples import Examples
from wavescale.store.manifest import read_sealed, write_sealed


def try_smoothing(
    trained: TrainedModel,
    store: Store,
    train: Examples,
    valid: Examples,
    executor: Executor,
    memory: str | None,
    scratch: str | None,
    folder: Folder,
) -> tuple[float, dict[str, Any]]:
    """The best setting's validation score, and the JSON that finds its result in `folder` again."""
    task, objective = trained.task, objective_of(trained.task)
    key = digest(*(trained.weights[name].numpy() for name in sorted(trained.weights)))[:16]
    own, spills = folder / SMOOTH / key, spill_folder(folder / SMOOTH, scratch, executor)
    if not own.exists(RESULT):
        if not own.exists():
            spills.remove("")  # What an interrupted attempt left for other weights.
        smoothings = SMOOTHINGS + VOTES * objective.exclusive
        with open_attempt(own, spills, key) as attempt:
            results = propagate_outputs(
                attempt, trained, store, train, smoothings, executor, memory
            )
            labels, scores = metrics.truth(task, valid.values), {}
            for smoothing in smoothings:
                outputs = objective.scores(results.gather(smoothing.name, valid.nodes))
                verdicts = metrics.verdicts(task, outputs)
                scores[smoothing] = metrics.measure(task.metric, verdicts, labels).item()
            best = (max if metrics.better(task.metric, 1, 0) else min)(
                scores, key=scores.__getitem__
            )
            group = write_shards(results, executor, Capacity.measure(executor, memory), best.name)
            rows = results.store.manifest["rows"]
            result = {
                "setting": best._asdict(),
                "valid": scores[best],
                "rows": rows,
                "group": group,
            }
            write_sealed(own, RESULT, result)
    result = read_sealed(own, RESULT)
    return result["valid"], {"key": key, "setting": result["setting"]}


def discard_unused(folder: Folder, kept: dict[str, Any] | None) -> None:
    """Delete all results in `folder` but the one that `try_smoothing` described as `kept`."""
    for key in (folder / SMOOTH).names():
        if not kept or key != kept["key"]:
            (folder / SMOOTH).remove(key)
