"""The source that a run was trained on, read again as it was then.

A run may come from anyone, so its keys only choose among Wavescale's own readers: they import
nothing else and download nothing.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from wavescale.common.cache import without_downloads
from wavescale.common.errors import UserError
from wavescale.common.leftovers import temporary_folder
from wavescale.common.resources import memory_budget
from wavescale.datasets import SOURCES, TRAIN, DataConfig, Labels, Source, open_source
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.free_text.model_files import Pinned, locate
from wavescale.datasets.labels import labels_digest
from wavescale.executor import Executor
from wavescale.jobs.config.compose import as_dict, flatten
from wavescale.jobs.config.paths import SOURCE_PATHS
from wavescale.partitioning import StoreConfig
from wavescale.runs.run import Run

_SHARED_BY_SNAPSHOTS = (
    "duplicates",
    "task",
    "metric",
    "missing_labels",
    "id_column",
    "label_column",
    "match_case",
    "decimal",
    "src_column",
    "dst_column",
    "weight_column",
)
_SCHEMES = ("file://", "s3://", "gs://", "gcs://")
"""For other URIs, Arrow loads whichever library or fsspec plug-in they name."""


def recorded_data(run: Run) -> DataConfig | None:
    """The run's `data.*` keys; None if it was trained from a store alone."""
    saved = run.config.get("data") or {}
    if saved.get("name") not in SOURCES:
        return None
    known = as_dict(default := SOURCES[saved["name"]])
    # The run's encoding has the text model, at the revision that it trained with.
    keys = {key: value for key, value in saved.items() if key in known and key != "text_model"}
    return replace(default, **keys)


def read_like(data: DataConfig, run: Run) -> DataConfig:
    """`data`, with the column names and rules that the run was given where it names none."""
    saved, given = run.config.get("data") or {}, as_dict(data)
    default = as_dict(SOURCES[data.name])
    # The seed draws a missing split, but a generated graph's seed says which graph is meant.
    shared = _SHARED_BY_SNAPSHOTS + ("seed",) * (data.name != "synthetic")
    unset = [key for key in shared if key in given and given[key] == default[key]]
    data = replace(data, **{key: saved[key] for key in unset if key in saved})
    # A few whole numbers would look like classes.
    return data if run.model.objective.classifies else replace(data, task=run.model.task.kind)


def require_plain_locations(data: DataConfig) -> None:
    for key, value in flatten({"data": as_dict(data)}).items():
        if key in SOURCE_PATHS and "://" in f"{value}" and not value.startswith(_SCHEMES):
            raise UserError(f"{key}={value} is read only if a command names it.")


@contextmanager
def _opened(
    run: Run, data: DataConfig, config: StoreConfig, executor: Executor, snapshot: bool
) -> Iterator[Source]:
    require_plain_locations(data)
    with temporary_folder(config.scratch) as scratch:
        with without_downloads():
            for model in set(_text_models(run.encoding)):
                locate(model)
            budget, encoding = memory_budget(config.memory), run.encoding["source"]
            source = open_source(data, scratch, budget, encoding, executor, snapshot)
        yield source


def _text_models(encoding: Any) -> Iterator[Pinned]:
    if isinstance(encoding, dict):
        if encoding.get("kind") == "embedding":
            yield Pinned(encoding["model"], encoding["revision"])
        encoding = list(encoding.values())
    for part in encoding if isinstance(encoding, list) else ():
        yield from _text_models(part)


@contextmanager
def open_as_trained(
    run: Run, data: DataConfig, config: StoreConfig, executor: Executor
) -> Iterator[Source]:
    """The source of `recorded_data`, with the run's encoding and its very labels and splits."""
    with ExitStack() as stack:
        # 0.1.0 refused and decided less about labels, much as is done for a snapshot.
        for earlier in (True,) if run.record["format"] == 1 else (False, True):
            source = stack.enter_context(_opened(run, data, config, executor, earlier))
            if earlier and source.label_fingerprint() != run.label_fingerprint:
                source = _LabelledAsReleased(source, run, data.seed)
            if source.label_fingerprint() == run.label_fingerprint:
                yield source
                return
    raise UserError("Its labels or splits have changed.")


class _LabelledAsReleased(Delegating):
    """0.1.0 drew a missing split by rows, and chose the task's metric and units in another way."""

    def __init__(self, inner: Source, run: Run, seed: int) -> None:
        super().__init__(inner)
        self._labels = labels = inner.labels()
        if labels is None or labels.task.names != run.model.task.names:
            return
        splits, count = labels.splits, len(labels.nodes)
        if labels.drawn:
            rank = np.random.default_rng(seed).permutation(count)
            parts = np.searchsorted([round(0.6 * count), round(0.8 * count)], rank, side="right")
            splits = (TRAIN + parts).astype(np.int8)[None]
        values = labels.values.astype(np.float32) if labels.task.offset else labels.values
        self._labels = replace(labels, task=run.model.task, values=values, splits=splits)

    def labels(self) -> Labels | None:
        return self._labels

    def label_fingerprint(self) -> str:
        return labels_digest(self._labels)
