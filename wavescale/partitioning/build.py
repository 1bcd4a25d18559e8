"""From a source to a finished store: reusing, continuing, relabelling or refusing what is there."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from wavescale.common.claims import differences
from wavescale.common.folders import Folder
from wavescale.common.progress import log
from wavescale.datasets import CompressedSource, Labels, Source
from wavescale.datasets.fingerprints import digest
from wavescale.executor import Executor
from wavescale.partitioning.attempt import Attempt, open_attempt, spill_folder
from wavescale.partitioning.config import StoreConfig
from wavescale.partitioning.feature_pieces import check_like, feature_count, stored_kinds
from wavescale.partitioning.kept_rows import split_nodes, write_labels
from wavescale.partitioning.ownership import (
    STORE,
    UNTIDY,
    clear_abandoned,
    discard,
    sweep,
)
from wavescale.partitioning.pipeline import Pipeline
from wavescale.partitioning.plan import Plan, default_parts, make_plan
from wavescale.store.files import DATA_FILE, check_present
from wavescale.store.manifest import (
    CHANNELS,
    GROUP_SUFFIX,
    MANIFEST,
    VERSION,
    Manifest,
    listed_files,
    write_sealed,
)
from wavescale.store.reader import Store, open_store

_ALWAYS_WHOLE_VALUES = 1 << 28
"""A cached store with fewer values is taken to fit any disk, so that `halo` makes no difference."""


def with_enough_precision(
    source: Source, config: StoreConfig, like: dict[str, Any] | None
) -> StoreConfig:
    """`config`, in float32 if float16 would blur a feature. A snapshot follows its run."""
    blurred = like is None and config.bank.dtype == "float16" and source.needs_float32()
    return replace(config, bank=replace(config.bank, dtype="float32")) if blurred else config


def store_settings(
    source: Source, config: StoreConfig, like: dict[str, Any] | None
) -> dict[str, Any]:
    """What a store's responses and order depend on, under the names of the keys that set it."""
    return {
        "data": {
            "graph": source.graph_fingerprint(),
            "duplicates": source.duplicates,
            "normalize": like["normalize"] if like else source.normalize,
            "encoding": None if config.rebuilds else like and digest(like),
            **(source.settings if isinstance(source, CompressedSource) else {}),
            **_type_settings(source),
        },
        "bank": asdict(with_enough_precision(source, config, like).bank),
        "partition": {
            "parts": config.partition.parts or default_parts(source.shape.nodes),
            "method": config.partition.method,
        },
    }


def _type_settings(source: Source) -> dict[str, Any]:
    types = source.related.types.items() if source.related else ()
    narrowed = [[kind, own.settings] for kind, own in types if isinstance(own, CompressedSource)]
    return {"components of types": digest(narrowed)[:12]} if narrowed else {}


def store_key(source: Source, config: StoreConfig, like: dict[str, Any] | None = None) -> str:
    """A folder name for a cached store. Other labels or splits share it."""
    values = (
        source.shape.nodes
        * feature_count(source, config.bank)
        * len(stored_kinds(source, config.bank))
    )
    whole = config.keep == "all" or (config.keep is None and values < _ALWAYS_WHOLE_VALUES)
    rows = None if whole else (config.keep, config.halo_hops, config.unlabelled)
    name = "".join(letter if letter.isalnum() else "-" for letter in source.name)[-40:].strip("-")
    return f"{name}-{_key_digest(store_settings(source, config, like), rows)}"


def _key_digest(settings: dict[str, Any], rows: tuple[str | None, int, int] | None) -> str:
    return digest(VERSION, settings, rows)[:16]


def has_key(store: Store, key: str) -> bool:
    """Whether `store` is of the graph and the settings that `store_key` gave that name."""
    held = store.manifest["rows"]
    halos = (0, 1) if store.complete else (held["halo"],)
    some = [(keep, halo, held["unlabelled"]) for keep in (None, "labelled") for halo in halos]
    settings = store.manifest["settings"]
    return any(key.endswith(_key_digest(settings, rows)) for rows in (None, *some))


def store_changes(
    store: Store, source: Source, config: StoreConfig, like: dict[str, Any] | None = None
) -> list[str]:
    """What keeps `store` from serving the request. Other labels do not: it can take those."""
    saved, asked = store.manifest["settings"], store_settings(source, config, like)
    if any(saved["data"][key] != asked["data"][key] for key in ("graph", "encoding")):
        return ["other edges or features"]
    rows, halo = store.manifest["rows"], int(store.has_halo)
    held = {"keep": rows["keep"], "halo": halo, "unlabelled": rows["unlabelled"]}
    needed = {
        "keep": config.keep or rows["keep"],
        "halo": config.halo or halo,
        "unlabelled": max(rows["unlabelled"], 0 if store.complete else config.unlabelled),
    }
    return differences(saved | held, asked | needed, absent="unset")


