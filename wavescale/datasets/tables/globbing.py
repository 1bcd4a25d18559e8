"""fsspec's globbing on Arrow's file systems."""

import re
from pathlib import PurePosixPath
from typing import Any

from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import fs

from wavescale.datasets.tables.litter import LITTER


class _WithoutLitter(ArrowFSWrapper):
    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        entries = super().ls(path, detail=True)
        kept = [each for each in entries if not PurePosixPath(each["name"]).name.startswith(LITTER)]
        return kept if detail else [each["name"] for each in kept]


def glob(filesystem: fs.FileSystem, base: str, pattern: str) -> list[str]:
    """The files that match and all those under a folder that does, by their paths from `base`."""
    tree = _WithoutLitter(fs.SubTreeFileSystem(base, filesystem), skip_instance_cache=True)
    # By default, fsspec leaves out in silence a folder that it cannot list.
    options = {"detail": True, "on_error": "raise"}
    # It also refuses `a**b`, which a shell reads as `a*b`.
    found = tree.glob(re.sub(r"(?<=[^/])\*+|\*+(?=[^/*])", "*", pattern), **options)
    for folder in [path for path, entry in found.items() if entry["type"] == "directory"]:
        found |= tree.find(folder, **options)
    return sorted(path for path, entry in found.items() if entry["type"] == "file")
