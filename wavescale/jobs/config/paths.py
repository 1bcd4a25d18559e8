"""The keys that name files and folders."""

from typing import Any

from wavescale.common.folders import Folder

SOURCE_PATHS = ("data.root", "data.path", "data.edges", "data.nodes", "data.labels")
_PATH_KEYS = ("run", "store", "cache", "scratch", *SOURCE_PATHS)


def with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Dotted keys to be saved, with paths that later commands can follow from any folder."""
    paths = {key for key in _PATH_KEYS if settings.get(key)}
    return settings | {key: str(Folder(settings[key])) for key in paths}
