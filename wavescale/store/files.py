"""The store's Arrow files: written once under a new name, checksummed, and mapped for reading."""

import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import xxhash

from wavescale.common.cache import cache_file
from wavescale.common.errors import UnreadableError
from wavescale.common.folders import Folder
from wavescale.common.resources import free_disk
from wavescale.store.manifest import REBUILD, File

GROUP_NAME = r"[\w@=+-][\w@=+.-]*"
DATA_FILE = re.compile(rf"(graph|channels/{GROUP_NAME})/[a-z]+(-\d+)?-[0-9a-f]{{12}}\.arrow")
_COPY_BYTES = 8 << 20
_VERIFIED_BYTES = 1 << 18
"""At a time: it stays in the cache between the read and the hash."""


class _Checksummed:
    """Passes what is written on to `sink`, if there is one."""

    closed = False

    def __init__(self, sink: pa.NativeFile | None) -> None:
        self.sink, self.state, self.size = sink, xxhash.xxh3_128(), 0
        self.part, self.parts = xxhash.xxh3_64(), list[list[Any]]()

    def write(self, content: Any) -> None:
        self.state.update(content)
        self.part.update(content)
        self.size += len(content)
        if self.sink is not None:
            self.sink.write(content)

    def end_part(self) -> None:
        self.parts.append([self.size, self.part.hexdigest()])
        self.part.reset()


