"""`wavescale predict`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from wavescale.common.cache import diverting_cache
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
from wavescale.common.progress import log
from wavescale.datasets import Source, compressed_like
from wavescale.datasets.tables.folder import added_locations
from wavescale.distributed import open_executor
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig
from wavescale.inference.label_inputs import Inputs, has_enough_labels
from wavescale.inference.predict import predict_rows
from wavescale.inference.true_labels import TrueLabels
from wavescale.jobs.commands.earlier_runs import has_same_labels, is_from_earlier_release
from wavescale.jobs.commands.load import predictor_of
from wavescale.jobs.commands.recorded_source import read_like, recorded_data
from wavescale.jobs.commands.run_store import present_store, run_store
from wavescale.jobs.commands.stores import (
    as_trained,
    ensure_store,
    open_graph,
    own_store,
    snapshot_place,
)
from wavescale.jobs.config.schemas import PredictConfig, require_given
from wavescale.jobs.tablefile import TableFile
from wavescale.models.objectives import Columns
from wavescale.partitioning import store_changes
from wavescale.runs.run import Run, open_run
from wavescale.store import Store, open_store
from wavescale.store.manifest import MANIFEST


def run(config: PredictConfig) -> dict[str, Any]:
    file, ids = TableFile(str(config.out), config.overwrite), _wanted_ids(config)
    run = open_run(str(config.run), model=config.model)
    run.model.build()  # Before any precomputing, in case model= is missing or does not fit.
    with open_executor(config, config.memory, trains=False) as executor, ExitStack() as stack:
        if run.predicts_links:
            from wavescale.jobs.commands.predict_links import link_batches  # It loads Numba.

            batches = link_batches(config, run, ids, executor, stack)
            return {"out": str(file), "rows": file.write(batches)}
        if config.pairs:
            raise UserError("pairs= is for a run that was trained with data.task=link.")
        if config.add_edges:
            require_given(config, "add_nodes", "FILE")
        graph = _snapshot if config.has_source and not config.add_nodes else _stored
        store, source = graph(config, run, executor, stack)
        if config.add_nodes:
            return {"out": str(file), "rows": file.write([_new_nodes(config, run, store)])}
        nodes, truth = None if ids is None else store.find(ids), None
        if config.split or config.labels:
            truth = TrueLabels.of(run, store, source if config.has_source else None)
            nodes = truth.nodes(config.split) if config.split else nodes
        if nodes is None and source is None and not store.complete:
            log.info("The store keeps only some nodes. Add keep=all to predict every node.")
        batches = predict_rows(
            run,
            store,
            executor,
            nodes=nodes,
            top_k=config.top_k,
            embeddings=config.embeddings,
            attention=config.attention,
            source=source,
            config=config,
            truth=truth if config.labels else None,
            explainer=partial(_explainer, config, run) if config.explain else None,
        )
        return {"out": str(file), "rows": file.write(batches)}


def _new_nodes(config: PredictConfig, run: Run, store: Store) -> pa.RecordBatch:
    predictor = predictor_of(run, store, config.memory, many_calls=False, data=config.data)
    methods = ("embed",) * config.embeddings + ("attention",) * config.attention
    graph = predictor.loaded.graph
    nodes, edges = added_locations(
        str(config.add_nodes), config.add_edges, graph.types if graph.store.types else ()
    )
    with temporary_folder(config.scratch) as scratch:
        request = predictor.reader(scratch)(nodes, edges)
        wanted = config.top_k, config.explain, config.outcome, methods
        return pa.record_batch(predictor.answer(request, *wanted))


def _explainer(
    config: PredictConfig, run: Run, inputs: Inputs
) -> Callable[[np.ndarray, Tensor], Columns]:
    predictor = predictor_of(run, inputs, config.memory, many_calls=False)
    return partial(predictor.explanations, count=config.explain or 0, outcome=config.outcome)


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


def _stored(
    config: PredictConfig, run: Run, executor: Executor, stack: ExitStack
) -> tuple[Store, Source | None]:
    """The store to predict on and, where that may lack some nodes, the source that has all."""
    if config.store:
        store = as_trained(run, open_store(config.store))
    else:
        labelled = bool(run.reads_labels or config.split or config.labels)
        store = run_store(
            run, needs_labels=labelled, cache=config.cache, config=config, executor=executor
        )
    if store.complete or config.keep != "all" or config.add_nodes:
        return store, None
    if (data := recorded_data(run)) is None:
        raise UserError("The run was trained from a store alone: name its graph with data=.")
    return store, stack.enter_context(open_graph(config, data, run.encoding["source"], executor))


def _snapshot(
    config: PredictConfig, run: Run, executor: Executor, stack: ExitStack
) -> tuple[Store, Source]:
    """Likewise for `data=`. Only a `store=` outlasts `stack`."""
    assert config.data
    temporary = stack.enter_context(temporary_folder(config.scratch))
    stack.enter_context(diverting_cache(temporary))
    data = read_like(config.data, run)
    source = stack.enter_context(open_graph(config, data, run.encoding["source"], executor))
    location = config.store
    store = own_store(run, location) if location else present_store(run, config.cache)
    if store and store.is_made_from(source):
        if _says_nothing_new(source, run, store):
            return store, source
        location = None
    location = location or snapshot_place(config, temporary, executor, stack)
    settings = replace(
        config,
        store=location,
        bank=BankConfig(**run.record["bank"]),
        halo=int(run.model.config.needs_halo),
        overwrite=False,
    )
    encoded = compressed_like(source, run.encoding, run.projection, run.type_projections)
    if Folder(location).exists(MANIFEST) and (
        changes := store_changes(open_store(location), encoded, settings, run.encoding)
    ):
        raise UserError(
            f"{location} holds a store with {', '.join(changes)}, and predict replaces none. "
            "Name a new folder with store=, or delete that one."
        )
    return ensure_store(settings, encoded, executor, like=run.encoding), source


def _says_nothing_new(source: Source, run: Run, store: Store) -> bool:
    """Whether the labels of `source`, the run's own graph, leave the run's in use."""
    same = source.label_fingerprint() == run.label_fingerprint
    if same or not run.reads_labels or (labels := source.labels()) is None:
        return True
    if is_from_earlier_release(run, store) and has_same_labels(store, labels):
        return True
    if too_few := not has_enough_labels(run.model, known := len(labels.nodes), store.num_nodes):
        log.warning("This is the run's own graph with only %d labels: using the run's.", known)
    return too_few
