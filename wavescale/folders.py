"""A folder on a local disk or an object store, with atomic writes."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from wavescale.errors import UserError


class Folder:
    """A path, or a URI that `pyarrow.fs` knows, such as `s3://bucket/key`. It need not exist."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        # Workers run in other folders, so local paths are made absolute at once.
        self.local = None if "://" in text else Path(text).expanduser().absolute()
        self.location = str(self.local or text)

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        base, mark, query = self.location.partition("?")
        return Folder(
            self.local / name if self.local else f"{base.rstrip('/')}/{name}{mark}{query}"
        )

    @cached_property
    def _resolved(self) -> tuple[fs.FileSystem, str]:
        if self.local:
            return fs.LocalFileSystem(), self.location
        try:
            return fs.FileSystem.from_uri(self.location)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"Cannot open {self}: {error}") from error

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
        selector = fs.FileSelector(self.path(), allow_not_found=True)
        return sorted(entry.base_name for entry in self.filesystem.get_file_info(selector))

    def read_bytes(self, name: str) -> bytes:
        with self.filesystem.open_input_file(self.path(name)) as file:
            return file.read()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read_bytes(name))
        except ValueError as error:
            raise UserError(f"{self / name} is damaged: {error}") from error

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """Write a file that appears under `name` whole or not at all."""
        final = self.path(name)
        parent, _, base = final.rpartition("/")
        # An upload appears only when it is closed, so it needs no rename.
        draft = f"{parent}/.{base}.{uuid.uuid4().hex}.draft" if self.local else final
        if self.local:
            self.filesystem.create_dir(parent or "/")
        try:
            with self.filesystem.open_output_stream(draft, compression=None) as file:
                yield file
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(draft)
            raise
        if self.local:
            self.filesystem.move(draft, final)

    def write_bytes(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_json(self, name: str, content: Any) -> None:
        self.write_bytes(name, json.dumps(content, indent=2).encode() + b"\n")

    def remove(self, name: str) -> None:
        """Delete a file or a subfolder, if it is there."""
        kind = self.filesystem.get_file_info(self.path(name)).type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path(name))
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path(name))
