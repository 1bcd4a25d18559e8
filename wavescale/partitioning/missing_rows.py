"""Responses of nodes that a store does not keep, a slice of them at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wavescale.common.errors import NoRoomError, UserError
from wavescale.common.folders import work_folder
from wavescale.common.memory import Capacity
from wavescale.common.progress import log
from wavescale.common.resources import cache_folder, free_disk, scratch_folder
from wavescale.datasets import Source, compressed_like
from wavescale.executor import Executor
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.config import PartitionConfig, StoreConfig
from wavescale.partitioning.kept_rows import mark_rows, write_rows
from wavescale.partitioning.pipeline import Pipeline
from wavescale.partitioning.plan import plan_rows
from wavescale.partitioning.shards import write_shards
from wavescale.partitioning.spill import Spill
from wavescale.store.reader import Store

SLICE_BYTES = 64_000_000_000
_DISK_SHARE = 0.3
"""A slice is there twice, as blocks of columns and as shards."""


def cover_nodes(
    store: Store,
    source: Source,
    config: StoreConfig,
    executor: Executor,
    nodes: np.ndarray | None = None,
) -> Iterator[Store]:
    """Temporary stores whose `targets` together are `nodes`, by default all of the graph's.

    Each costs a pass of the bank over the graph, and is deleted when the next is asked for.
    `source` is the graph that `store` was made from; `config` gives `halo`, `memory` and `scratch`.
    """
    if not store.is_made_from(source):
        raise UserError(f"{source.name} has changed since the store {store.location} was made.")
    source = compressed_like(source, store.encoding, store.projection, store.type_projections)
    config = replace(config, bank=store.bank, partition=PartitionConfig(store.parts, "ranges"))
    capacity, halo = (
        Capacity.measure(executor, config.memory, source.working_bytes()),
        config.halo_hops,
    )
    width = store.width("x")
    room = (
        free_disk(
            scratch_folder(config.scratch)
            if executor.local
            else store.folder.local or cache_folder()
        )
        - 4 * store.num_nodes * width
    )
    row_bytes = len(store.kinds) * width * store.dtype.itemsize
    limit = int(min(SLICE_BYTES, room * _DISK_SHARE) // row_bytes)
    wanted = np.arange(store.num_nodes, dtype=np.int32) if nodes is None else np.unique(nodes)
    with work_folder(config.scratch, executor.local, store.folder) as scratch:
        spill = Spill(scratch / "spill")
        for stored, is_target in _slices(store, wanted, bool(halo), limit):
            log.info("Computing the rows of %s more nodes", f"{np.count_nonzero(is_target):,}")
            folder, manifest = scratch / "slice", store.manifest.copy()
            manifest["rows"] = write_rows(folder, stored, is_target, halo)
            plan = plan_rows(source, config, capacity, executor.device, "labelled", len(stored))
            attempt = Attempt(folder, scratch / "receipts", spill)
            piece = Store(folder, manifest, base=store.base)
            pipeline = Pipeline(attempt, source, config, plan, executor, store.encoding)
            manifest["features"] = write_shards(pipeline.propagate(piece, {}), executor, capacity)
            yield piece
            scratch.remove("slice")


def _slices(
    store: Store, wanted: np.ndarray, halo: bool, limit: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of consecutive runs of `wanted`, at most `limit` with their halo."""
    count = max(limit, 1)
    while len(wanted):
        stored, is_target = mark_rows(store, wanted[:count], halo)
        if len(stored) <= limit:
            yield stored, is_target
            wanted = wanted[count:]
        elif count > 1:
            count = min(count, len(wanted)) // 2 or 1
        else:
            raise NoRoomError(
                "The scratch disk has no room for responses: name another with scratch=."
            )
