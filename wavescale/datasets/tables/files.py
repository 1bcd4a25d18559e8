"""The files that a path, a folder, a glob or an object store's URI stands for."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pyarrow import fs

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.datasets.fingerprints import File

LITTER = ("_", ".", "~$")
"""How the names of files that writers leave beside the data begin, such as `_SUCCESS`."""
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_NOT_FOUND = fs.FileType.NotFound


def find_files(key: str, location: str) -> list[tuple[File, dict[str, str]]]:
    """Each file, in order of name, with the columns that folders such as `split=train` give it."""
    folder = Folder(location)
    filesystem, path = folder.filesystem, folder.path()
    scheme = "" if folder.local else location.partition("://")[0] + "://"
    try:
        base, found = _matches(filesystem, path)
    except OSError as error:
        raise UserError(f"Cannot read {key}={scheme}{path}: {error}") from error
    if not found:
        raise UserError(f"{key}={scheme}{path} is missing: no file is there. Check the path.")
    return [
        (File(filesystem, each, scheme + each), _partition(each[len(base) :])) for each in found
    ]


def _matches(filesystem: fs.FileSystem, path: str) -> tuple[str, list[str]]:
    kind = filesystem.get_file_info(path).type
    if kind == fs.FileType.File:
        return path, [path]
    if kind == fs.FileType.Directory:
        return path, sorted(_glob(filesystem, path, []))
    parts = path.split("/")
    for index, part in enumerate(parts):
        # A name such as `data [old]` is a pattern only if nothing has that very name.
        literal = "/".join(parts[: index + 1])
        if re.search(r"[*?[]", part) and filesystem.get_file_info(literal).type == _NOT_FOUND:
            base = "/".join(parts[:index]) or Path(path).anchor
            return base, sorted(set(_glob(filesystem, base, parts[index:])))
    return path, []


def _glob(filesystem: fs.FileSystem, folder: str, patterns: list[str]) -> Iterator[str]:
    """The files that match, and all those under a folder that does."""
    pattern, rest = (patterns or ["*"])[0], patterns[1:]
    if pattern == "**":
        yield from _glob(filesystem, folder, rest)
    for entry in filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
        if entry.base_name.startswith(LITTER) or not fnmatchcase(entry.base_name, pattern):
            continue
        if entry.type == fs.FileType.Directory:
            yield from _glob(filesystem, entry.path, patterns if pattern == "**" else rest)
        elif entry.is_file and not rest:
            yield entry.path


def _partition(relative: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in PurePosixPath(relative).parts[:-1] if "=" in part)
    return {unquote(name): "" if value == HIVE_NULL else unquote(value) for name, value in pairs}
