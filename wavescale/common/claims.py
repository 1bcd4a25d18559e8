"""Claiming an output folder: it holds nobody else's files, and one command writes it at a time."""

import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout

from wavescale.common.errors import InfeasibleError, UserError
from wavescale.common.folders import Folder
from wavescale.common.progress import log
from wavescale.common.resources import scratch_folder

_OWNER = ".owner"


@dataclass(frozen=True)
class Output:
    """A kind of folder that a command writes."""

    noun: str
    marker: str
    """The file that shows a folder to be one."""
    results: str = ""
    """A regular expression for the names that `clear` deletes."""
    key: str = "run"
    """The setting that names the folder."""
    lock: str = ".lock"
    waits: bool = False
    """Whether a second command waits for the first, rather than being refused."""

    def foreign_files(self, folder: Folder) -> list[str]:
        """The names that forbid writing there."""
        names = folder.names()
        return [] if self.marker in names else [name for name in names if self.forbids(name)]

    def forbids(self, name: str) -> bool:
        return not name.startswith(".")

    def check(self, folder: Folder) -> None:
        if folder.local and folder.local.is_file():
            raise UserError(f"{self.key}={folder} is a file. Name a new or empty folder.")
        if foreign := self.foreign_files(folder):
            raise UserError(
                f"{folder} is not a {self.noun}, and holds files that this command did not write, "
                f"such as {foreign[-1]}. Choose another {self.key}=, a new or empty folder: "
                f"overwrite=true replaces only a {self.noun}."
            )

    def reserve(self, folder: Folder) -> AbstractContextManager[None]:
        self.check(folder)
        return self.locked(folder)

    @contextmanager
    def locked(self, folder: Folder, scratch: str | Path | None = None) -> Iterator[None]:
        """Keep other commands out.

        Object stores have no locks. There a command that `waits` does so only for those on its own
        host, and any other needs a `Claim`.
        """
        if not (folder.local or self.waits):
            yield
            return
        stand_in = (
            scratch_folder(scratch) / f"{xxhash.xxh3_64_hexdigest(str(folder).encode())}.lock"
        )
        lock = FileLock(folder.local / self.lock if folder.local else stand_in)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not self.waits:
                raise UserError(
                    f"Another command is writing {folder}: wait for it, or choose another "
                    f"{self.key}=."
                ) from None
            log.info("Waiting for another command that is writing %s", folder)
            lock.acquire()
        except OSError as error:
            raise InfeasibleError(f"Cannot write to {self.key}={folder}: {error}") from error
        try:
            yield
        finally:
            lock.release()

    def clear(self, folder: Folder, but: Collection[str] = ()) -> None:
        for name in folder.names():
            if re.fullmatch(self.results, name) and name not in but:
                folder.remove(name)

    def refuse(self, folder: Folder, changes: Sequence[str]) -> None:
        """Raise if there are `changes`, as `differences` words them."""
        if changes:
            raise UserError(
                f"{folder} holds a {self.noun} that was made with {'; '.join(changes[:4])}. "
                f"Choose another {self.key}=, or replace it with overwrite=true."
            )


@dataclass(frozen=True)
class Claim:
    """The right to write a folder where a lock is not enough.

    Object stores have none, and workers can outlive their driver for a moment. So the latest
    command leaves its mark in the folder, and an earlier one stops when it finds that.
    """

    folder: Folder
    mark: bytes

    @staticmethod
    def take(folder: Folder) -> "Claim":
        mark = uuid.uuid4().hex.encode()
        folder.write_bytes(_OWNER, mark)
        return Claim(folder, mark)

    def check(self) -> None:
        if not self.folder.exists(_OWNER):
            raise UserError(f"A worker cannot see {self.folder}: run= must be on shared storage.")
        if self.folder.read_bytes(_OWNER) != self.mark:
            raise UserError(f"Another command has taken over {self.folder}, so this one stops.")


def differences(
    saved: Mapping[str, Any], now: Mapping[str, Any], absent: str | None = None
) -> list[str]:
    """`key=old, not new` for each of the nested settings that has changed.

    Keys that `saved` lacks, such as a later release's, count only if `absent` names their value.
    """
    found = []
    for key in {**saved, **now} if absent else saved:
        old, new = saved.get(key, absent), now.get(key, absent)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += [f"{key}.{change}" for change in differences(old, new, absent)]
        elif old != new:
            found.append(f"{key}={old}, not {new}")
    return found
