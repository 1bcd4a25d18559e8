"""`wavescale train`."""

from typing import Any

from wavescale.distributed import open_executor
from wavescale.folders import Folder
from wavescale.jobs.compose import as_dict
from wavescale.jobs.config import TrainCommandConfig
from wavescale.jobs.stores import training_store
from wavescale.training import RunSpec, train_run


def run(config: TrainCommandConfig) -> dict[str, Any]:
    with open_executor(config, config.memory) as executor:
        store = training_store(config, executor)
        return train_run(run_spec(config, str(store.location)), executor)


def run_spec(config: TrainCommandConfig, store: str) -> RunSpec:
    """The run that `config` describes, on the store at that location."""
    return RunSpec(
        store=store,
        run=str(Folder(str(config.run))),
        model=config.model,
        split=config.split,
        train=config.train,
        recipe=config.recipe,
        seed=config.seed,
        memory=config.memory,
        scratch=config.scratch,
        overwrite=config.overwrite,
        config=as_dict(config),
    )
