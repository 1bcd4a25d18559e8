"""Temporary arrays, kept in memory while the budget allows and in files beyond that."""

import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from wavescale.common.folders import Folder


class Spill:
    """Named arrays, each written whole and read by ranges of its flattened values.

    A copy sent to another process sees only the files, so raise `limit` only if there is none.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.hold, self.held = folder, 0, 0
        self._arrays: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()
        self._cancelled = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (self.folder,)

    def limit(self, hold: int) -> None:
        """Keep up to `hold` bytes in memory from now on."""
        self.hold = hold
        while self.held > hold:
            self.persist([next(reversed(self._arrays))])

    def persist(self, names: Iterable[str]) -> None:
        """Move arrays that are in memory to files, where they outlive the process."""
        for name in self._arrays.keys() & names:
            values = self._arrays.pop(name)
            self.held -= values.nbytes
            self._write(name, values)

    def put(self, name: str, values: np.ndarray) -> None:
        """Take over `values`."""
        self.check()
        values = values.reshape(-1)
        with self._lock:
            if self.held + values.nbytes <= self.hold and name not in self._arrays:
                self.held += values.nbytes
                self._arrays[name] = values
                return
        self._write(name, values)

    def _write(self, name: str, values: np.ndarray) -> None:
        self.folder.write_bytes(name, pa.py_buffer(values.view(np.uint8)), durable=False)

    def get(self, name: str, dtype: DTypeLike, start: int, stop: int) -> np.ndarray:
        """Values that must not be written to."""
        if name in self._arrays:
            self.check()
            return self._arrays[name][start:stop]
        values = np.empty(stop - start, dtype)
        self.read_into(name, start, values)
        return values

    def read_into(self, name: str, start: int, values: np.ndarray) -> None:
        """Fill the flat `values` from position `start` on."""
        self.check()
        if name in self._arrays:
            values[:] = self._arrays[name][start : start + len(values)]
        elif len(values):
            with self.folder.filesystem.open_input_file(self.folder.path(name)) as file:
                file.seek(start * values.itemsize)
                unread = values.view(np.uint8)
                while len(unread) and (count := file.readinto(unread)):
                    unread = unread[count:]
            if len(unread):
                raise OSError(f"{self.folder / name} is truncated. Delete it and run again.")

    def has(self, name: str) -> bool:
        return name in self._arrays or self.folder.exists(name)

    def names(self) -> set[str]:
        return {*self._arrays, *self.folder.names()}

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            with self._lock:
                values = self._arrays.pop(name, None)
                self.held -= 0 if values is None else values.nbytes
            self.folder.remove(name)

    def cancel(self) -> None:
        """Stop the threads that still use this, after one of them has failed."""
        self._cancelled = True

    def check(self) -> None:
        """End the calling thread's work if it has been cancelled."""
        if self._cancelled:
            raise CancelledError
