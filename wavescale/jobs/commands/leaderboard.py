"""`wavescale leaderboard`: OGB's protocol of several runs on one store."""

import statistics
from collections.abc import Iterator
from typing import Any

from wavescale.common.claims import Output
from wavescale.common.folders import Folder
from wavescale.common.progress import log, track
from wavescale.distributed import open_executor
from wavescale.executor import Executor
from wavescale.jobs.commands import series, submission_form
from wavescale.jobs.commands.stores import training_store
from wavescale.jobs.commands.train import run_spec
from wavescale.jobs.config.schemas import LeaderboardConfig
from wavescale.jobs.config.words import changed_settings
from wavescale.store import Store
from wavescale.training import RunSpec, train_run

MARKER = "leaderboard.json"
_SEEDS, _SEEDS_OF_PAPERS100M = 10, 3
_LEADERBOARD = Output("leaderboard", MARKER, r"(metrics|submission)\.json|results\.md|seed-\d+")


def run(config: LeaderboardConfig) -> dict[str, Any]:
    folder = Folder(str(config.run))
    ranges = submission_form.tuned_ranges(config.tuning)
    with _LEADERBOARD.reserve(folder):
        return _fill(folder, config, ranges)


def _fill(folder: Folder, config: LeaderboardConfig, ranges: dict[str, str]) -> dict[str, Any]:
    with open_executor(config, config.memory) as executor:
        store = training_store(config, executor)
        hardware = _begin(folder, config, executor)
        specs = _specs(config, store, folder)
        runs = []
        trained = track(_train_all(specs, executor), "Runs", len(specs), "run")
        for spec, metrics in zip(specs, trained, strict=True):
            runs.append(metrics | {"seed": spec.seed, "split": spec.split, "run": spec.run})
            log.info(f"Seed {spec.seed}: valid {metrics['valid']:.4f}, test {_shown(metrics)}.")
    summary = _summary(runs)
    if config.overwrite:  # Only now, so that a failed command loses no finished run.
        _LEADERBOARD.clear(folder, but={f"seed-{spec.seed}" for spec in specs})
    settings = changed_settings(config, LeaderboardConfig) | {"seeds": len(runs)}
    submission = submission_form.fill(config, store, summary, settings, ranges, hardware)
    folder.write_json("submission.json", submission)
    folder.write_bytes("results.md", submission_form.markdown(submission, summary).encode())
    folder.write_json("metrics.json", summary)
    return summary | {"runs": len(runs), "results": str(folder / "results.md")}


def _begin(folder: Folder, config: LeaderboardConfig, executor: Executor) -> str:
    """Mark the folder, and return the hardware that its runs were begun on."""
    if config.overwrite or not folder.exists(MARKER):
        (hardware,) = executor.map(submission_form.describe_hardware, [executor.device])
        folder.write_json(MARKER, {"hardware": hardware})
    return folder.read_json(MARKER)["hardware"]


def _specs(config: LeaderboardConfig, store: Store, folder: Folder) -> list[RunSpec]:
    splits = len(series.training_labels(store).splits) if config.all_splits else 1
    seeds = _SEEDS_OF_PAPERS100M if store.name == "ogbn-papers100M" else _SEEDS
    specs = []
    for index in range(config.seeds or (splits if splits > 1 else seeds)):
        one = series.repetition(config, index, splits)
        one.run = str(folder / f"seed-{one.seed}")
        specs.append(run_spec(one, str(store.location)))
    return specs


def _train_all(specs: list[RunSpec], executor: Executor) -> Iterator[dict[str, Any]]:
    """A run to a worker, unless that would leave half of the workers idle."""
    if 1 < executor.workers < 2 * len(specs):
        return executor.map(series.Slot.of(executor).train, specs)
    return (train_run(spec, executor) for spec in specs)


def _shown(metrics: dict[str, Any]) -> str:
    return "none" if metrics["test"] is None else f"{metrics['test']:.4f}"


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    summary = {"metric": runs[0]["metric"]}
    for part in ("valid", "test"):
        scores = [run[part] for run in runs if run[part] is not None]
        summary[part] = statistics.fmean(scores) if scores else None
        summary[f"{part}_std"] = statistics.stdev(scores) if len(scores) > 1 else None
    kept = ("seed", "split", "valid", "test", "parameters", "run")
    return summary | {
        "parameters": max(run["parameters"] for run in runs),
        "runs": [{key: run[key] for key in kept} for run in runs],
    }
