"""From a finished run to its store, which is made again if the cache has lost it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product

from wavescale.common.cache import without_downloads
from wavescale.common.errors import InfeasibleError, UnreadableError, UserError
from wavescale.common.folders import Folder
from wavescale.common.progress import log
from wavescale.datasets import CompressedSource, DataConfig, Source, compressed_like
from wavescale.datasets.compression.fitting import request_digest
from wavescale.executor import Executor, InProcess
from wavescale.filters.config import BankConfig
from wavescale.jobs.commands.cache import record_use, source_words, stores_folder
from wavescale.jobs.commands.recorded_source import (
    open_as_trained,
    recorded_data,
    require_plain_locations,
)
from wavescale.jobs.commands.stores import as_trained, own_store
from wavescale.partitioning import PartitionConfig, StoreConfig, build_store, store_key
from wavescale.runs.run import Run
from wavescale.store import Store, open_store
from wavescale.store.manifest import MANIFEST


def run_store(
    run: Run,
    moved_to: str | None = None,
    *,
    needs_labels: bool = True,
    cache: str | None = None,
    config: StoreConfig | None = None,
    executor: Executor | None = None,
) -> Store:
    """The store that `run` was trained on, with the labels and splits that it had then.

    One that was cached and is gone is rebuilt in `cache`, by default the run's; `config` gives
    `memory` and `scratch` for that. Label channels, directed channels and a compressed copy are
    added by what reads them: `prepare` and `as_encoded`.
    """
    if moved_to or not run.store_key:
        return _named_store(run, moved_to or run.store, needs_labels)
    store = present_store(run, cache)
    if store and (run.label_fingerprint in store.labellings or not needs_labels):
        return store
    return _rebuilt(run, _cached_at(run, cache), config or StoreConfig(), executor or InProcess())


def present_store(run: Run, cache: str | None) -> Store | None:
    """`own_store`, where it was or where it has been rebuilt. This counts as a use."""
    if not run.store_key:
        return own_store(run, None)
    if store := own_store(run, None) or own_store(run, _cached_at(run, cache).location):
        record_use(store)
    return store


def _cached_at(run: Run, cache: str | None) -> Folder:
    """A run that named no cache takes this machine's."""
    return stores_folder(cache or run.config.get("cache")) / str(run.store_key)


def _named_store(run: Run, location: str, needs_labels: bool) -> Store:
    """A folder of the user's is never written unasked."""
    maker = "train" if recorded_data(run) else "precompute"
    remedy = f"Name its new place with store=, or repeat the {maker} command to make it again."
    if not Folder(location).exists():
        raise UserError(
            f"The store of {run.folder} is not at {location}, and a store= of your own is not "
            f"rebuilt. {remedy}"
        )
    store = open_store(location)
    if not run.trained_on(store):
        raise UserError(f"{location} is not the store that {run.folder} trained on. {remedy}")
    if needs_labels and run.label_fingerprint not in store.labellings:
        raise UserError(f"{location} no longer has the labels of {run.folder}. {remedy}")
    return as_trained(run, store)


def _rebuilt(run: Run, folder: Folder, config: StoreConfig, executor: Executor) -> Store:
    lost, data = f"The cache no longer has the store of {run.folder}", recorded_data(run)
    if data is None or data.name == "memory":
        raise UserError(
            f"{lost}, and its graph was given in memory. Repeat the train call to make the store "
            "again, or give predict the graph with data=."
        )
    with ExitStack() as stack:
        try:
            prepare = _links_as_trained if run.predicts_links else _nodes_as_trained
            build = prepare(run, data, config, executor, stack)
        except InfeasibleError:
            raise
        except (UserError, FileNotFoundError) as error:
            raise UserError(
                f"{lost}, and it cannot be rebuilt from {source_words(data)}. {error}\n"
                "Put back what it was trained on, give predict a graph with data=, or repeat the "
                "train command, with overwrite=true if the graph has changed."
            ) from error
        log.info("%s: rebuilding it.", lost)
        store = build(folder.location, executor, _is_damaged(folder))
    record_use(store, data)
    return store


def _nodes_as_trained(
    run: Run, data: DataConfig, config: StoreConfig, executor: Executor, stack: ExitStack
) -> Callable[..., Store]:
    source = stack.enter_context(open_as_trained(run, data, config, executor))
    source = _compressed_as_trained(run, source, data.components)
    return partial(
        build_store, source, _settings_as_trained(run, source, config), like=run.encoding
    )


def _links_as_trained(
    run: Run, data: DataConfig, config: StoreConfig, executor: Executor, stack: ExitStack
) -> Callable[..., Store]:
    from wavescale.jobs.commands.link_stores import build_links, for_links, open_links

    require_plain_locations(data)
    with without_downloads():
        source = stack.enter_context(open_links(config, data, None, executor))
    if store_key(source, settings := for_links(config)) != run.store_key:
        raise UserError("Its edges, splits or features have changed.")
    return partial(build_links, source, settings)


def _is_damaged(folder: Folder) -> bool:
    with suppress(UnreadableError):
        return folder.exists(MANIFEST) and not open_store(folder.location)
    return True


def _compressed_as_trained(run: Run, source: Source, components: int | None) -> Source:
    """By the run's own projections, under the settings of the request that fitted them."""
    source = compressed_like(source, run.encoding, run.projection, run.type_projections)
    for each in (source, *(source.related.types.values() if source.related else ())):
        if isinstance(each, CompressedSource):
            each.settings["compression"] = request_digest(components)
    return source


def _settings_as_trained(run: Run, source: Source, config: StoreConfig) -> StoreConfig:
    """The run's keys, with whatever its command chose in their place.

    The store's name digests both them and the graph, so a match shows the graph to be unchanged.
    """
    saved = run.config
    partitions = PartitionConfig(**saved["partition"]), PartitionConfig(parts=1)
    for partition, keep, halo in product(partitions, (saved["keep"], "all"), (saved["halo"], 1)):
        settings = StoreConfig(
            BankConfig(**run.record["bank"]), partition, keep, halo, saved["unlabelled"],
            config.memory, config.scratch, rebuilds=True,
        )  # fmt: skip
        if store_key(source, settings, run.encoding) == run.store_key:
            return settings
    raise UserError("Its edges or features have changed.")
