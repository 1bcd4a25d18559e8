"""A few rows at a time from shards that stay mapped."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch
from numpy.lib.stride_tricks import sliding_window_view

from wavescale.store.files import map_batch
from wavescale.store.manifest import Group
from wavescale.store.reader import Store

_WIDENED_BY_TORCH = 1 << 16
"""It takes longer to start than NumPy, and then is several times quicker."""


class MappedRows:
    """`Store.true_values` without its cost for each call."""

    def __init__(self, store: Store, channels: Sequence[str], keeps: bool = True) -> None:
        """If it `keeps` them mapped, pages stay in memory once they are read."""
        self.store, self.channels = store, list(channels)
        self.width, self._scales = store.width(channels[0]), store.scales(channels).numpy()
        self._groups = [
            (places, _MappedGroup(store, group, [channels[at] for at in places], keeps))
            for group in store.groups.values()
            if (places := [at for at, name in enumerate(channels) if name in group["exponents"]])
        ]

    def __call__(self, nodes: np.ndarray, columns: range | None = None) -> np.ndarray:
        """float32 [nodes, channels, columns]."""
        rows, columns = self.store.rows_of(nodes), columns or range(self.width)
        if len(self._groups) == 1:
            stored = self._groups[0][1].read(rows, columns)
        else:
            stored = np.empty((len(rows), len(self.channels), len(columns)), self.store.bank.dtype)
            for places, group in self._groups:
                stored[:, places] = group.read(rows, columns)
        values = np.empty(stored.shape, np.float32)
        if stored.size < _WIDENED_BY_TORCH:
            values[...] = stored
        else:
            torch.from_numpy(values).copy_(torch.from_numpy(stored))
        values *= self._scales[:, columns.start : columns.stop]
        return values


class _MappedGroup:
    def __init__(self, store: Store, group: Group, channels: list[str], keeps: bool) -> None:
        self.store, self.group, self.channels, self._keeps = store, group, channels, keeps
        firsts = [
            (shard, index, first)
            for shard in range(store.parts)
            for index, first in enumerate(store.shard_rows(shard)[:: group["batch_rows"]])
        ]
        self._places = [each[:2] for each in firsts]
        self._firsts = np.array([each[2] for each in firsts])
        self._windows: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def read(self, rows: np.ndarray, columns: range) -> np.ndarray:
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        batches = np.searchsorted(self._firsts, ascending, "right") - 1
        starts = ((ascending - self._firsts[batches]) * self.group["width"])[:, None]
        starts += columns.start
        result = np.empty((len(rows), len(self.channels), len(columns)), self.store.bank.dtype)
        cuts = [0, *(np.flatnonzero(batches[1:] != batches[:-1]) + 1).tolist(), len(rows)]
        for first, stop in pairwise(cuts) if len(rows) else ():
            key = int(batches[first]), len(columns)
            windows, offsets = self._windows.get(key) or self._map(*key)
            result[order[first:stop]] = windows[starts[first:stop] + offsets]
        return result

    def _map(self, number: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Each run of `length` values in a batch, and where each channel begins among them."""
        shard, index = self._places[number]
        batch = map_batch(self.store.folder, self.group["shards"][shard], index)
        buffers = [batch[channel].values.buffers()[1] for channel in self.channels]
        addresses = np.array([buffer.address for buffer in buffers])
        start, stop = int(addresses.min()), max(each.address + each.size for each in buffers)
        values = np.frombuffer(pa.foreign_buffer(start, stop - start, batch), self.store.bank.dtype)
        mapped = sliding_window_view(values, length), (addresses - start) // values.itemsize
        return self._windows.setdefault((number, length), mapped) if self._keeps else mapped