def write_file(
    folder: Folder, stem: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> File:
    """Write an IPC file whose name no other attempt has."""
    path = f"{stem}-{uuid.uuid4().hex[:12]}.arrow"
    with folder.create(path) as file:
        sink = _Checksummed(file)
        with pa.ipc.new_file(pa.PythonFile(sink, "w"), schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                sink.end_part()
    sink.end_part()
    return File(path=path, bytes=sink.size, xxh3_128=sink.state.hexdigest(), parts=sink.parts)


def write_table(folder: Folder, stem: str, columns: dict[str, Any]) -> File:
    arrays = {k: from_vector(v) if isinstance(v, np.ndarray) else v for k, v in columns.items()}
    table = pa.table(arrays).combine_chunks()
    return write_file(folder, stem, table.schema, table.to_batches())


def write_projection(folder: Folder, projection: np.ndarray) -> File:
    return write_table(folder, "graph/projection", {"weights": from_matrix(projection)})


def read_projection(folder: Folder, file: File) -> np.ndarray:
    weights = map_batch(folder, file)["weights"]
    return np.from_dlpack(weights.flatten()).reshape(len(weights), -1)


class PinnedFile:
    """A mapped file. While this lives, it is read from here if it is deleted."""

    def __init__(self, folder: Folder, file: File) -> None:
        self._checksum = file["xxh3_128"]
        with pa.memory_map(folder.path(file["path"])) as mapped:
            self.content = mapped.read_buffer()

    @cached_property
    def is_intact(self) -> bool:
        return xxhash.xxh3_128_hexdigest(self.content) == self._checksum


_PINNED = WeakValueDictionary[str, PinnedFile]()


def pin(folder: Folder, files: Iterable[File]) -> list[PinnedFile]:
    """Only those of a local folder."""
    wanted = files if folder.local else ()
    return [_PINNED.setdefault(file["xxh3_128"], PinnedFile(folder, file)) for file in wanted]


def map_batch(folder: Folder, file: File, index: int = 0) -> pa.RecordBatch:
    """Its pages leave memory when it and the arrays read from it are dropped."""
    return _map(folder, file, [index]).get_batch(index)


def map_table(folder: Folder, file: File) -> pa.Table:
    return _map(folder, file, None).read_all()


def _map(folder: Folder, file: File, batches: list[int] | None) -> pa.ipc.RecordBatchFileReader:
    try:
        if folder.local:
            verify(folder, file, batches)
        with pa.memory_map(
            folder.path(file["path"]) if folder.local else _staged(folder, file)
        ) as mapped:
            return pa.ipc.open_file(mapped.read_buffer())
    except (FileNotFoundError, pa.ArrowInvalid) as error:
        if (pinned := _PINNED.get(file["xxh3_128"])) and pinned.is_intact:
            return pa.ipc.open_file(pinned.content)
        raise UnreadableError(
            f"{folder / file['path']} is damaged or missing: {error}. {REBUILD}"
        ) from error


def verify(folder: Folder, file: File, batches: list[int] | None = None) -> None:
    """Check those batches of a local file, or all, unless this process has since it last changed.

    Kernels trust the indices that they read, so damage would crash them or change answers.
    """
    path = folder.path(file["path"])
    status = os.stat(path)  # noqa: PTH116
    stamp, parts = (path, status.st_size, status.st_ctime_ns), file.get("parts")
    if parts is None or batches is None:  # Stores of 0.1.0 have one checksum a file.
        intact = _matches(stamp, 0, file["bytes"], file["xxh3_128"])
    else:
        ends = [0, *(end for end, _ in parts)]
        wanted = (*batches, len(parts) - 1)
        intact = all(_matches(stamp, ends[at], ends[at + 1], parts[at][1]) for at in wanted)
    if not intact or status.st_size != file["bytes"]:
        raise UnreadableError(f"{path} is damaged: it fails its checksum. {REBUILD}")


@lru_cache(1 << 18)
def _matches(stamp: tuple[str, int, int], start: int, stop: int, checksum: str) -> bool:
    """Read rather than mapped, so that a large file is never resident."""
    state = xxhash.xxh3_128() if len(checksum) == 32 else xxhash.xxh3_64()
    buffer = np.empty(min(_VERIFIED_BYTES, stop - start), np.uint8).data
    with Path(stamp[0]).open("rb", buffering=0) as source:
        source.seek(start)
        while start < stop and (count := source.readinto(buffer[: stop - start])):
            state.update(buffer[:count])
            start += count
    return state.hexdigest() == checksum


def is_intact(folder: Folder, file: File, copy: pa.NativeFile | None = None) -> bool:
    """Read a file through, into `copy` if one is given, and compare its checksum."""
    sink = _Checksummed(copy)
    with folder.filesystem.open_input_stream(folder.path(file["path"]), compression=None) as source:
        while content := source.read_buffer(_COPY_BYTES):
            sink.write(content)
    return (sink.size, sink.state.hexdigest()) == (file["bytes"], file["xxh3_128"])


def check_present(folder: Folder, files: Iterable[File]) -> None:
    """The check that is cheap enough for every opening: each file is there at its full size."""
    sizes = folder.sizes()
    for file in files:
        if not DATA_FILE.fullmatch(file["path"]) or file["path"] not in sizes:
            raise UnreadableError(f"{folder / file['path']} is missing. {REBUILD}")
        if sizes[file["path"]] != file["bytes"]:
            raise UnreadableError(
                f"{folder / file['path']} is truncated or altered: it has "
                f"{sizes[file['path']]:,} bytes instead of {file['bytes']:,}. {REBUILD}"
            )


def from_vector(values: np.ndarray) -> pa.Array:
    """`pa.array` without its import of pandas, which takes longer than a small graph's store."""
    packed = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffer = pa.py_buffer(np.ascontiguousarray(packed))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_vector(numbers: pa.Array) -> np.ndarray:
    """A read-only view, without `to_numpy`'s import of pandas."""
    if pa.types.is_boolean(numbers.type):  # Arrow packs them into bits.
        return to_vector(numbers.cast(pa.uint8())).view(bool)
    dtype = np.dtype(numbers.type.to_pandas_dtype())
    values = np.frombuffer(
        numbers.buffers()[1] or b"", dtype, len(numbers), numbers.offset * dtype.itemsize
    )
    values.flags.writeable = False
    return values


def from_matrix(matrix: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(from_vector(matrix.reshape(-1)), matrix.shape[1])


def to_matrix(column: pa.FixedSizeListArray) -> np.ndarray:
    """A read-only view."""
    return to_vector(column.flatten()).reshape(len(column), column.type.list_size)


def _staged(folder: Folder, file: File) -> str:
    """A local copy of a file on an object store, which cannot be mapped."""
    path = cache_file(f"staged/{int(file['xxh3_128'], 16):032x}.arrow")
    cache = path.parent
    try:
        os.utime(path)
    except FileNotFoundError:
        _make_room(cache, file["bytes"])
        Folder(cache).remove_drafts()
        with Folder(cache).create(path.name) as copy:
            if not is_intact(folder, file, copy):
                raise UnreadableError(
                    f"{folder / file['path']} fails its checksum. {REBUILD}"
                ) from None
    return str(path)


def _make_room(cache: Path, size: int) -> None:
    """Drop the copies that were used longest ago, so that they take at most half of the room."""
    copies = []
    for path in cache.glob("*.arrow"):
        with suppress(FileNotFoundError):
            status = path.stat()
            copies.append((status.st_mtime, status.st_size, path))
    held = sum(taken for _, taken, _ in copies)
    excess = held + size - (held + free_disk(cache)) // 2
    for _, taken, path in sorted(copies):
        if excess > 0:
            path.unlink(missing_ok=True)
            excess -= taken
