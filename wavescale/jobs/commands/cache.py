"""The folder of cached stores: where it is, what it holds, and when each was last used."""

import os
import re
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
from wavescale.common.resources import cache_folder
from wavescale.datasets import DataConfig
from wavescale.jobs.config.compose import as_dict, flatten
from wavescale.jobs.config.paths import SOURCE_PATHS, with_absolute_paths
from wavescale.store import Store, open_store
from wavescale.store.manifest import MANIFEST, WORK

STORES = "stores"
_SOURCE_FILE = ".wavescale-source"
"""No manifest lists it, so it is under no checksum."""
_UPLOADED = re.compile(r"\.snapshot-(\d+)-[0-9a-f]{32}")
_SECONDS_OF_UPLOADS = 2 * 86_400
"""An object store has no locks, so only its age shows that a temporary store is abandoned."""


def stores_folder(cache: str | None) -> Folder:
    """The folder that `cache=` names."""
    return Folder(cache or cache_folder() / STORES)


def source_words(data: DataConfig) -> str:
    """The keys that tell which graph `data` is, as they would be typed."""
    keys = with_absolute_paths(flatten({"data": as_dict(data)}))
    generated = ("data.shape", "data.scale", "data.seed") * (data.name == "synthetic")
    words = (f"{key}={keys[key]}" for key in (*SOURCE_PATHS, *generated) if keys.get(key))
    return shlex.join([f"data={data.name}", *words])


def record_use(store: Store, data: DataConfig | None = None) -> None:
    """Note the time and, with `data`, the source. A cache that cannot be written goes without."""
    folder = store.folder
    with suppress(OSError):
        if data:
            folder.write_bytes(_SOURCE_FILE, source_words(data).encode(), durable=False)
        elif folder.local:
            os.utime(folder.local)
        else:  # It has no folders to carry a time.
            folder.write_bytes(_SOURCE_FILE, folder.read_bytes(_SOURCE_FILE))


def list_stores(cache: Folder) -> list[dict[str, Any]]:
    """The stores in that folder, the last used first. Only their manifests are read."""
    stores = []
    for name in cache.names():
        with suppress(OSError):  # Another user's, or one that is being deleted.
            if (folder := cache / name).exists(MANIFEST) or folder.exists(WORK):
                stores.append(_entry(folder))
    return sorted(stores, key=lambda entry: entry["last_used"] or "", reverse=True)


def _entry(folder: Folder) -> dict[str, Any]:
    source, nodes, state = None, None, "damaged" if folder.exists(MANIFEST) else "unfinished"
    with suppress(UserError):
        store = open_store(folder.location)
        source, nodes, state = f"data={store.name}", store.num_nodes, "ready"
    if folder.exists(_SOURCE_FILE):
        source = folder.read_bytes(_SOURCE_FILE).decode(errors="replace")
    marks = folder.filesystem.get_file_info([*map(folder.path, ("", _SOURCE_FILE, MANIFEST))])
    used: datetime | None = max((mark.mtime for mark in marks if mark.mtime), default=None)
    return {
        "store": folder.location,
        "state": state,
        "source": source,
        "nodes": nodes,
        "bytes": sum(folder.sizes().values()),
        "last_used": used and used.astimezone(UTC).isoformat(timespec="milliseconds"),
    }


@contextmanager
def temporary_store(cache: Folder) -> Iterator[Folder]:
    """A place in `cache` that lasts for the block. Those of killed commands are deleted first."""
    if cache.local:
        with temporary_folder(cache.local) as folder:
            yield Folder(folder / "store")
        return
    for name in cache.names():
        if (begun := _UPLOADED.fullmatch(name)) and (
            time.time() - int(begun[1]) > _SECONDS_OF_UPLOADS
        ):
            cache.remove(name)
    name = f".snapshot-{time.time():.0f}-{uuid.uuid4().hex}"
    try:
        yield cache / name
    finally:
        cache.remove(name)
