"""Seeded graphs of OGB's sizes, any part of which is computed on demand.

Communities have log-uniform sizes of 200 to 30,000 nodes (less in a small graph). Expected degrees
follow a Pareto law within each, a fifth of the edges end anywhere, and node numbers are shuffled.
Features hint weakly at a node's own class, so a model gains much from the neighbours'.
"""

import numpy as np

from wavescale.common.threads import for_slices
from wavescale.datasets import synthetic_kernels as kernels
from wavescale.datasets.config import SYNTHETIC_SHAPES, SyntheticConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Edges
from wavescale.datasets.labels import make_labels
from wavescale.datasets.source import GraphShape, Labels, RandomAccessSource
from wavescale.datasets.splits import SPLIT_NAMES

VERSION = 1
"""Part of the fingerprint: raise it whenever a seed comes to give another graph."""
TAIL_INDEX = 1.6
CLASS_SEPARATION = 2.2
"""The length of a class's centre, in standard deviations of the noise."""
MIN_SPLIT_NODES = 10


class SyntheticSource(RandomAccessSource):
    def __init__(self, config: SyntheticConfig) -> None:
        self.config, self.duplicates = config, config.duplicates
        self.name = f"synthetic-{config.shape}-{config.scale:g}"
        self.normalize = config.normalize or "none"
        self._full = full = SYNTHETIC_SHAPES[config.shape]
        nodes, edges = round(full.nodes * config.scale), round(full.edges * config.scale)
        self._shape = GraphShape(nodes, edges, full.features, weighted=False)

        random = np.random.default_rng(config.seed)
        self._edge_key, self._class_key, key = random.integers(2**64, size=3, dtype=np.uint64)
        self._column_keys = random.integers(2**32, size=full.features, dtype=np.uint32)
        centres = random.standard_normal((full.classes, full.features), np.float32)
        self._centres = centres * (CLASS_SEPARATION / full.features**0.5)
        bits = (nodes - 1).bit_length()
        shuffle = kernels.Shuffle(*map(np.uint64, (nodes, 2**bits - 1, (bits + 1) // 2, key)))
        starts = _community_starts(nodes, random)
        buckets = np.arange(0, nodes, 2**kernels.BUCKET_BITS, dtype=np.uint64)
        first_communities = np.searchsorted(starts, buckets, side="right") - 1
        self._layout = shuffle, starts, first_communities.astype(np.int32)
        # Weights that fall as rank^(-1/a) are Pareto with index a; this inverts their running sum.
        quantiles = np.linspace(0, 1, 2**kernels.RANK_BITS + 1) ** (TAIL_INDEX / (TAIL_INDEX - 1))
        self._ranks = (quantiles * (2**32 - 1)).astype(np.uint64)

    @property
    def shape(self) -> GraphShape:
        return self._shape

    def graph_fingerprint(self) -> str:
        return digest("synthetic", VERSION, self.config.shape, self.config.scale, self.config.seed)

    def label_fingerprint(self) -> str:
        return digest(self.graph_fingerprint(), self.config.task, self.config.metric)

    def edge_range(self, start: int, stop: int) -> Edges:
        src, dst = np.empty((2, stop - start), np.int32)

        def fill(part: slice) -> None:
            first, key = start + part.start, self._edge_key
            kernels.fill_edges(src[part], dst[part], first, key, *self._layout, self._ranks)

        for_slices(fill, stop - start, grain=2**16)
        return Edges(src, dst, None)

    def feature_block(self, nodes: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        centres, keys = np.ascontiguousarray(self._centres[:, columns]), self._column_keys[columns]
        block = np.empty((len(nodes), len(keys)), np.float32)

        def fill(part: slice) -> None:
            rows = np.array(nodes[part], np.int64)
            kernels.fill_features(block[part], rows, self._classes(rows), centres, keys)

        for_slices(fill, len(nodes), grain=2**13)
        return block

    def labels(self) -> Labels | None:
        count = self.shape.nodes
        bounds = np.round(np.cumsum(self._full.split_sizes) * self.config.scale).astype(np.int64)
        sizes = np.maximum(np.diff(np.minimum(bounds, count), prepend=0), MIN_SPLIT_NODES)
        sizes[sizes.argmax()] -= max(0, sizes.sum() - count)
        chosen = np.random.default_rng([self.config.seed, 1]).choice(count, sizes.sum(), False)
        splits = np.zeros((1, count), np.int8)
        splits[0, chosen] = np.repeat(list(SPLIT_NAMES), sizes)
        nodes = np.sort(chosen)
        values, classes = self._classes(nodes)[:, None], list(range(self._full.classes))
        return make_labels(
            self.config, self.name, nodes, values, splits, classes=classes, metric="accuracy"
        )

    def _classes(self, nodes: np.ndarray) -> np.ndarray:
        return kernels.node_classes(nodes, self._full.classes, self._class_key, *self._layout)


def _community_starts(nodes: int, random: np.random.Generator) -> np.ndarray:
    largest = min(30_000, max(16, nodes // 16))
    smallest = min(200, largest // 4)
    sizes = np.exp(random.uniform(np.log(smallest), np.log(largest), nodes // smallest + 1))
    ends = np.cumsum(sizes.astype(np.int64))
    return np.concatenate([[0], ends[ends <= nodes - smallest], [nodes]]).astype(np.uint64)
