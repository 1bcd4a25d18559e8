"""The files that a path, a folder, a glob or an object store's URI stands for."""

import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pyarrow import fs

from wavescale.datasets.fingerprints import File
from wavescale.errors import UserError
from wavescale.folders import Folder

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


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
        return path, sorted(_glob(filesystem, path, ["**", "*"]))
    parts = path.split("/")
    for index, part in enumerate(parts):
        # A name such as `data [old]` is a pattern only if nothing has that very name.
        literal = "/".join(parts[: index + 1])
        if re.search(r"[*?[]", part) and not filesystem.get_file_info(literal).is_file:
            if filesystem.get_file_info(literal).type == fs.FileType.Directory:
                continue
            base = "/".join(parts[:index]) or Path(path).anchor
            return base, sorted(set(_glob(filesystem, base, parts[index:])))
    return path, []


def _glob(filesystem: fs.FileSystem, folder: str, patterns: list[str]) -> list[str]:
    """Skips names such as `_SUCCESS` and `.part-0.crc`, which writers leave beside the data."""
    pattern, rest = patterns[0], patterns[1:]
    found = _glob(filesystem, folder, rest or ["*"]) if pattern == "**" else []
    for entry in filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
        if entry.base_name.startswith(("_", ".", "~$")) or not fnmatchcase(
            entry.base_name, pattern
        ):
            continue
        if entry.type == fs.FileType.Directory:
            found += _glob(filesystem, entry.path, patterns if pattern == "**" else rest or ["**"])
        elif entry.is_file and pattern != "**" and not rest:
            found.append(entry.path)
    return found


def _partition(relative: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in PurePosixPath(relative).parts[:-1] if "=" in part)
    return {unquote(name): "" if value == HIVE_NULL else unquote(value) for name, value in pairs}