def build_store(
    source: Source,
    config: StoreConfig,
    location: str,
    executor: Executor,
    overwrite: bool = False,
    like: dict[str, Any] | None = None,
    pipeline: Callable[..., Pipeline] = Pipeline,
) -> Store:
    """The store of `source` at `location`, doing only the work that is still needed.

    `like` is the encoding of another store, whose normalising is to be repeated.
    """
    folder = Folder(location)
    check_like(source, like)
    if (precise := with_enough_precision(source, config, like)) is not config:
        log.info("Storing float32: float16 could not tell the usual values of a feature apart.")
        config = precise
    STORE.check(folder)
    request = _Request(source, config, folder, executor, like, pipeline)
    if not overwrite and (store := request.existing()) and request.is_met_by(store):
        log.info("Reusing the store %s", folder)
        if not folder.exists(UNTIDY):
            return store
    if not folder.names():
        request.plan()  # A job that cannot fit leaves nothing behind.
    with STORE.locked(folder, config.scratch):
        try:
            return request.fulfil(overwrite)
        except FileNotFoundError:
            # On an object store, a job on another host may have finished and cleared up first.
            if not folder.local and (store := request.existing()) and request.is_met_by(store):
                return store
            raise


def adopt_store(folder: Folder, other: Store, scratch: str | None) -> None:
    """Replace the store in `folder` by a copy of `other`. Both open at every moment."""
    with STORE.locked(folder, scratch):
        replaced = _published_files(folder)
        groups = [f"{CHANNELS}/{name}{GROUP_SUFFIX}" for name in other.added]
        files = [file["path"] for file in listed_files([other.manifest, other.added])]
        for path in (*files, MANIFEST, *groups):
            (other.folder / path).copy_to(folder / path)
        discard(Store(folder, other.manifest, other.added), replaced)


def _published_files(folder: Folder) -> list[str]:
    """The manifests and the files that they name. Searched as text: they may be damaged."""
    groups = [name for name in (folder / CHANNELS).names() if name.endswith(GROUP_SUFFIX)]
    manifests = [MANIFEST] * folder.exists(MANIFEST) + [f"{CHANNELS}/{name}" for name in groups]
    text = b"".join(map(folder.read_bytes, manifests)).decode("unicode_escape", "ignore")
    return manifests + [match[0] for match in DATA_FILE.finditer(text)]


class _Request:
    def __init__(
        self,
        source: Source,
        config: StoreConfig,
        folder: Folder,
        executor: Executor,
        like: dict[str, Any] | None,
        pipeline: Callable[..., Pipeline],
    ) -> None:
        self.source, self.config, self.folder = source, config, folder
        self.executor, self.like, self.pipeline = executor, like, pipeline
        self.settings = store_settings(source, config, like)
        self.spills = spill_folder(folder, config.scratch, executor)

    @cached_property
    def labels(self) -> Labels | None:
        return self.source.labels()

    def plan(self) -> Plan:
        return make_plan(self.source, self.config, self.folder, self.executor, self.labels)

    def existing(self) -> Store | None:
        """The store that is there, which may differ from the request only in its labels."""
        if not self.folder.exists(MANIFEST):
            return None
        store = open_store(self.folder.location)
        STORE.refuse(self.folder, store_changes(store, self.source, self.config, self.like))
        return store

    def is_met_by(self, store: Store) -> bool:
        return store.label_fingerprint == self.source.label_fingerprint()

    def fulfil(self, overwrite: bool) -> Store:
        before = self._published()
        old = None if overwrite else self.existing()
        if old is None or not self.is_met_by(old):
            key = self.settings, self.source.label_fingerprint(), before
            with open_attempt(self.folder, self.spills, key) as attempt:
                covered = old is not None and self._covers(old)
                manifest = self._relabel(old) if old and covered else self._compute(attempt, old)
                if not overwrite and self._published() != before:
                    old = self.existing()
                if old is None or not self.is_met_by(old):
                    old = self._publish(manifest)
        if self.folder.exists(UNTIDY):
            sweep(old, self.spills)
        return old

    def _published(self) -> str | None:
        there = self.folder.exists(MANIFEST)
        return digest(np.frombuffer(self.folder.read_bytes(MANIFEST), np.uint8)) if there else None

    def _covers(self, store: Store) -> bool:
        needed = store.order.positions()[split_nodes(self.labels)]
        return store.complete or bool(np.isin(needed, store.targets).all())

    def _relabel(self, store: Store) -> Manifest:
        log.info("The labels or splits have changed: updating them in %s", self.folder)
        manifest = store.manifest.copy()
        held, wanted = store.labellings, self.source.label_fingerprint()
        labels = held.pop(wanted) if wanted in held else write_labels(store, self.labels)
        manifest.update({"labels": labels, "label_fingerprint": wanted, "earlier_labels": held})
        return manifest

    def _compute(self, attempt: Attempt, old: Store | None) -> Manifest:
        if old:
            log.info("The splits name nodes that %s lacks: computing its rows again", self.folder)
            rows = old.manifest["rows"]
            self.config = replace(
                self.config, keep=rows["keep"], halo=rows["halo"], unlabelled=rows["unlabelled"]
            )
        plan = self.plan()
        clear_abandoned(attempt, self.spills)
        log.info("Precomputing %s into %s", self.source.name, self.folder)
        attempt.spill.limit(plan.hold)
        pipeline = self.pipeline(attempt, self.source, self.config, plan, self.executor, self.like)
        return pipeline.run(self.settings, self.labels, old)

    def _publish(self, manifest: Manifest) -> Store:
        replaced = [] if self.folder.local else _published_files(self.folder)
        check_present(self.folder, listed_files(manifest))
        if self.folder.local:
            self.folder.write_bytes(UNTIDY, b"")
        write_sealed(self.folder, MANIFEST, manifest)
        store = Store(self.folder, manifest)
        if not self.folder.local:
            discard(store, replaced)  # Without a lock, other files may be another host's.
        return store
