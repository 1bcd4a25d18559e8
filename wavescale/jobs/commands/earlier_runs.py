"""Repeating the command of a run that an earlier release began.

That release may have encoded the same files, or drawn their split, in another way. The run keeps
both for as long as the files and the keys are unchanged.
"""

from typing import Any

import numpy as np

from wavescale.common.claims import differences
from wavescale.common.folders import Folder
from wavescale.datasets import Labels
from wavescale.jobs.commands.stores import open_graph, own_store
from wavescale.jobs.config.schemas import TrainCommandConfig
from wavescale.runs.run import CONFIG_FILE, RUN_FILE, Run
from wavescale.store import Store

_STORE_KEYS = ("data", "store", "cache", "bank", "partition", "keep", "halo", "unlabelled")


def store_of_earlier_release(config: TrainCommandConfig, keys: dict[str, Any]) -> Store | None:
    """The store of the run at `run=`, if it is such a one. `keys` are as in config.json."""
    run = Run(Folder(str(config.run)))
    if config.overwrite or not config.has_source:
        return None
    if not (run.folder.exists(RUN_FILE) and run.folder.exists(CONFIG_FILE)):
        return None
    store = own_store(run, None)
    # 0.1.0 did not record whether a split was drawn.
    if not (store and run.has_labels_of(store)) or "drawn" in (store.manifest["labels"] or ()):
        return None
    added = {key: keys["data"].get(key) for key in ("missing_labels", "labels", "time_column")}
    saved = {key: run.config.get(key) for key in _STORE_KEYS}
    if differences(saved, keys) or any(value is not None for value in added.values()):
        return None
    with open_graph(config, encoding=run.encoding["source"]) as source:
        return store if store.is_made_from(source) and _same(store, source.labels()) else None


def _same(store: Store, now: Labels | None) -> bool:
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
