"""Replacing a store that a finished run still needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from wavescale.common.folders import Folder
from wavescale.executor import Executor
from wavescale.jobs.commands.stores import own_store, training_store
from wavescale.jobs.config.schemas import TrainCommandConfig
from wavescale.partitioning.build import adopt_store
from wavescale.runs.run import METRICS_FILE, RUN_FILE, Run
from wavescale.store import Store

_STAGED = ".wavescale-next"


@contextmanager
def store_for_training(config: TrainCommandConfig, executor: Executor) -> Iterator[Store]:
    """`training_store`, but the store of a run that is being overwritten lasts as long as the run.

    The new one is built inside it, and takes its place once the new run is finished.
    """
    run = Run(Folder(str(config.run)))
    replaces = config.overwrite and config.store and config.has_source
    old = own_store(run, config.store) if replaces and run.folder.exists(METRICS_FILE) else None
    if old is None:
        yield training_store(config, executor)
        return
    store = training_store(config, executor, replacement=str(old.folder / _STAGED))
    yield store
    if store.location != old.location:
        adopt_store(old.folder, store, config.scratch)
        run.folder.write_json(RUN_FILE, Run(run.folder).record | {"store": old.location})
    old.folder.remove(_STAGED)
