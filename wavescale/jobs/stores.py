"""From a command's `data=`, `store=` and `cache=` to a source and a store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavescale import datasets, partitioning
from wavescale.errors import UserError
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig
from wavescale.folders import Folder
from wavescale.jobs.compose import as_dict
from wavescale.jobs.config import GraphConfig, RunConfig, TrainCommandConfig
from wavescale.partitioning.config import StoreConfig
from wavescale.resources import cache_folder, memory_budget, scratch_folder


@contextmanager
def open_graph(
    config: GraphConfig, encoding: dict[str, Any] | None = None
) -> Iterator[datasets.Source]:
    """The source that `data=` names, with a scratch folder for as long as it is in use."""
    assert config.data is not None
    parent = scratch_folder(config.scratch)
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="source-", dir=parent) as scratch:
        settings = config.data, Path(scratch), memory_budget(config.memory), encoding
        if config.graph is None:
            yield datasets.open_source(*settings)
        else:
            yield datasets.from_memory(config.graph, *settings)


def store_location(config: RunConfig, source: datasets.Source, settings: StoreConfig) -> str:
    """`store=`, or else a folder of the cache that is named after the store's contents."""
    cache = Folder(config.cache) if config.cache else Folder(cache_folder() / "stores")
    return config.store or str(cache / partitioning.store_key(source, settings))


def training_store(config: TrainCommandConfig, executor: Executor) -> partitioning.Store:
    """The store to train from: opened, or precomputed with the rows that the model needs."""
    if config.store and not config.has_source:
        store = partitioning.open_store(config.store)
        _refuse_other_bank(config.bank, store)
        return store
    settings = replace(config)
    if config.halo is None and config.model.needs_halo:
        settings.halo = 1
    if config.keep is None and not config.model.from_store:
        settings.keep = "all"
    with open_graph(config) as source:
        location = store_location(config, source, settings)
        return partitioning.build_store(source, settings, location, executor, config.overwrite)


def _refuse_other_bank(asked: BankConfig, store: partitioning.Store) -> None:
    stored, default = as_dict(store.bank), as_dict(BankConfig())
    for key, value in as_dict(asked).items():
        if value not in (stored[key], default[key]):
            raise UserError(
                f"bank.{key}={value} is asked for, but {store.location} was made with "
                f"bank.{key}={stored[key]}. Precompute another store, or set bank.{key} to match."
            )
