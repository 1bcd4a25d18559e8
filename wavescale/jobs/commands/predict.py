"""`wavescale predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.datasets import SOURCES, DataConfig, Source, compressed_like
from wavescale.distributed import open_executor
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig
from wavescale.inference.label_inputs import has_enough_labels
from wavescale.inference.predict import predict_rows
from wavescale.jobs.commands.earlier_runs import has_same_labels, is_from_earlier_release
from wavescale.jobs.commands.stores import (
    as_trained,
    ensure_store,
    open_graph,
    own_store,
    run_store,
)
from wavescale.jobs.config.compose import as_dict
from wavescale.jobs.config.schemas import PredictConfig
from wavescale.jobs.tablefile import TableFile
from wavescale.runs.run import Run, open_run
from wavescale.store import Store, open_store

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


def run(config: PredictConfig) -> dict[str, Any]:
    file, ids = TableFile(str(config.out), config.overwrite), _wanted_ids(config)
    run = open_run(str(config.run), model=config.model)
    run.model.build()  # Before any precomputing, in case model= is missing or does not fit.
    with (
        open_executor(config, config.memory, trains=False) as executor,
        _graph(config, run, executor) as (store, source),
    ):
        if ids is None and source is None and not store.complete:
            log.info("The store keeps only some nodes. Add keep=all to predict every node.")
        batches = predict_rows(
            run,
            store,
            executor,
            nodes=None if ids is None else store.find(ids),
            top_k=config.top_k,
            embeddings=config.embeddings,
            attention=config.attention,
            source=source,
            config=config,
        )
        return {"out": str(file), "rows": file.write(batches)}


def _wanted_ids(config: PredictConfig) -> list[str] | None:
    ids = config.ids
    if config.ids_file:
        try:
            lines = Path(config.ids_file).expanduser().read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot read ids_file={config.ids_file}: {error}") from None
        ids = [line.strip() for line in lines if line.strip()]
    if ids == []:
        raise UserError("The list of ids is empty. Leave it out to predict all nodes.")
    return ids


@contextmanager
def _graph(
    config: PredictConfig, run: Run, executor: Executor
) -> Iterator[tuple[Store, Source | None]]:
    """The store to predict on and, where that may lack some nodes, the source that has all."""
    if config.data and config.has_source:
        data = _read_like(config.data, run)
        with open_graph(config, data, run.encoding["source"], executor) as source:
            yield _snapshot_store(config, run, source, executor), source
        return
    if config.store:
        store = as_trained(run, open_store(config.store))
    else:
        store = run_store(run, None, run.reads_labels)
    if store.complete or config.keep != "all":
        yield store, None
        return
    with open_graph(config, _own_data(run), run.encoding["source"], executor) as source:
        yield store, source


def _snapshot_store(config: PredictConfig, run: Run, source: Source, executor: Executor) -> Store:
    """The run's own store if `source` says nothing new; otherwise another, encoded like it."""
    location = config.store
    if (store := own_store(run, location)) and store.is_made_from(source):
        same = source.label_fingerprint() == run.label_fingerprint
        if same or not run.reads_labels or (labels := source.labels()) is None:
            return store
        if is_from_earlier_release(store) and has_same_labels(store, labels):
            return store
        if not has_enough_labels(run.model, known := len(labels.nodes), store.num_nodes):
            log.warning("This is the run's own graph with only %d labels: using the run's.", known)
            return store
        location = None
    settings = replace(
        config,
        store=location,
        bank=BankConfig(**run.record["bank"]),
        halo=int(run.model.config.needs_halo),
        overwrite=False,
    )
    source = compressed_like(source, run.encoding, run.projection, run.type_projections)
    return ensure_store(settings, source, executor, like=run.encoding)


def _read_like(data: DataConfig, run: Run) -> DataConfig:
    """`data`, with the column names and rules that the run was given where it names none."""
    saved, given = run.config.get("data") or {}, as_dict(data)
    default = as_dict(SOURCES[data.name])
    # The seed draws a missing split, but a generated graph's seed says which graph is meant.
    shared = _SHARED_BY_SNAPSHOTS + ("seed",) * (data.name != "synthetic")
    unset = [key for key in shared if key in given and given[key] == default[key]]
    data = replace(data, **{key: saved[key] for key in unset if key in saved})
    # A few whole numbers would look like classes.
    return data if run.model.objective.classifies else replace(data, task=run.model.task.kind)


def _own_data(run: Run) -> DataConfig:
    saved = run.config.get("data") or {}
    if saved.get("name") not in SOURCES:
        raise UserError("The run was trained from a store alone: name its graph with data=.")
    return replace(SOURCES[saved["name"]], **saved)
