"""Choosing a setting of Correct and Smooth on the validation nodes, and keeping it with the run."""

from typing import Any

from wavescale.common.folders import Folder
from wavescale.common.memory import Capacity
from wavescale.datasets.fingerprints import digest
from wavescale.inference.correct_and_smooth import SMOOTHINGS, VOTES, Smoothing
from wavescale.inference.smoothed_outputs import RESULT, SMOOTH, propagate_outputs
from wavescale.models.objectives import Objective
from wavescale.partitioning.attempt import open_attempt, spill_folder
from wavescale.partitioning.shards import write_shards
from wavescale.runs.model import TrainedModel
from wavescale.store import Store
from wavescale.store.manifest import read_sealed, write_sealed
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.trainer import Trainer


def smoothings(recipe: RecipeConfig, objective: Objective, reads_labels: bool) -> list[Smoothing]:
    """The settings to compare. Unless all are asked for, those that take the fewest hops."""
    votes = VOTES * objective.exclusive
    if recipe.smooth or recipe.is_thorough:
        return SMOOTHINGS + votes
    return votes if reads_labels else [way for way in SMOOTHINGS if not way.correct]


def try_smoothing(
    trainer: Trainer, trained: TrainedModel, store: Store, ways: list[Smoothing], folder: Folder
) -> tuple[float, dict[str, Any]]:
    """The best setting's validation score, and the JSON that finds its result in `folder` again."""
    objective, executor, memory = trainer.objective, trainer.executor, trainer.memory
    key = digest(*(trained.weights[name].numpy() for name in sorted(trained.weights)))[:16]
    own, spills = folder / SMOOTH / key, spill_folder(folder / SMOOTH, trainer.scratch, executor)
    if not own.exists(RESULT):
        if not own.exists():
            spills.remove("")  # What an interrupted attempt left for other weights.
        nodes, labels = trainer.valid
        with open_attempt(own, spills, key) as attempt:
            results = propagate_outputs(
                attempt, trained, store, trainer.train, ways, executor, memory
            )
            valid = {
                way: objective.measure(objective.scores(results.gather(way.name, nodes)), labels)
                for way in ways
            }
            best = objective.best(valid)
            group = write_shards(results, executor, Capacity.measure(executor, memory), best.name)
            files = {"rows": results.store.manifest["rows"], "group": group}
            write_sealed(own, RESULT, {"setting": best._asdict(), "valid": valid[best], **files})
    result = read_sealed(own, RESULT)
    return result["valid"], {"key": key, "setting": result["setting"]}


def discard_unused(folder: Folder, kept: dict[str, Any] | None) -> None:
    """Delete all results in `folder` but the one that `try_smoothing` described as `kept`."""
    for key in (folder / SMOOTH).names():
        if not kept or key != kept["key"]:
            (folder / SMOOTH).remove(key)
