"""Digests of content, remembered for large files for as long as those are untouched."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from pyarrow import fs

from wavescale.common.cache import cache_file
from wavescale.common.errors import UnreadableError
from wavescale.common.folders import Folder

REMEMBER_FROM_BYTES = 32 * 2**20
# Within a tick of the file system's clock, a second edit would leave the same time stamp.
SETTLED_SECONDS = 3.0


class File(NamedTuple):
    filesystem: fs.FileSystem
    path: str
    name: str
    """How messages refer to it."""

    @classmethod
    def local(cls, path: Path) -> "File":
        return cls(fs.LocalFileSystem(), str(path.absolute()), str(path))


def digest(*parts: Any) -> str:
    """One digest of arrays and JSON values."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(json.dumps([part], sort_keys=True).encode())
    return state.hexdigest()


def file_digest(file: File) -> str:
    """A digest of the file's bytes: the same for a copy, another after any edit."""

    def read() -> str:
        state, buffer = xxhash.xxh3_128(), memoryview(bytearray(2**20))
        with file.filesystem.open_input_stream(file.path, compression=None) as stream:
            while size := stream.readinto(buffer):
                state.update(buffer[:size])
        return state.hexdigest()

    return remembered([file], "digest", read)


def remembered(files: Sequence[File], question: Any, answer: Callable[[], Any]) -> Any:
    """`answer()`, a JSON value that follows from `files` and `question`, cached if they are big."""
    stamps = [_stamp(file) for file in files]
    small = sum(stamp.size for stamp in stamps) < REMEMBER_FROM_BYTES
    if small or any(time.time() - stamp.changed < SETTLED_SECONDS for stamp in stamps):
        return answer()
    return remembered_under([stamps, question], answer)


def remembered_under(key: Sequence[Any], answer: Callable[[], Any]) -> Any:
    """`answer()`, a JSON value that follows from `key`, cached."""
    cache, name = Folder.of_file(str(cache_file(f"files/{digest(*key)}.json")))
    with suppress(OSError, UnreadableError):
        return cache.read_json(name)
    result = answer()
    with suppress(OSError):
        cache.write_json(name, result, durable=False)
    return result


class _Stamp(NamedTuple):
    identity: str
    size: int
    changed: float


def _stamp(file: File) -> _Stamp:
    if isinstance(file.filesystem, fs.LocalFileSystem):
        # Unlike the modification time, the change time cannot be set back.
        stat = Path(file.path).stat()
        identity = f"{file.path}:{stat.st_ino}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        return _Stamp(identity, stat.st_size, stat.st_ctime)
    info = file.filesystem.get_file_info(file.path)
    changed = info.mtime.timestamp() if info.mtime else time.time()
    return _Stamp(file.name, info.size, changed)
