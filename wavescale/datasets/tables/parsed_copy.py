"""A text table's parsed cells, kept so that its many passes cost one parse."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

DISK_SHARE = 0.25
"""Of the free scratch space: the rest is for the store and its temporary files."""


class ParsedCopy:
    """Batches in a nameless scratch file, which takes no memory and cannot outlive the process.

    A part that finds no room there is parsed again for each pass, as it is by other processes.
    """

    def __init__(self, scratch: Path | None) -> None:
        self._scratch = scratch
        """None once no more is to be kept."""
        self._file: IO[bytes] | None = None
        self._places: dict[str, list[tuple[pa.Schema, int, int]]] = {}
        self._room, self._size_of_whole_parts = 0.0, 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ParsedCopy, (None,)

    def batches(
        self, part: str, parse: Callable[[], Iterator[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        """What `parse` gives, from the copy once that has run to its end."""
        if self._file and part in self._places:
            for schema, start, size in self._places[part]:
                yield pa.ipc.read_record_batch(os.pread(self._file.fileno(), size, start), schema)
            return
        places, schema = [], None
        for batch in parse():
            schema = schema or batch.schema  # Shared, since a wide table's is large.
            with self._lock:
                if self._scratch and (place := self._append(self._scratch, batch.serialize())):
                    places.append((schema, *place))
            yield batch
        with self._lock:
            if self._scratch and self._file:
                self._places[part], self._size_of_whole_parts = places, self._file.tell()

    def _append(self, scratch: Path, content: pa.Buffer) -> tuple[int, int] | None:
        with suppress(OSError):
            if self._file is None:
                scratch.mkdir(parents=True, exist_ok=True)
                self._room = DISK_SHARE * shutil.disk_usage(scratch).free
                self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start, size = self._file.tell(), len(content)
            if start + size <= self._room and self._file.write(content) == size:
                return start, size
        self._scratch = None
        if self._file:
            self._file.truncate(self._size_of_whole_parts)
        return None
