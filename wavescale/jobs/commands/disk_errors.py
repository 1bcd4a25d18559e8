"""A full or unwritable disk, told in terms of the key to change."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from wavescale.common.errors import DISK_FULL, NoRoomError, UserError
from wavescale.common.resources import cache_folder

_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EISDIR)
_KEYS = ("out", "run", "store", "cache", "scratch")
_CACHE = (
    "set XDG_CACHE_HOME to a folder that you can write, or name others with scratch= and cache="
)


@contextmanager
def explaining_disk_errors(config: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        keys = [key for key in _KEYS if hasattr(config, key)]
        if error.errno in DISK_FULL:
            raise NoRoomError(
                f"A disk is full ({error}). Free some space, or name a folder on another with "
                f"{' or '.join(f'{key}=' for key in keys)}, and repeat the command."
            ) from error
        if error.errno not in _UNWRITABLE:
            raise
        if str(cache_folder()) in str(error) or str(error.filename) in map(
            str, cache_folder().parents
        ):
            raise UserError(
                f"Cannot use the cache {cache_folder()} ({error}): {_CACHE}."
            ) from error
        named = [f"{key}={value}" for key in keys if (value := getattr(config, key))]
        raise UserError(
            f"A file cannot be used ({error}). Check its permissions, or change "
            f"{' or '.join(named) or 'the path'}."
        ) from error
