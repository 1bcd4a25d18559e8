"""Temporary files and folders that a later command deletes if their own is killed.

Their owner holds a lock on them, which the system releases however it ends.
"""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wavescale.common.resources import scratch_folder

_PREFIX = "wavescale-temporary-"
_SECONDS_TO_LOCK = 1.0
"""Anything younger may be about to get its lock."""
_SECONDS_OF_SPILLS = 7 * 86_400
"""An interrupted job's spill is kept this long, so that it can be continued."""


def hold(descriptor: int) -> None:
    with suppress(OSError):  # Where there are no locks, nothing is found abandoned either.
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def remove_abandoned(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError), _opened(path) as descriptor:
            if time.time() - os.fstat(descriptor).st_mtime > _SECONDS_TO_LOCK:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def temporary_folder(scratch: str | Path | None) -> Iterator[Path]:
    """A new folder in `scratch=`, which is first cleared of what killed commands have left."""
    parent = scratch_folder(scratch)
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent.glob(f"{_PREFIX}*"))
    for spill in parent.glob("spill-" + "[0-9a-f]" * 16):
        with suppress(OSError):
            used = max(path.stat().st_mtime for path in (spill, *spill.iterdir()))
            if time.time() - used > _SECONDS_OF_SPILLS:
                shutil.rmtree(spill)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name,
        _opened(name) as descriptor,
    ):
        hold(descriptor)
        yield Path(name)


@contextmanager
def _opened(path: str | Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
