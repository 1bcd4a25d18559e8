"""From a command's `data=`, `store=` and `cache=` to a source and a store."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from wavescale import datasets, partitioning
from wavescale.common.errors import UnreadableError, UserError
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
from wavescale.common.resources import memory_budget
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig
from wavescale.jobs.commands.cache import record_use, stores_folder, temporary_store
from wavescale.jobs.commands.default_store import wanted_components, without_needless_work
from wavescale.jobs.config.compose import as_dict
from wavescale.jobs.config.schemas import GraphConfig, RunConfig, TrainCommandConfig
from wavescale.models.config import OwnModelConfig
from wavescale.runs.run import Run
from wavescale.store import Store, open_store
from wavescale.store.describe import require_intact
from wavescale.store.manifest import MANIFEST

STORE_KEYS = ("data", "store", "cache", "bank", "partition", "keep", "halo", "unlabelled")
"""The keys that decide which store a command trains from."""


@contextmanager
def open_graph(
    config: GraphConfig,
    data: datasets.DataConfig | None = None,
    encoding: dict[str, Any] | None = None,
    executor: Executor | None = None,
) -> Iterator[datasets.Source]:
    """The source of `data`, by default the command's, with a scratch folder while it is in use."""
    data = data or config.data
    assert data is not None
    with temporary_folder(config.scratch) as scratch:
        settings = data, scratch, memory_budget(config.memory), encoding
        if config.graph is None:
            yield datasets.open_source(*settings, executor)
        else:
            yield datasets.from_memory(config.graph, *settings, executor)


def ensure_store(
    config: RunConfig,
    source: datasets.Source,
    executor: Executor,
    like: dict[str, Any] | None = None,
    replacement: str | None = None,
    builder: Callable[..., Store] | None = None,
) -> Store:
    """The store of `source`, at `store=` or in the cache. One that is still right is reused.

    With `overwrite`, one of other data or settings is replaced, or left for `replacement`.
    """
    cache = stores_folder(config.cache)
    location = config.store or str(cache / partitioning.store_key(source, config, like))
    build = partial(
        builder or partitioning.build_store, source, config, location, executor, like=like
    )
    if not (config.overwrite and Folder(location).exists(MANIFEST)):
        return build(overwrite=False)
    with suppress(UnreadableError):
        if not partitioning.store_changes(store := open_store(location), source, config, like):
            require_intact(store)
            return build(overwrite=False)
        if replacement:
            (moved := copy.copy(config)).store = replacement
            return ensure_store(moved, source, executor, like, builder=builder)
    return build(overwrite=True)


def training_store(
    config: TrainCommandConfig, executor: Executor, replacement: str | None = None
) -> Store:
    """The store to train from: opened, or precomputed with the rows that the model needs."""
    if isinstance(config.model, OwnModelConfig):
        config.model.module_class()  # A mistake there should not wait for the precomputing.
    if config.store and not config.has_source:
        store = open_store(config.store)
        _refuse_other_bank(config.bank, store)
        fixed = {"components": store.width("x")} if store.compressed else {}
        for key, stored in (fixed | {"normalize": store.encoding["normalize"]}).items():
            if (asked := getattr(config.data, key, None)) not in (None, stored):
                raise UserError(
                    f"data.{key}={asked} is asked for, by you or by the preset, but "
                    f"{store.location} was made with {stored}. Precompute another store, or add "
                    f"data.{key}={stored}."
                )
        return store
    make = _link_store if config.predicts_links else _node_store
    store = make(config, executor, replacement)
    if not config.store:
        record_use(store, config.data)
    return store


def _link_store(config: TrainCommandConfig, executor: Executor, replacement: str | None) -> Store:
    from wavescale.jobs.commands.link_stores import build_links, for_links, open_links

    with open_links(config, config.data, config.graph, executor) as source:
        return ensure_store(for_links(config), source, executor, None, replacement, build_links)


def _node_store(config: TrainCommandConfig, executor: Executor, replacement: str | None) -> Store:
    settings = replace(config)
    if config.halo is None and config.model.needs_halo:
        settings.halo = 1
    if config.keep is None and not config.model.from_store:
        settings.keep = "all"
    # A named store stays exact unless the user asks: other models and programs may read it.
    components = (config.components or 0) if config.store else wanted_components(config)
    with open_graph(config, executor=executor) as exact:
        source = datasets.compressed(exact, components, config.memory)
        settings = without_needless_work(settings, source)
        return ensure_store(settings, source, executor, replacement=replacement)


def snapshot_place(config: RunConfig, temporary: Path, executor: Executor, stack: ExitStack) -> str:
    """For a store that lasts as long as `stack`. Its spills go with it: it is never continued."""
    config.scratch = str(temporary)
    if config.cache or not executor.local:  # Other hosts see only the cache.
        return str(stack.enter_context(temporary_store(stores_folder(config.cache))))
    return str(temporary / "store")


def own_store(run: Run, moved_to: str | None) -> Store | None:
    """The run's store, fit to predict from, or None if that is gone, damaged or replaced."""
    location = moved_to or run.store
    with suppress(UnreadableError):
        if Folder(location).exists(MANIFEST):
            store = open_store(location)
            labelled = run.label_fingerprint in store.labellings
            labelled = labelled or (run.finished and not run.reads_labels)
            projection = store.encoding.get("projection")
            alike = projection in (None, run.encoding.get("projection"))
            if run.trained_on(store) and labelled and alike:
                return as_trained(run, store)
    return None


def as_trained(run: Run, store: Store) -> Store:
    """`store` with the run's labels, if it is the run's own; later commands may have set others."""
    own = run.trained_on(store) and run.label_fingerprint in store.labellings
    return store.with_labels(run.label_fingerprint) if own else store


def _refuse_other_bank(asked: BankConfig, store: Store) -> None:
    stored, default = as_dict(store.bank), as_dict(BankConfig())
    for key, value in as_dict(asked).items():
        if value not in (stored[key], default[key]):
            raise UserError(
                f"bank.{key}={value} is asked for, but {store.location} was made with "
                f"bank.{key}={stored[key]}. Precompute another store, or set bank.{key} to match."
            )
