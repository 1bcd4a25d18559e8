"""Reading a graph and ordering its nodes, side by side, here or on the workers."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from wavescale.common.resources import set_threads, threads
from wavescale.common.threads import thread_map
from wavescale.datasets import TRAIN, Labels, Source
from wavescale.datasets.sharing import share
from wavescale.executor import Executor
from wavescale.partitioning.adjacency import block_starts
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.edge_pieces import EdgePieces
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.partitioning.ordering.partition import count_ends, partition_nodes
from wavescale.partitioning.plan import Plan
from wavescale.store.files import write_table
from wavescale.store.manifest import File


class Layout(TypedDict):
    order: File
    bounds: list[int]
    """Where the shards start."""
    starts: list[int]
    """Where the adjacency's blocks start."""


def read_and_order(
    edges: EdgePieces,
    features: FeaturePieces,
    labels: Labels | None,
    plan: Plan,
    readers: Executor,
) -> Layout:
    """Spill the edges and the features. Ordering needs only the edges, so it overlaps the rest."""
    attempt = features.attempt
    if layout := attempt.receipt("layout"):
        return layout
    training = labels.nodes[labels.splits[0] == TRAIN] if labels else np.empty(0, np.int64)
    order = partial(attempt.once, "layout", partial(_order, attempt, edges, plan, training))
    read_edges = partial(edges.load, edges.spans, readers)
    with attempt.stage("reading and partition"):
        if features.is_shared(readers):
            read_edges()
            on_a_host: Callable[[], Any] = partial(_on_all_cores, order, readers.workers_per_host)
            run = partial(share, readers, files=features.source.files(), label="Reading")
            features.load(run=lambda jobs: run([on_a_host, *jobs])[1:])
        else:
            if edges.is_shared(readers):
                read_edges()
            # A stream inflates on one thread, so two of them keep more cores busy.
            both: list[Callable[[], Any]] = [lambda: (read_edges(), order()), features.load]
            thread_map(call, both, min(2, threads()), attempt.spill.cancel)
        return order()


def write_ids(attempt: Attempt, source: Source) -> File | None:
    if (ids := source.ids()) is None:
        return None
    if ids.type == pa.string() and ids.nbytes >= 2**31:
        ids = ids.cast(pa.large_string())  # Looking ids up needs them in one array.
    return write_table(attempt.folder, "graph/ids", {"id": ids})


def _order(attempt: Attempt, edges: EdgePieces, plan: Plan, training: np.ndarray) -> Layout:
    ends = count_ends(edges, plan.nodes, plan.edges)
    order, bounds = partition_nodes(plan.method, plan.parts, edges, ends, training)
    file = write_table(attempt.folder, "graph/order", {"source": order})
    return Layout(order=file, bounds=bounds, starts=block_starts(ends[order], plan.pieces.entries))


def _on_all_cores(work: Callable[[], Any], workers_per_host: int) -> Any:
    """With the cores of the host's other workers too: they may finish long before."""
    set_threads((own := threads()) * workers_per_host)
    try:
        return work()
    finally:
        set_threads(own)
