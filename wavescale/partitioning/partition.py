"""Assigning nodes to parts, and ordering them so that a hop finds its neighbours in the cache."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wavescale.datasets import Edges
from wavescale.partitioning.propagation import propagate_labels, shed_overload, sum_loads
from wavescale.partitioning.sample import Sample, sample_neighbours

IMBALANCE = 1.1
"""The most that a part may hold of the nodes, edges and training nodes, over an equal share."""

_NEIGHBOURS_PER_NODE = 8
_WHOLE_GRAPH_ENTRIES = 1 << 22
"""A graph up to this size is not sampled."""
_CLUSTERS_PER_PART = 16
_CLUSTER_ROUNDS = 5
_REFINING_ROUNDS = 2


class Partition(NamedTuple):
    order: np.ndarray
    """int32 [n]: the source's index of the node at each position."""
    bounds: list[int]


def partition_nodes(
    method: str, parts: int, edges: Iterable[Edges], ends: np.ndarray, training: np.ndarray
) -> Partition:
    """Partition a graph with `ends[v]` edges at node v, of which `training` are trained on."""
    nodes = len(ends)
    if method == "ranges" or parts == 1:
        bounds = [part * nodes // parts for part in range(parts + 1)]
        return Partition(np.arange(nodes, dtype=np.int32), bounds)
    if method == "metis":
        return _arrange(_whole_graph_metis(edges, ends, parts), np.zeros(nodes, np.int32), parts)
    return _arrange(*_by_locality(edges, ends, training, parts), parts)


def _whole_graph_metis(edges: Iterable[Edges], ends: np.ndarray, parts: int) -> np.ndarray:
    graph = sample_neighbours(edges, ends, int(ends.sum()))
    pairs = np.unique(np.repeat(np.arange(len(ends)) << 32, ends) | graph.neighbours)
    return _metis(pairs, len(ends), parts)


def _by_locality(
    edges: Iterable[Edges], ends: np.ndarray, training: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the nodes, let METIS deal out the clusters, and then refine node by node."""
    budget = max(_WHOLE_GRAPH_ENTRIES, _NEIGHBOURS_PER_NODE * len(ends))
    sample = sample_neighbours(edges, ends, budget)
    clusters = _cluster(sample, ends, parts)
    weights = np.zeros((len(ends), 3), np.int32)
    weights[:, 0], weights[:, 1], weights[training, 2] = 1, np.minimum(ends, 2**31 - 1), 1
    sizes = sum_loads(clusters, weights, int(clusters.max()) + 1)
    pairs, strengths = _cluster_graph(sample, clusters)
    labels = _metis(pairs, len(sizes), parts, strengths, sizes)[clusters]

    totals = sizes.sum(0)
    capacity = np.maximum(totals * IMBALANCE // parts, totals // parts + 1).astype(np.int64)
    for _ in range(3):
        loads = sum_loads(labels, weights, parts)
        if (loads <= capacity).all():
            break
        shed_overload(np.argsort(clusters, kind="stable"), labels, weights, loads, capacity)
    propagate_labels(sample, labels, weights, capacity, _REFINING_ROUNDS)
    return labels, clusters


def _cluster(sample: Sample, ends: np.ndarray, parts: int) -> np.ndarray:
    """Each node's cluster, numbered from 0. There are few enough for METIS."""
    nodes = len(ends)
    labels = np.arange(nodes, dtype=np.int32)
    weights = np.minimum(ends, 2**30).astype(np.int32) + np.int32(ends.mean() + 1)
    capacity = np.array([weights.sum(dtype=np.int64) // (parts * _CLUSTERS_PER_PART)])
    propagate_labels(sample, labels, weights[:, None], capacity, _CLUSTER_ROUNDS)
    # Clusters that are too small to matter share a number with the next few of their kind.
    sizes = np.bincount(labels)
    least = max(1, min(nodes // 4096, 256))
    small = sizes < least
    sizes[~small] = 0
    numbers = (np.cumsum(sizes, out=sizes) // least).astype(np.int32)
    numbers[~small] = numbers[-1] + bool(sizes[-1]) + np.arange(np.count_nonzero(~small))
    return numbers[labels]


def _cluster_graph(sample: Sample, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most strongly linked pairs of clusters, in both directions, and their edge counts."""
    stride = -(-len(sample.neighbours) // max(_WHOLE_GRAPH_ENTRIES // 2, len(clusters) // 8))
    rows = np.arange(0, len(clusters), max(stride, 1))
    counts = sample.offsets[rows + 1] - sample.offsets[rows]
    entries = np.repeat(sample.offsets[rows + 1] - counts.cumsum(), counts)
    entries += np.arange(len(entries))
    own, other = np.repeat(clusters[rows], counts), clusters[sample.neighbours[entries]]
    own, other = own[own != other], other[own != other]
    links = np.minimum(own, other).astype(np.int64) << 32 | np.maximum(own, other)
    pairs, strengths = np.unique(links, return_counts=True)
    strongest = np.argsort(-strengths, kind="stable")[: max(1 << 15, len(clusters) // 256)]
    pairs, strengths = pairs[strongest], strengths[strongest]
    pairs = np.concatenate([pairs, (pairs & 0xFFFFFFFF) << 32 | pairs >> 32])
    ascending = np.argsort(pairs)
    return pairs[ascending], np.tile(strengths, 2)[ascending]


def _metis(
    pairs: np.ndarray,
    count: int,
    parts: int,
    strengths: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
) -> np.ndarray:
    """Parts of the graph whose entries are the ascending `row << 32 | column`."""
    import pymetis

    if count < 8 * parts or not len(pairs):
        # METIS prints complaints on standard output when it runs out of vertices.
        return (np.arange(count) * parts // count).astype(np.int32)
    offsets = np.searchsorted(pairs, np.arange(count + 1) << 32)
    options = pymetis.Options(seed=0)
    if sizes is not None:
        sizes = sizes[:, sizes.any(0)].reshape(-1)
        options.ufactor = int((IMBALANCE - 1) * 800)
    graph = pymetis.CSRAdjacency(offsets, pairs & 0xFFFFFFFF)
    result = pymetis.part_graph(
        parts, graph, vweights=sizes, eweights=strengths, options=options, recursive=False
    )
    return np.asarray(result.vertex_part, np.int32)


def _arrange(labels: np.ndarray, clusters: np.ndarray, parts: int) -> Partition:
    """Order nodes by part, then by cluster."""
    keys = labels.astype(np.uint64)
    keys <<= 23
    keys |= clusters.view(np.uint32)
    keys <<= 31
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    bounds = np.searchsorted(keys, np.arange(parts, dtype=np.uint64) << 54)
    keys &= 2**31 - 1
    return Partition(keys.astype(np.int32), [*bounds.tolist(), len(keys)])
