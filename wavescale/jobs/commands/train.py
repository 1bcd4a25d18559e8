"""`wavescale train`."""

from contextlib import nullcontext
from typing import Any

from wavescale.common.folders import Folder
from wavescale.distributed import open_executor
from wavescale.jobs.commands.default_store import wanted_components
from wavescale.jobs.commands.earlier_runs import store_of_earlier_release
from wavescale.jobs.commands.store_replacement import store_for_training
from wavescale.jobs.config.compose import as_dict, flatten, nested
from wavescale.jobs.config.paths import with_absolute_paths
from wavescale.jobs.config.schemas import TrainCommandConfig
from wavescale.jobs.summary import Summary, readable
from wavescale.training import RunSpec, train_run

_HEADLINE = ("metric", "valid", "test", "best_epoch", "epochs", "parameters")


def run(config: TrainCommandConfig) -> dict[str, Any]:
    with open_executor(config, config.memory) as executor:
        earlier = store_of_earlier_release(config, _resolved(config))
        with nullcontext(earlier) if earlier else store_for_training(config, executor) as store:
            metrics = train_run(run_spec(config, str(store.location)), executor, config.on_epoch)
    headline = {key: metrics[key] for key in _HEADLINE}
    if baseline := dict(metrics.get("baseline", {})):
        headline |= {"ranker": metrics["scores"], baseline.pop("name"): baseline}
    headline |= {"constant guess": metrics.get("task", {}).get("constant"), "run": config.run}
    return Summary(metrics, text=readable(headline))


def run_spec(config: TrainCommandConfig, store: str) -> RunSpec:
    """The run that `config` describes, on the store at that location."""
    return RunSpec(
        store=store,
        run=str(Folder(str(config.run))),
        model=config.model,
        split=config.split,
        components=wanted_components(config) if config.store else 0,  # The cache has done it.
        train=config.train,
        recipe=config.recipe,
        seed=config.seed,
        memory=config.memory,
        scratch=config.scratch,
        overwrite=config.overwrite,
        config=_resolved(config),
    )


def _resolved(config: TrainCommandConfig) -> dict[str, Any]:
    saved = with_absolute_paths(as_dict(config))
    if saved["data"]:
        saved |= nested(with_absolute_paths(flatten({"data": saved["data"]})))
    return saved
