"""Precompute's five stages: read, order, adjacency, propagate, write.

Each step leaves a receipt with the attempt, so a repeated command skips what is finished.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

from torch import Tensor

from wavescale.common.errors import NoRoomError
from wavescale.common.gpu_memory import fill_in_background
from wavescale.datasets import Labels, Source
from wavescale.executor import Executor, InProcess
from wavescale.filters.bank import Refill, apply_bank, last_to_read_x
from wavescale.filters.operators import allocate
from wavescale.filters.schema import tail_channels
from wavescale.partitioning.adjacency import build_adjacency
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.config import StoreConfig
from wavescale.partitioning.edge_pieces import EdgePieces
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.partitioning.kept_rows import choose_rows, write_labels
from wavescale.partitioning.layout import read_and_order, write_ids
from wavescale.partitioning.path_responses import path_responses
from wavescale.partitioning.plan import Plan, disk_shortage, plan_rows
from wavescale.partitioning.projections import settle_projection
from wavescale.partitioning.propagation import ColumnBlock, Propagation
from wavescale.partitioning.related import record_encodings, type_features, write_related
from wavescale.partitioning.shards import write_group
from wavescale.store.manifest import FEATURES, Manifest
from wavescale.store.order import NodeOrder
from wavescale.store.reader import Store


@dataclass
class Pipeline:
    attempt: Attempt
    source: Source
    config: StoreConfig
    plan: Plan
    executor: Executor
    like: dict[str, Any] | None
    """The encoding of another store, whose normalising is to be repeated."""

    def run(self, settings: dict[str, Any], labels: Labels | None, old: Store | None) -> Manifest:
        """Write every file of a store but its manifest. The graph of `old` is taken over."""
        attempt, executor = self.attempt, self.executor
        manifest = old.manifest.copy() if old else Manifest()
        settle_projection(attempt, self.source, attempt.folder, manifest)
        if not old:
            # 1. Read the files, and 2. order the nodes.
            edges = EdgePieces(self.source, attempt.spill, self.plan.pieces.edges)
            readers = executor if self.plan.workers_read else InProcess()
            layout = read_and_order(edges, self._features, labels, self.plan, readers)

            # 3. Build the adjacency, in that order.
            attempt.spill.limit(self.plan.hold_buckets)
            order = NodeOrder(attempt.folder, layout["order"])
            adjacency = build_adjacency(
                attempt, executor, edges, order, layout["starts"], self.plan.threads
            )
            if self.source.related:
                manifest["related"] = write_related(
                    attempt, self.source, settings, order, self.plan, executor
                )
            attempt.spill.limit(self.plan.hold)
            manifest |= Manifest(
                name=self.source.name,
                settings=settings,
                num_nodes=self.plan.nodes,
                bounds=layout["bounds"],
                order=layout["order"],
                ids=attempt.once("ids", partial(write_ids, attempt, self.source)),
                adjacency=adjacency,
            )
        store = Store(attempt.folder, manifest)
        self._add_labels_and_rows(store, labels)

        # 4. Propagate: the filter bank, on a block of feature columns at a time.
        tails = tail_channels(store.schema) if store.complete else {}
        responses = self.propagate(store, tails)

        # 5. Write the responses, regrouped by rows into shards.
        writing = executor, self.plan.capacity
        manifest["features"] = write_group(responses, store, self.plan.channels, *writing)
        for kind, channels in tails.items():
            own = store.types[kind]
            own.manifest["features"] = write_group(responses, own, channels, *writing)
        responses.discard()
        manifest["timings"] = attempt.timings
        return manifest

    @cached_property
    def _features(self) -> FeaturePieces:
        plan = self.plan
        sizes = (
            self.source.shape.features or plan.features,
            plan.pieces.feature_rows,
            plan.columns.width,
        )
        return FeaturePieces(self.attempt, self.source, *sizes, self.like)

    def _add_labels_and_rows(self, store: Store, labels: Labels | None) -> None:
        """Write the labels, and choose the nodes whose responses are stored."""
        attempt, plan, manifest, key = self.attempt, self.plan, store.manifest, store.order.key
        keep, halo, unlabelled = plan.keep, plan.halo, self.config.unlabelled
        with attempt.stage("rows"):
            manifest["label_fingerprint"] = self.source.label_fingerprint()
            manifest["labels"] = attempt.once(f"labels-{key}", partial(write_labels, store, labels))
            choose = partial(choose_rows, store, labels, keep, halo, unlabelled)
            manifest["rows"] = attempt.once(f"rows-{key}-{keep}-{halo}-{unlabelled}", choose)
        if (rows := store.num_rows) > plan.rows:  # The plan could only estimate a halo's size.
            self.plan = plan_rows(self.source, self.config, plan.capacity, plan.device, keep, rows)
            attempt.spill.limit(self.plan.hold)
            needs = self.plan.store_bytes, attempt.spill.folder, self.plan.scratch_bytes
            if shortage := disk_shortage(store.folder, *needs):
                raise NoRoomError(f"With the halo there are {rows:,} rows. {shortage} Use halo=0.")

    def propagate(self, store: Store, tails: dict[str, list[str]]) -> Propagation:
        """The responses, for a store that has its graph and rows. Sets its `encoding`.

        `tails` are channels to keep of other node types too.
        """
        plan, features = self.plan, self._features
        types = type_features(self.attempt, self.source, store, plan, self.like)
        channels = [*plan.channels, *(name for names in tails.values() for name in names)]
        responses = Propagation(
            self.attempt, store, FEATURES, channels, plan.features, plan.columns, plan.device,
            directions=bool(store.bank.directed),
        )  # fmt: skip
        if responses.pending():
            with self.attempt.stage("reading"):
                features.load(store)  # Those made from degrees, or lost with an earlier attempt.
                for each in types.values():
                    each.load()
        store.manifest["encoding"] = features.encoding() | record_encodings(store, types)
        responses.run(self.executor, _BankTask(features, types, responses))
        return responses


@dataclass
class _BankTask:
    """What a worker does with a block of feature columns."""

    features: FeaturePieces
    types: dict[str, FeaturePieces]
    responses: Propagation
    next_x: Callable[[], Tensor] | None = None

    def __call__(self, block: ColumnBlock) -> None:
        responses, schema = self.responses, self.responses.store.schema
        if schema is None:
            responses.keep(block.columns, self._filter(*block))
            return
        bank = self._filter(block.columns, None) if schema.links_targets else ()
        paths = path_responses(
            responses, {schema.target: self.features, **self.types}, block.columns
        )
        responses.keep(block.columns, chain(bank, paths))

    def _filter(self, columns: range, following: range | None) -> Iterator[tuple[str, Tensor]]:
        store, graph = self.responses.store, self.responses.graph
        nodes, rows = store.num_nodes, self.responses.rows
        if graph.device.type == "cpu":  # Reading x twice costs little, and leaves room for columns.
            refill = Refill((nodes, len(columns)), partial(self.features.fill, store, columns))
            yield from apply_bank(graph, refill, store.bank, rows, reuse=True)
            return
        if self.next_x:
            x, self.next_x = self.next_x(), None
        else:
            x = self.features.fill(store, columns, allocate((nodes, len(columns)), graph.device))
        fits = len(following or ()) <= len(columns)
        for channel, values in apply_bank(graph, x, store.bank, rows, reuse=True):
            if following and fits and channel == last_to_read_x(store.bank):
                # The next block is uploaded into x, which the later hops do not read.
                target = x.view(-1)[: nodes * len(following)].view(nodes, -1)
                fill = partial(self.features.fill, store, following)
                self.next_x = fill_in_background(target, fill)
            yield channel, values
