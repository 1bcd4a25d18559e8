"""A folder on a local disk or an object store, with atomic writes."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from wavescale.common.errors import UnreadableError
from wavescale.common.leftovers import hold, remove_abandoned, temporary_folder
from wavescale.common.resources import scratch_folder

S3_RETRIES = 11
"""The waits between them double from 25 ms, and add up to about a minute."""
_DRAFT = re.compile(r"\..+\.[0-9a-f]{32}\.draft")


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
        if isinstance(filesystem, fs.S3FileSystem):  # `from_uri` gives up after a few seconds.
            (options,) = filesystem.__reduce__()[1]
            retries = fs.AwsDefaultS3RetryStrategy(max_attempts=S3_RETRIES)
            filesystem = fs.S3FileSystem(**options | {"retry_strategy": retries})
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
        if self.filesystem.type_name == "gcs":
            # Arrow lists only those subfolders that have marker objects, which nothing here makes.
            entries, skip = self._entries(recursive=True), len(self.path()) + 1
            return sorted({entry.path[skip:].partition("/")[0] for entry in entries} - {""})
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
    def create(self, name: str, durable: bool = True) -> Iterator[pa.NativeFile]:
        """Write a file that appears under `name` whole or not at all.

        If it is `durable`, that holds after a power failure too.
        """
        final = self.path(name)
        # Arrow completes an upload even when its writer fails, so uploads start as local drafts.
        parent = Path(final).parent if self.local else scratch_folder(None)
        parent.mkdir(parents=True, exist_ok=True)
        draft = parent / f".{Path(final).name}.{uuid.uuid4().hex}.draft"
        try:
            with pa.OSFile(str(draft), "wb") as file:
                hold(file.fileno())
                yield file
                if not self.local:
                    fs.copy_files(str(draft), final, destination_filesystem=self.filesystem)
                    return
                if durable:
                    os.fsync(file.fileno())
            draft.replace(final)
            if durable:
                _sync_folder(parent)
        finally:
            draft.unlink(missing_ok=True)

    def write_bytes(self, name: str, content: bytes | pa.Buffer, durable: bool = True) -> None:
        with self.create(name, durable) as file:
            file.write(content)

    def write_json(
        self, name: str, content: Any, indent: int | None = 2, durable: bool = True
    ) -> None:
        self.write_bytes(name, json.dumps(content, indent=indent).encode() + b"\n", durable)

    def copy_to(self, target: "Folder") -> None:
        """Copy this file or folder, if it is there, within its file system.

        The copy may share the original's bytes, so neither may be changed in place.
        """
        is_file = self.filesystem.get_file_info(self.path()).is_file
        for name in [""] if is_file else self.sizes():
            if not self.local:
                self.filesystem.copy_file(self.path(name), target.path(name))
                continue
            parent, file = Folder.of_file(target.path(name))
            with suppress(OSError):  # A link costs nothing, where one can be made.
                Path(parent.path()).mkdir(parents=True, exist_ok=True)
                os.link(self.path(name), target.path(name))
                _sync_folder(Path(parent.path()))
                continue
            with Path(self.path(name)).open("rb") as source, parent.create(file) as copy:
                shutil.copyfileobj(source, copy)

    def remove(self, name: str) -> None:
        """Delete a file or a subfolder, if it is there."""
        path = self.path(name)
        kind = self.filesystem.get_file_info(path).type
        if kind == fs.FileType.Directory and self.filesystem.type_name == "gcs":
            # Without a marker object, `delete_dir` deletes the contents and then raises.
            for file in (self / name if name else self).sizes():
                self.filesystem.delete_file(f"{path}/{file}")
            with suppress(OSError):
                self.filesystem.delete_dir(path)
        elif kind == fs.FileType.Directory:
            self.filesystem.delete_dir(path)
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(path)

    def remove_drafts(self, recursive: Sequence[str] = ()) -> None:
        """Delete what killed processes were writing here, and anywhere in those subfolders."""
        folder = self.local or scratch_folder(None)
        below = (path for name in recursive if self.local for path in (folder / name).rglob(".*"))
        remove_abandoned(p for p in [*folder.glob(".*.draft"), *below] if _DRAFT.fullmatch(p.name))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def work_folder(scratch: str | None, local: bool, shared: Folder) -> Iterator[Folder]:
    """A temporary folder that all workers reach: in `scratch=` if `local`, else in `shared`."""
    if local:
        with temporary_folder(scratch) as folder:
            yield Folder(folder)
        return
    name = f".temporary-{uuid.uuid4().hex}"
    try:
        yield shared / name
    finally:
        shared.remove(name)
