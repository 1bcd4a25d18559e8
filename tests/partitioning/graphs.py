"""Graphs in memory behind the streaming interface, and checks of a store against them."""

import pickle
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from unittest import mock

import numpy as np
import pyarrow as pa

from tests import reference
from wavescale.common.spans import spans
from wavescale.datasets import Edges, Fragment, GraphShape, Labels, Source, Task
from wavescale.datasets.fingerprints import digest
from wavescale.partitioning import PartitionConfig, StoreConfig, column_blocks, plan, shards
from wavescale.partitioning.spill import Spill
from wavescale.store.manifest import LOCK, MANIFEST, listed_files


@dataclass
class ArraySource(Source):
    src: np.ndarray
    dst: np.ndarray
    x: np.ndarray
    weight: np.ndarray | None = None
    classes: np.ndarray | None = None
    split: np.ndarray | None = None
    names: list | None = None
    normalize: str = "none"
    duplicates: str = "max"
    name: str = "arrays"
    reads: Counter = field(default_factory=Counter)

    @property
    def shape(self):
        return GraphShape(len(self.x), len(self.src), self.x.shape[1], self.weight is not None)

    def graph_fingerprint(self):
        return digest(self.src, self.dst, self.x, self.weight, self.names)

    def label_fingerprint(self):
        return digest(self.classes, self.split)

    def edge_fragments(self, size):
        return [Fragment(s, partial(self._edges_of, s)) for s in spans(len(self.src), size + 7)]

    def _edges_of(self, span):
        self.reads["edges"] += span.start == 0 or not self.reads["edges"]
        weight = None if self.weight is None else self.weight[span]
        yield Edges(self.src[span].astype(np.int32), self.dst[span].astype(np.int32), weight)

    def feature_fragments(self, size):
        return [Fragment(range(len(self.x)), self._features)] if self.x.size else []

    def _features(self):
        self.reads["features"] += 1
        yield self.x.copy()

    def labels(self):
        if self.classes is None:
            return None
        task = Task("multiclass", 3, "accuracy", ["a", "b", "c"])
        return Labels(task, np.arange(len(self.x)), self.classes, self.split[None].astype(np.int8))

    def ids(self):
        return self.names and pa.chunked_array([self.names[:5], self.names[5:]])

    def but(self, **changes):
        return replace(self, reads=Counter(), **changes)


def random_graph(nodes=120, edges=400, columns=5, seed=0, weighted=False, **fields):
    """With repeats, self-loops and isolated nodes; about a sixth of the nodes are in a split."""
    random = np.random.default_rng(seed)
    src, dst = random.integers(max(nodes - 3, 1), size=(2, edges))
    src, dst = np.r_[src, dst[: edges // 8]], np.r_[dst, src[: edges // 8]]
    return ArraySource(
        src,
        dst,
        random.standard_normal((nodes, columns), np.float32),
        random.uniform(0.1, 5, len(src)).astype(np.float32) if weighted else None,
        random.integers(3, size=nodes),
        random.integers(1, 4, nodes) * (random.random(nodes) < 0.17),
        **fields,
    )


def settings(parts=3, method="locality", **fields):
    return StoreConfig(partition=PartitionConfig(parts, method), **fields)


def in_pieces(width=2, edges=160, batch=1500, hold=False):
    """Make a tiny graph take a large one's course: many pieces, blocks and batches, on disk."""
    patches = [
        mock.patch.multiple(
            plan,
            EDGES_PER_PIECE=(edges, edges),
            ENTRIES_PER_BLOCK=(2 * edges, 2 * edges),
            VALUES_PER_PIECE=(2 * edges, 2 * edges),
        ),
        mock.patch.object(shards, "BATCH_BYTES", batch),
        mock.patch.object(
            column_blocks, "_quickest_width", lambda costs, *_: min(width, costs.columns)
        ),
        *([] if hold else [mock.patch.object(Spill, "limit")]),
    ]
    stack = ExitStack()
    for patch in patches:
        stack.enter_context(patch)
    return stack


class OtherHosts:
    """Tasks get only pickled copies, run backwards, and run twice, as after a lost worker."""

    workers, workers_per_host, device, overhead, local = 2, 1, "cpu", 0, False

    def map(self, task, items):
        results = []
        for item in reversed(list(items)):
            for _ in range(2):
                copy, argument = pickle.loads(pickle.dumps((task, item)))
                result = copy(argument)
            results.append(pickle.loads(pickle.dumps(result)))
        return reversed(results)

    def as_completed(self, task, items):
        items = list(items)
        return reversed(list(zip(items, self.map(task, items), strict=True)))


def adjacency(source, sparse=False):
    edges = source.src, source.dst, len(source.x), source.weight
    return reference.adjacency(*edges, source.duplicates, sparse)


def assert_matches_reference(store, source, x=None):
    """Every channel of a complete store is within its precision's bound."""
    x, w, bank = source.x if x is None else x, adjacency(source, sparse=True), store.bank
    expected = reference.bank(w, x, bank.low, bank.scales, bank.walk, bank.second_order)
    if bank.directed:
        expected |= reference.directed(source.src, source.dst, x, bank.directed)
    assert set(expected) == set(store.channels)
    actual = {name: store.responses(name, source.names or range(len(x))) for name in expected}
    for name, values in expected.items():
        errors = reference.column_errors(w, x, values, actual[name], bank.walk)
        assert errors.max() <= (2e-3 if bank.dtype == "float16" else 1e-5), name
    assert reference.hub_error(w, expected, actual) <= 0.01


def contents(store):
    """What makes two stores the same: every file's checksum, whatever its name."""
    return [file["xxh3_128"] for file in listed_files(store.manifest)]


def stray_files(store):
    listed = {file["path"] for file in listed_files([store.manifest, store.added])}
    return set(store.folder.sizes()) - listed - {MANIFEST, LOCK}
