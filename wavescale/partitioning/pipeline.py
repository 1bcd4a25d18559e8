"""The stages of a precompute, in order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.gpu_memory import fill_in_background
from wavescale.datasets import TRAIN, Labels, Source
from wavescale.executor import Executor, InProcess
from wavescale.filters.bank import apply_bank, last_to_read_x
from wavescale.filters.graph import Graph
from wavescale.filters.operators import allocate
from wavescale.partitioning.adjacency import block_starts, build_adjacency
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.config import StoreConfig
from wavescale.partitioning.edge_pieces import EdgePieces
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.partitioning.groups import ColumnBlock, GroupWriter
from wavescale.partitioning.kept_rows import mark_rows, wanted_nodes, write_labels, write_rows
from wavescale.partitioning.ordering.partition import partition_nodes
from wavescale.partitioning.ordering.sample import count_ends
from wavescale.partitioning.plan import Plan, disk_shortage, plan_rows
from wavescale.store.files import write_table
from wavescale.store.manifest import FEATURES, Manifest, Rows
from wavescale.store.order import NodeOrder
from wavescale.store.reader import Store


@dataclass
class Stages:
    job: Attempt
    source: Source
    config: StoreConfig
    plan: Plan
    executor: Executor
    like: dict[str, Any] | None

    @cached_property
    def _edges(self) -> EdgePieces:
        return EdgePieces(self.source, self.job.spill, self.plan.pieces.edges)

    @cached_property
    def _features(self) -> FeaturePieces:
        plan = self.plan
        sizes = plan.features, plan.pieces.feature_rows, plan.columns.width
        return FeaturePieces(self.job, self.source, *sizes, self.like)

    def run(self, settings: dict[str, Any], labels: Labels | None, old: Store | None) -> Manifest:
        """Write every file of a store but its manifest. The graph of `old` is taken over."""
        manifest = old.manifest.copy() if old else self._graph(settings, labels)
        store = Store(self.job.folder, manifest)
        plan, key = self.plan, store.order.key
        with self.job.stage("rows"):
            manifest["label_fingerprint"] = self.source.label_fingerprint()
            manifest["labels"] = self.job.once(
                f"labels-{key}", partial(write_labels, store, labels)
            )
            step = f"rows-{key}-{plan.keep}-{plan.halo}-{self.config.unlabelled}"
            manifest["rows"] = self.job.once(step, partial(self._rows, store, labels))
        self._check_halo(store)
        self.add_features(store)
        manifest["timings"] = self.job.timings
        return manifest

    def _graph(self, settings: dict[str, Any], labels: Labels | None) -> Manifest:
        job, layout = self.job, self.job.receipt("layout")
        if layout is None:
            # Files are read here, where they are known to be. Each is bound by one serial inflate.
            work: list[Callable[[], Any]] = [partial(self._layout, labels), self._features.load]
            layout = job.run("reading and partition", InProcess(), call, work, 2)[0]
        order = NodeOrder(job.folder, layout["order"])
        blocks = build_adjacency(
            job, self.executor, self._edges, order, layout["starts"], self.plan.lanes
        )
        return Manifest(
            name=self.source.name,
            settings=settings,
            num_nodes=self.plan.nodes,
            bounds=layout["bounds"],
            order=layout["order"],
            ids=layout["ids"],
            adjacency=blocks,
        )

    def _layout(self, labels: Labels | None) -> dict[str, Any]:
        """Order the nodes, and choose the adjacency's blocks."""
        plan, edges, folder = self.plan, self._edges, self.job.folder
        edges.load(edges.spans)
        ends = count_ends(edges, plan.nodes)
        training = labels.nodes[labels.splits[0] == TRAIN] if labels else np.empty(0, np.int64)
        order, bounds = partition_nodes(plan.method, plan.parts, edges, ends, training)
        ids = self.source.ids()
        if ids is not None and ids.type == pa.string() and ids.nbytes >= 2**31:
            ids = ids.cast(pa.large_string())  # Looking ids up needs them in one array.
        layout = {
            "bounds": bounds,
            "starts": block_starts(ends[order], plan.pieces.entries),
            "order": write_table(folder, "graph/order", {"source": order}),
            "ids": None if ids is None else write_table(folder, "graph/ids", {"id": ids}),
        }
        return self.job.once("layout", lambda: layout)

    def _rows(self, store: Store, labels: Labels | None) -> Rows:
        if self.plan.keep == "all":
            return Rows(keep="all", halo=0, unlabelled=0, count=store.num_nodes, file=None)
        halo, unlabelled = self.plan.halo, self.config.unlabelled
        targets = store.order.positions()[wanted_nodes(labels, store.num_nodes, unlabelled)]
        nodes, is_target = mark_rows(store, targets, bool(halo))
        file = write_rows(store.folder, nodes, is_target)
        return Rows(keep="labelled", halo=halo, unlabelled=unlabelled, count=len(nodes), file=file)

    def _check_halo(self, store: Store) -> None:
        """A halo's size is known only now. Plan again if it is larger than was estimated."""
        plan, rows = self.plan, store.num_rows
        if rows > plan.rows:
            self.plan = plan_rows(
                self.source, self.config, plan.capacity, plan.device, plan.keep, rows
            )
            self.job.spill.limit(self.plan.hold)
            needs = self.plan.store_bytes, self.job.spill.folder, self.plan.scratch_bytes
            if shortage := disk_shortage(store.folder, *needs):
                raise UserError(f"With the halo there are {rows:,} rows. {shortage} Use halo=0.")

    def add_features(self, store: Store) -> None:
        """Fill in the `encoding` and `features` of a store that has its graph and rows."""
        plan, pieces = self.plan, self._features
        writer = GroupWriter(self.job, store, FEATURES, plan.channels, plan.features, plan.columns)
        if writer.pending():
            with self.job.stage("reading"):
                pieces.load(store)
        store.manifest["encoding"] = pieces.encoding()
        store.manifest["features"] = writer.write(
            self.executor, plan.capacity, BankResponses(pieces), bool(store.bank.directed)
        )


@dataclass
class BankResponses:
    """The bank on a block of features.

    On a GPU, the next block is read and uploaded during this one's later hops. It takes the memory
    of this one, which those hops no longer need.
    """

    pieces: FeaturePieces
    next_block: Callable[[], Tensor] | None = None

    def __call__(
        self, store: Store, graph: Graph, block: ColumnBlock, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        (columns, following), nodes = block, store.num_nodes
        if self.next_block:
            x, self.next_block = self.next_block(), None
        else:
            x = self.pieces.fill(store, columns, allocate((nodes, len(columns)), graph.device))
        fits = x.is_cuda and len(following or ()) <= len(columns)
        for channel, responses in apply_bank(graph, x, store.bank, rows, reuse=True):
            if following and fits and channel == last_to_read_x(store.bank):
                target = x.view(-1)[: nodes * len(following)].view(nodes, -1)
                fill = partial(self.pieces.fill, store, following)
                self.next_block = fill_in_background(target, fill)
            yield channel, responses
