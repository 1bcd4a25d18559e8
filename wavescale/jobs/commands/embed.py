"""`wavescale embed`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from wavescale.common.claims import Output
from wavescale.common.compiling import repays_numba
from wavescale.common.errors import ClusterError, NoRoomError, UnreadableError, UserError
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
from wavescale.common.progress import log
from wavescale.common.resources import memory_budget, scratch_folder
from wavescale.datasets import Source, open_parts
from wavescale.datasets.fingerprints import digest
from wavescale.distributed import open_executor
from wavescale.embedding.pipeline import node_vectors
from wavescale.embedding.sources import AllEdges, AllFeatures
from wavescale.embedding.table import record_batches
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig
from wavescale.jobs.config.schemas import EmbedConfig
from wavescale.jobs.tablefile import TableFile
from wavescale.partitioning import build_store, store_changes
from wavescale.partitioning.config import PartitionConfig, StoreConfig
from wavescale.store import Store, open_store
from wavescale.store.describe import require_intact
from wavescale.store.manifest import MANIFEST

_STORE = "store"
_WORK = Output("work folder", _STORE, key="out")


def run(config: EmbedConfig) -> dict[str, Any]:
    assert config.out and config.data
    out, data, memory = TableFile(config.out, config.overwrite), config.data, config.memory
    if not config.overwrite and out.folder.exists(out.name):
        log.warning("%s exists, so it is only compared: overwrite=true replaces it.", out)
    with (
        open_executor(config, memory, trains=False) as executor,
        temporary_folder(config.scratch) as scratch,
    ):
        parts = open_parts(data, config.graph, scratch, memory_budget(memory), executor)
        types = [*parts.nodes.values()]
        edges = AllEdges(types[0].name, parts, data.duplicates)
        features = AllFeatures(types, config.dimensions, data.components, memory)
        if not (edges.shape.edges or features.shape.features):
            raise UserError("The graph has neither edges nor features to embed: give it some.")
        if any(links.has_splits for links in parts.links):
            log.warning("Edges of every split are used: remove those that you will test on.")
        with _work_folder(config, out, executor) as work:
            store = _graph_store(edges, config, work / _STORE, executor)
            method = config.dimensions, config.detail, config.seed
            with node_vectors(
                store, features, *method, executor, memory, config.scratch
            ) as vectors:
                rows = out.write(record_batches(parts.nodes, vectors))
    return {"out": str(out), "rows": rows, "dimensions": config.dimensions}


@contextmanager
def _work_folder(config: EmbedConfig, out: TableFile, executor: Executor) -> Iterator[Folder]:
    """One that a repeated command finds again. It stays only if the work can be continued."""
    if executor.local:  # Named as a spill is, so that it is deleted in time if it is abandoned.
        parent, name = Folder(scratch_folder(config.scratch)), f"spill-{digest(str(out))[:16]}"
    else:
        parent, name = out.folder, f".{out.name}.wavescale-work"
    with _WORK.locked(parent / name):
        try:
            yield parent / name
        except UserError as error:
            if not isinstance(error, ClusterError | NoRoomError):
                parent.remove(name)
            raise
        parent.remove(name)


def _graph_store(edges: Source, config: EmbedConfig, folder: Folder, executor: Executor) -> Store:
    """The adjacency, with the smallest bank that a store can have."""
    partition = config.partition
    if partition == PartitionConfig() and not repays_numba(edges.shape.nodes, edges.shape.edges):
        partition = PartitionConfig(parts=1)  # Ordering would take longer than it saves.
    bank = BankConfig(low=0, scales=0, dtype="float32")
    settings = StoreConfig(bank, partition, "all", memory=config.memory, scratch=config.scratch)
    if replaces := folder.exists(MANIFEST):
        with suppress(UnreadableError):
            if not store_changes(store := open_store(folder.location), edges, settings):
                require_intact(store)
                replaces = False
    return build_store(edges, settings, folder.location, executor, replaces)
