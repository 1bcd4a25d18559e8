"""`wavescale predict`, on a link run."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.leftovers import temporary_folder
from wavescale.datasets.config import LINK, ColumnsConfig
from wavescale.executor import Executor
from wavescale.jobs.commands.link_stores import for_links, open_links
from wavescale.jobs.commands.load import read_columns
from wavescale.jobs.commands.recorded_source import read_like
from wavescale.jobs.commands.run_store import run_store
from wavescale.jobs.commands.stores import snapshot_place
from wavescale.jobs.config.schemas import PredictConfig
from wavescale.links.pipeline import LinkPipeline
from wavescale.links.reach import Reach
from wavescale.partitioning import build_store
from wavescale.runs.run import Run
from wavescale.serving.link_predictor import LinkPredictor
from wavescale.store import Store, open_store

_FOR_NODES = ("split", "labels", "embeddings", "attention", "explain")


def link_batches(
    config: PredictConfig, run: Run, ids: list[str] | None, executor: Executor, stack: ExitStack
) -> Iterator[pa.RecordBatch]:
    if keys := [key for key in _FOR_NODES if getattr(config, key)]:
        raise UserError(f"{keys[0]}= is for the labels of nodes: leave it out for a link run.")
    is_snapshot = config.has_source and not config.has_only_columns
    if is_snapshot:
        store = _snapshot(config, run, executor, stack)
    elif config.store:
        store = open_store(config.store)
    else:
        store = run_store(run, cache=config.cache, config=config, executor=executor)
    columns = read_columns(run, config.data if config.has_only_columns else None)
    predictor = LinkPredictor(run, store, columns, config.memory, executor)
    scratch, new = stack.enter_context(temporary_folder(config.scratch)), None
    if config.add_nodes or config.add_edges:
        new = predictor.reader.new_heads(config.add_nodes, config.add_edges, scratch)
    if config.pairs:
        return predictor.scores(config.pairs, scratch, new)
    return predictor.new_lists(new, config.top_k) if new else predictor.lists(ids, config.top_k)


def _snapshot(config: PredictConfig, run: Run, executor: Executor, stack: ExitStack) -> Store:
    """The ranker reads no column by name, so a snapshot's features are encoded anew."""
    assert config.data
    relation = config.data.relation or "__".join(run.record["links"])
    data = replace(read_like(config.data, run), task=LINK, relation=relation, snapshot=True)
    if isinstance(data, ColumnsConfig):  # So that repeated edges count as they did.
        data.time_column = data.time_column or (run.config.get("data") or {}).get("time_column")
    settings = for_links(config)
    temporary = stack.enter_context(temporary_folder(config.scratch))
    location = config.store or snapshot_place(settings, temporary, executor, stack)
    pipeline = partial(LinkPipeline, reach=Reach(**run.record["reach"]))
    with open_links(config, data, config.graph, executor) as source:
        return build_store(source, settings, location, executor, pipeline=pipeline)
