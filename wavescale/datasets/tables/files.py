"""The files that a path, a folder, a glob or an object store's URI stands for."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote

from pyarrow import fs

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.datasets.fingerprints import File

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(key: str, location: str) -> list[tuple[File, dict[str, str]]]:
    """Each file, in order of name, with the columns that folders such as `split=train` give it."""
    folder = Folder(location)
    filesystem, path = folder.filesystem, folder.path()
    scheme = "" if folder.local else location.partition("://")[0] + "://"
    try:
        found = _matches(filesystem, path)
    except OSError as error:
        raise UserError(f"Cannot read {key}={scheme}{path}: {error}") from error
    if not found:
        raise UserError(f"{key}={scheme}{path} is missing: no file is there. Check the path.")
    return [(File(filesystem, each, scheme + each), columns) for each, columns in found.items()]


def _matches(filesystem: fs.FileSystem, path: str) -> dict[str, dict[str, str]]:
    base, kind = path, filesystem.get_file_info(path).type
    if kind == fs.FileType.File:
        return {path: {}}
    # A name such as `data [old]` is a pattern only if nothing has that very name.
    while kind == fs.FileType.NotFound and re.search(r"[*?[]", base) and "/" in base:
        base = base.rpartition("/")[0]
        kind = filesystem.get_file_info(base or "/").type
    pattern = path[len(base) + 1 :] or "*"
    if kind != fs.FileType.Directory or not re.search(r"[*?[]", pattern.partition("/")[0]):
        return {}
    from wavescale.datasets.tables.globbing import glob  # One file is not worth its imports.

    return {f"{base}/{name}": _partition(name) for name in glob(filesystem, base or "/", pattern)}


def _partition(relative: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in PurePosixPath(relative).parts[:-1] if "=" in part)
    return {unquote(name): "" if value == HIVE_NULL else unquote(value) for name, value in pairs}
