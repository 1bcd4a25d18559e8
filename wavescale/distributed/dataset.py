"""A store as a Ray Dataset, for pipelines of the user's own."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from wavescale.common.errors import UserError
from wavescale.store import Store, open_store


def ray_dataset(
    store: Store | str | os.PathLike[str], channels: Sequence[str] | None = None
) -> ray.data.Dataset:
    """The stored rows, read lazily with a task for each shard.

    The columns are `node`, `id`, and for each of `channels` (by default the bank's) a fixed-size
    list of float32 values with the storage's scaling undone. As with any Ray Dataset, it runs on
    the cluster that the program has joined, and otherwise on one that Ray starts.
    """
    store = store if isinstance(store, Store) else open_store(store)
    if unknown := [name for name in channels or () if name not in store.channels]:
        raise UserError(f"The store has no channel {unknown[0]}: {', '.join(store.channels)}.")
    return ray.data.read_datasource(_Shards(store, channels))


class _Shards(ray.data.Datasource):
    def __init__(self, store: Store, channels: Sequence[str] | None) -> None:
        super().__init__()
        self._store, self._channels = store, channels

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *hints: Any, **named_hints: Any) -> list[Any]:
        return [
            ray.data.ReadTask(
                partial(_read, self._store, shard, self._channels),
                BlockMetadata(num_rows=rows, size_bytes=None, exec_stats=None, input_files=None),
            )
            for shard in range(self._store.parts)
            if (rows := len(self._store.shard_rows(shard)))
        ]


def _read(store: Store, shard: int, channels: Sequence[str] | None) -> Iterator[pa.Table]:
    return map(pa.table, store.batches(shard, channels))
