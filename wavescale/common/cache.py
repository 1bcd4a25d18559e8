"""What a command may add to the cache, and whether it may download.

Both hold for the whole process, because the threads that read a source share no context.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from wavescale.common.errors import UserError
from wavescale.common.resources import cache_folder

_diversions: list[Path] = []
_bans: list[None] = []


@contextmanager
def _holding[Item](stack: list[Item], item: Item) -> Iterator[None]:
    stack.append(item)
    try:
        yield
    finally:
        stack.remove(item)


def diverting_cache(folder: Path) -> AbstractContextManager[None]:
    """The cache is still read, but what would be added to it goes to `folder`."""
    return _holding(_diversions, folder)


def cache_layers(name: str) -> list[Path]:
    """The places to look for a file of the cache. The last is the one to write."""
    return [folder / name for folder in (cache_folder(), *_diversions[-1:])]


def cache_file(name: str) -> Path:
    """Where that file of the cache is, or else is to be written."""
    *kept, written = cache_layers(name)
    return next((file for file in kept if file.exists()), written)


def without_downloads() -> AbstractContextManager[None]:
    return _holding(_bans, None)


def require_may_download(what: object) -> None:
    if _bans:
        raise UserError(f"{what} is not on this machine, and opening a run downloads nothing.")
