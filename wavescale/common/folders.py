"""A folder on a local disk or an object store, with atomic writes."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from wavescale.common.errors import UnreadableError
from wavescale.common.resources import scratch_folder


class Folder:
    """A path, or a URI that `pyarrow.fs` knows, such as `s3://bucket/key`. It need not exist."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        # Workers run in other folders, so local paths are made absolute at once.
        self.local = None if "://" in text else Path(text).expanduser().resolve()
        if text.startswith("file://"):
            self.local = Path(fs.FileSystem.from_uri(text)[1]).resolve()
        self.location = str(self.local or text)

    def __reduce__(self) -> tuple[Any, ...]:
        # Each host connects with its own credentials.
        return Folder, (self.location,)

    @classmethod
    def of_file(cls, location: str) -> tuple["Folder", str]:
        """The folder that holds a file, and the file's name."""
        file = cls(location)
        if file.local:
            return cls(file.local.parent), file.local.name
        base, mark, query = location.partition("?")
        parent, _, name = base.rpartition("/")
        return cls(parent + mark + query), name

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        if self.local:
            return Folder(self.local / name)
        base, mark, query = self.location.partition("?")
        child = Folder(f"{base.rstrip('/')}/{quote(name)}{mark}{query}")
        child._resolved = self.filesystem, self.path(name)  # Connecting takes a request or more.
        return child

    @cached_property
    def _resolved(self) -> tuple[fs.FileSystem, str]:
        if self.local:
            return fs.LocalFileSystem(), self.location
        try:
            filesystem, path = fs.FileSystem.from_uri(self.location)
        except (pa.ArrowException, OSError) as error:
            raise UnreadableError(f"Cannot open {self}: {error}") from error
        return filesystem, path.rstrip("/")

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._resolved[0]

    def path(self, name: str = "") -> str:
        """The path of the file `name` on `filesystem`."""
        return f"{self._resolved[1]}/{name}".rstrip("/")

    def exists(self, name: str = "") -> bool:
        return self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound

    def names(self) -> list[str]:
        """The folder's own files and subfolders, sorted."""
        return sorted(entry.base_name for entry in self._entries(recursive=False))

    def _entries(self, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path(), allow_not_found=True, recursive=recursive)
        # Arrow fails on a missing folder if another job creates it during the call.
        with suppress(FileNotFoundError):
            return self.filesystem.get_file_info(selector)
        return self.filesystem.get_file_info(selector)

    def sizes(self) -> dict[str, int]:
        """The size of every file at any depth, by its path from here."""
        entries, skip = self._entries(recursive=True), len(self.path()) + 1
        return {entry.path[skip:]: entry.size for entry in entries if entry.is_file}

    def read_bytes(self, name: str) -> bytes:
        with self.filesystem.open_input_file(self.path(name)) as file:
            return file.read()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read_bytes(name))
        except ValueError as error:
            raise UnreadableError(f"{self / name} is damaged: {error}") from error

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """Write a file that appears under `name` whole or not at all."""
        final = self.path(name)
        # Arrow completes an upload even when its writer fails, so uploads start as local drafts.
        parent = Path(final).parent if self.local else scratch_folder(None)
        parent.mkdir(parents=True, exist_ok=True)
        draft = parent / f".{Path(final).name}.{uuid.uuid4().hex}.draft"
        try:
            with pa.OSFile(str(draft), "wb") as file:
                yield file
            if self.local:
                draft.replace(final)
            else:
                fs.copy_files(str(draft), final, destination_filesystem=self.filesystem)
        finally:
            draft.unlink(missing_ok=True)

    def write_bytes(self, name: str, content: bytes | pa.Buffer) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_json(self, name: str, content: Any, indent: int | None = 2) -> None:
        self.write_bytes(name, json.dumps(content, indent=indent).encode() + b"\n")

    def remove(self, name: str) -> None:
        """Delete a file or a subfolder, if it is there."""
        kind = self.filesystem.get_file_info(self.path(name)).type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path(name))
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path(name))
