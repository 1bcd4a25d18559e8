"""Which files in a folder are a store's own. Nothing else is ever deleted."""

import re
from collections.abc import Iterable
from pathlib import Path

from wavescale.common.claims import Output
from wavescale.common.folders import Folder
from wavescale.common.progress import log
from wavescale.partitioning.attempt import Attempt
from wavescale.store.copies import COPIES, copies_name
from wavescale.store.files import DATA_FILE, GROUP_NAME
from wavescale.store.manifest import (
    CHANNELS,
    FORMAT,
    GROUP_SUFFIX,
    LOCK,
    MANIFEST,
    WORK,
    listed_files,
)
from wavescale.store.reader import Store

UNTIDY = f"{WORK}/untidy"
"""Marks a store that is published, or about to be, and not yet swept."""

_GROUP_FILE = re.compile(rf"{CHANNELS}/{GROUP_NAME}{re.escape(GROUP_SUFFIX)}")
_DRAFT = re.compile(r"\.([^/]+)\.[0-9a-f]{32}\.draft$")


class _StoreOutput(Output):
    def foreign_files(self, folder: Folder) -> list[str]:
        """All, unless the folder holds a store: finished, damaged or begun."""
        names = folder.names()
        if MANIFEST in names:
            sealed = FORMAT.encode() in folder.read_bytes(MANIFEST)[:64]
            own = sealed or any(map(DATA_FILE.fullmatch, folder.sizes()))
        elif names == ["graph"]:  # On an object store, which has no lock, before the first receipt.
            own = all(map(DATA_FILE.fullmatch, folder.sizes()))
        else:
            own = WORK in names or LOCK in names
        return [] if own else names


STORE = _StoreOutput("store", MANIFEST, key="store", lock=LOCK, waits=True)


def discard(store: Store, paths: Iterable[str]) -> None:
    """Delete those of `paths` that a job wrote and that `store` does not need."""
    needed = {file["path"] for file in listed_files([store.manifest, store.added])}
    needed |= {MANIFEST, *(f"{CHANNELS}/{name}{GROUP_SUFFIX}" for name in store.added)}
    _remove_own(store.folder, set(paths) - needed)
    for name in store.folder.names():
        if re.fullmatch(COPIES, name) and name != copies_name(store):
            store.folder.remove(name)


def _remove_own(folder: Folder, paths: Iterable[str]) -> None:
    for path in paths:
        final = _DRAFT.sub(r"\1", path)
        if DATA_FILE.fullmatch(final) or _GROUP_FILE.fullmatch(final) or final == MANIFEST:
            folder.remove(path)


def clear_abandoned(attempt: Attempt, spills: Folder) -> None:
    """Before a new job, free the disk of what other unfinished ones left. Needs the lock."""
    folder = attempt.folder
    if folder.local and folder.exists(WORK) and not attempt.receipts.exists():
        log.info("Discarding an unfinished job with other data or settings in %s", folder)
        folder.remove(WORK)
        if not folder.exists(MANIFEST):
            _remove_own(folder, folder.sizes())
    if spills.local and not attempt.receipts.exists():
        spills.remove("")


def sweep(store: Store, spills: Folder) -> None:
    """Delete what replaced stores and failed attempts left. No other job may be at work."""
    discard(store, store.folder.sizes())
    channels = store.folder / CHANNELS
    for group in channels.names():
        if Path(channels.path(group)).is_dir() and not (channels / group).names():
            channels.remove(group)
    spills.remove("")
    work = store.folder / WORK
    for name in sorted(work.names(), key=UNTIDY.endswith):
        work.remove(name)
    work.remove("")
