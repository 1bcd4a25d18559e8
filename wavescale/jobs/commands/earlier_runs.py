"""Repeating the command of a run that an earlier release began.

That release may have encoded the same files, or drawn their split, in another way. The run keeps
both for as long as the files and the keys are unchanged.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from wavescale.common.claims import differences
from wavescale.common.folders import Folder
from wavescale.datasets import Labels
from wavescale.jobs.commands.stores import STORE_KEYS, open_graph, own_store
from wavescale.jobs.config.schemas import TrainCommandConfig
from wavescale.runs.run import CONFIG_FILE, RUN_FILE, Run
from wavescale.store import Store


def store_of_earlier_release(config: TrainCommandConfig, keys: dict[str, Any]) -> Store | None:
    """The store of the run at `run=`, if it is such a one. `keys` are as in config.json."""
    run = Run(Folder(str(config.run)))
    if config.overwrite or not config.has_source:
        return None
    if not (run.folder.exists(RUN_FILE) and run.folder.exists(CONFIG_FILE)):
        return None
    store = own_store(run, None)
    if not (store and run.has_labels_of(store) and is_from_earlier_release(run, store)):
        return None
    added = {key: keys["data"].get(key) for key in ("missing_labels", "labels", "time_column")}
    saved = {key: run.config.get(key) for key in STORE_KEYS}
    if differences(saved, keys) or any(added.values()):
        return None
    assert config.data
    # A table's classes were all kept then, and in arrays only −1 meant none.
    missing = [] if run.encoding["source"] else ["-1"] * (store.required_labels().values.ndim == 1)
    with open_graph(
        config, replace(config.data, missing_labels=missing), encoding=run.encoding["source"]
    ) as source:
        return (
            store
            if store.is_made_from(source) and has_same_labels(store, source.labels())
            else None
        )


def is_from_earlier_release(run: Run, store: Store) -> bool:
    """0.1.0 did not record whether a split was drawn, but a store that is rebuilt for it does."""
    labels = store.manifest["labels"]
    return labels is not None and ("drawn" not in labels or run.record["format"] == 1)


def has_same_labels(store: Store, now: Labels | None) -> bool:
    then = store.required_labels()
    nodes = store.source_order(then.nodes)
    order = np.argsort(nodes)
    return bool(
        now
        and now.task.names == then.task.names
        and np.array_equal(now.nodes, nodes[order])
        and np.array_equal(now.values.astype(then.values.dtype), then.values[order], equal_nan=True)
        and (now.drawn or np.array_equal(now.splits, then.splits[:, order]))
    )
