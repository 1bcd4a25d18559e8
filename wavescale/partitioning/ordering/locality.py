"""The default partitioner: balanced parts with a small cut, made of clusters of nodes."""

from collections.abc import Iterable

import numpy as np

from wavescale.datasets import Edges
from wavescale.partitioning.ordering.annealing import Links, anneal
from wavescale.partitioning.ordering.arranging import arrange
from wavescale.partitioning.ordering.label_propagation import (
    propagate_labels,
    shed_overload,
    sum_loads,
)
from wavescale.partitioning.ordering.sample import Sample, sample_neighbours

IMBALANCE = 1.1
"""The most that a part may hold of the nodes, edges and training nodes, over an equal share."""

_SOFT_LIMIT = IMBALANCE - 0.02
_NEIGHBOURS_PER_NODE = 8
_CACHED_NODES = 1 << 16
"""The rows of a larger cluster would not stay in the cache during a hop."""
_SMALL_ENTRIES = 1 << 22
"""A graph up to this size is not sampled, and gets a thorough search for a small cut."""


def by_locality(
    edges: Iterable[Edges], ends: np.ndarray, training: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the nodes, deal the clusters out to the parts, and then refine node by node.

    Returns each node's part and cluster.
    """
    nodes = len(ends)
    sample = sample_neighbours(edges, ends, max(_SMALL_ENTRIES, _NEIGHBOURS_PER_NODE * nodes))
    thorough = len(sample.neighbours) == ends.sum() and nodes * max(parts, 16) <= _SMALL_ENTRIES
    clusters = _cluster(sample, ends, parts, thorough)
    weights = np.zeros((nodes, 3), np.int32)
    weights[:, 0], weights[:, 1], weights[training, 2] = 1, np.minimum(ends, 2**31 - 1), 1
    sizes = sum_loads(clusters, weights, int(clusters.max()) + 1)
    labels = _deal(_link_clusters(sample, clusters, len(sizes)), sizes, parts, nodes)[clusters]
    if thorough:
        links = Links(*sample, np.ones(len(sample.neighbours), np.int32))
        anneal(links, weights, labels, parts, _SOFT_LIMIT, np.geomspace(1.5, 0.2, 60))

    totals = sizes.sum(0)
    capacity = np.maximum(totals * IMBALANCE // parts, totals // parts + 1).astype(np.int64)
    for _ in range(3):
        loads = sum_loads(labels, weights, parts)
        if (loads <= capacity).all():
            break
        shed_overload(arrange(labels, clusters, parts).order, labels, weights, loads, capacity)
    propagate_labels(sample, labels, weights, capacity, 3 if thorough else 1)
    return labels, clusters


def _deal(links: Links, sizes: np.ndarray, parts: int, nodes: int) -> np.ndarray:
    """Each cluster's part."""
    labels = np.arange(len(sizes), dtype=np.int32) % parts
    sweeps = min(2000, max(1 << 21, nodes // 8) // len(sizes) + 16)
    hottest = 4 * max(float(links.strengths.sum()), 1.0) / len(sizes)
    anneal(links, sizes, labels, parts, _SOFT_LIMIT, np.geomspace(hottest, hottest / 400, sweeps))
    return labels


def _cluster(sample: Sample, ends: np.ndarray, parts: int, thorough: bool) -> np.ndarray:
    """Each node's cluster, numbered from 0. There are few enough to anneal."""
    nodes, (per_part, rounds) = len(ends), (16, 6) if thorough else (2, 3)
    labels = np.arange(nodes, dtype=np.int32)
    weights = np.minimum(ends, 2**30).astype(np.int32) + np.int32(ends.mean() + 1)
    capacity = np.array(
        [weights.sum(dtype=np.int64) // max(parts * per_part, nodes // _CACHED_NODES)]
    )
    propagate_labels(sample, labels, weights[:, None], capacity, rounds)
    # Clusters that are too small to matter share a number with the next few of their kind.
    sizes = np.bincount(labels)
    least = max(1, min(nodes // 2048, max(512, parts)))
    small = sizes < least
    sizes[~small] = 0
    numbers = (np.cumsum(sizes, out=sizes) // least).astype(np.int32)
    numbers[~small] = numbers[-1] + bool(sizes[-1]) + np.arange(np.count_nonzero(~small))
    return numbers[labels]


def _link_clusters(sample: Sample, clusters: np.ndarray, count: int) -> Links:
    """The most strongly linked pairs of clusters, with their numbers of edges."""
    stride = -(-len(sample.neighbours) // max(_SMALL_ENTRIES // 2, len(clusters) // 8))
    rows = np.arange(0, len(clusters), max(stride, 1))
    counts = sample.offsets[rows + 1] - sample.offsets[rows]
    entries = np.repeat(sample.offsets[rows + 1] - counts.cumsum(), counts)
    entries += np.arange(len(entries))
    own, other = np.repeat(clusters[rows], counts), clusters[sample.neighbours[entries]]
    own, other = own[own != other], other[own != other]
    links = np.minimum(own, other).astype(np.int64) << 32 | np.maximum(own, other)
    pairs, strengths = np.unique(links, return_counts=True)
    strongest = np.argsort(-strengths, kind="stable")[: max(1 << 16, len(clusters) // 256)]
    pairs, strengths = pairs[strongest], strengths[strongest]
    pairs = np.concatenate([pairs, (pairs & 0xFFFFFFFF) << 32 | pairs >> 32])
    ascending = np.argsort(pairs)
    pairs, strengths = pairs[ascending], np.tile(strengths, 2)[ascending]
    offsets = np.searchsorted(pairs, np.arange(count + 1) << 32)
    return Links(offsets, (pairs & 0xFFFFFFFF).astype(np.int32), strengths.astype(np.int32))
