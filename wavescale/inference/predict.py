"""A run's answers for the nodes of a store, as a stream of Arrow batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.options import require
from wavescale.common.progress import Progress
from wavescale.datasets.source import Source
from wavescale.executor import Executor
from wavescale.inference.answers import run_outputs
from wavescale.inference.halo import ENTRIES_AT_ONCE, ENTRY_BYTES
from wavescale.inference.label_inputs import Inputs, prepare
from wavescale.inference.outputs import driver_budget
from wavescale.inference.true_labels import TrueLabels
from wavescale.models.base import NodeModel
from wavescale.models.objectives import Columns, Objective
from wavescale.partitioning import StoreConfig, cover_nodes, project_store
from wavescale.partitioning.feature_pieces import same_encoding
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import Run
from wavescale.store import Store
from wavescale.store.files import from_matrix

_WORKING_BYTES, _BYTES_A_NODE = 80_000_000, 24


def predict_rows(
    run: Run,
    store: Store,
    executor: Executor,
    nodes: np.ndarray | None = None,
    top_k: int | None = None,
    embeddings: bool = False,
    attention: bool = False,
    source: Source | None = None,
    config: StoreConfig | None = None,
    truth: TrueLabels | None = None,
    explainer: Callable[[Inputs], Callable[[np.ndarray, Tensor], Columns]] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Predictions for `nodes`, in their order; by default for the store's targets.

    With the `source` that `store` was made from, the default is every node, and rows that the store
    lacks are computed on the way; those come in the store's order, each once. `config` gives
    `memory` and `scratch`. `truth` adds each node's split and label. `explainer` gives, for a
    prepared store, further columns from some of its nodes and their scores.
    """
    config, objective = config or StoreConfig(), run.objective
    nodes = None if nodes is None else np.asarray(nodes, np.int64)
    store = as_encoded(run, store, executor, config.memory, config.scratch)
    if nodes is not None and len(nodes) and not 0 <= nodes.min() <= nodes.max() < store.num_nodes:
        raise UserError(f"There is no such node: the graph has 0 to {store.num_nodes - 1:,}.")
    check_top_k(objective, top_k)
    if attention:
        require_attention(run.model, run.model.build())
    _require_room(run, store, executor, config.memory)
    methods = ("embed",) * embeddings + ("attention",) * attention
    total = len(nodes) if nodes is not None else store.num_nodes if source else len(store.targets)
    with Progress("Predicting", total, "node") as progress:
        for piece, wanted in _pieces(run, store, executor, nodes, source, config):
            inputs = prepare(run, piece, executor, config.memory, config.scratch)
            attended = inputs.trained.build().attended if attention else []
            explanations = explainer(inputs) if explainer else None
            outputs = run_outputs(
                run, inputs, wanted, executor, config.memory, methods, config.scratch
            )
            for part, (scores, *more) in outputs:
                known = truth.columns(part) if truth else {}
                columns = {"id": store.ids(part), **known}
                results = dict(zip(methods, more, strict=True))
                columns |= output_columns(objective, scores, top_k, results, attended)
                columns |= explanations(part, scores) if explanations else {}
                progress.advance(len(part))
                yield pa.record_batch(columns)


def check_top_k(objective: Objective, top_k: int | None) -> None:
    if top_k is not None:
        require("top_k", top_k, top_k >= 1, "at least 1")
        require("top_k", top_k, objective.classifies, "left out for a regression")


def require_attention(trained: TrainedModel, module: NodeModel) -> None:
    if not module.attended:
        raise UserError(f"model={trained.config.name} has no attention weights.")


def output_columns(
    objective: Objective,
    scores: Tensor,
    top_k: int | None,
    results: Mapping[str, Tensor],
    attended: Sequence[str],
) -> Columns:
    """`results` are those of the model's methods `embed` and `attention`, if they are wanted."""
    columns = objective.columns(scores, top_k)
    if "embed" in results:
        columns["embedding"] = from_matrix(results["embed"].numpy())
    for index, channel in enumerate(attended if "attention" in results else ()):
        columns[f"attention_{channel}"] = pa.array(results["attention"][:, index].mean(1).numpy())
    return columns


def _require_room(run: Run, store: Store, executor: Executor, memory: str | None) -> None:
    """For what does not shrink with `memory`: the nodes' order and ids, and a halo's entries."""
    size = (
        _WORKING_BYTES
        + _BYTES_A_NODE * store.num_rows
        + 3 * sum(weight.nbytes for weight in run.model.weights.values())
    )
    if run.model.config.needs_halo:
        entries = min(
            store.entries + store.num_nodes, ENTRIES_AT_ONCE["cpu"] + int(store.degrees().max())
        )
        size += ENTRY_BYTES * entries + max(store.block_bytes) + 9 * store.num_nodes
    driver_budget(executor, memory).require("cpu", size, "the work of predicting")


def as_encoded(
    run: Run, store: Store, executor: Executor, memory: str | None, scratch: str | None
) -> Store:
    """`store` with the columns that the run reads: itself, or its compressed copy."""
    remedy = "Give predict the graph itself, with data=, to have it encoded like the run's."
    projects = run.compressed and not store.compressed
    projection = {"projection": run.encoding["projection"]} if projects else {}
    if not same_encoding(store.encoding | projection, run.encoding):
        raise UserError(
            f"The features of {store.location} are not encoded as those of {run.folder}. {remedy}"
        )
    # Channels of the same names differ under these.
    for key in ("walk", "scales"):
        if getattr(store.bank, key) != (trained := run.record["bank"][key]):
            raise UserError(f"The run was trained with bank.{key}={trained}. {remedy}")
    if projects and run.projection is not None:
        return project_store(store, run.projection, executor, memory, scratch)
    return store


def _pieces(
    run: Run,
    store: Store,
    executor: Executor,
    nodes: np.ndarray | None,
    source: Source | None,
    config: StoreConfig,
) -> Iterator[tuple[Store, np.ndarray]]:
    """Stores, each with the wanted nodes that it can score."""
    halo = run.model.config.needs_halo
    if store.complete or (nodes is None and source is None):
        stored = True
    else:
        stored = nodes is not None and bool(np.isin(nodes, store.targets).all())
    if stored and (store.has_halo or not halo):
        yield store, store.targets if nodes is None else nodes
    elif source is not None and run.model.config.from_store:
        for piece in cover_nodes(store, source, replace(config, halo=int(halo)), executor, nodes):
            yield piece, piece.targets
    else:
        raise UserError(
            f"{store.location} lacks rows that these predictions need. Give the graph with data=, "
            "or precompute with keep=all."
        )
