"""Assigning nodes to parts, and ordering them so that a hop finds its neighbours in the cache."""

from collections.abc import Iterable

import numpy as np

from wavescale.common.compiling import repays_numba
from wavescale.datasets import Edges
from wavescale.partitioning.ordering.arranging import Partition, arrange


def count_ends(edges: Iterable[Edges], nodes: int, listed: int) -> np.ndarray:
    """How many of the `listed` edges, other than self-loops, meet at each node."""
    if repays_numba(nodes, listed):
        from wavescale.partitioning.ordering.sample import scan_ends

        return scan_ends(edges, nodes)
    ends = np.zeros(nodes, np.int64)
    for src, dst, _ in edges:
        for end in (src, dst):
            np.add.at(ends, end[src != dst], 1)
    return ends.astype(np.uint32)


def partition_nodes(
    method: str, parts: int, edges: Iterable[Edges], ends: np.ndarray, training: np.ndarray
) -> Partition:
    """Partition a graph with `ends[v]` edges at node v, of which `training` are trained on."""
    nodes = len(ends)
    if method == "ranges" or parts == 1:
        bounds = [part * nodes // parts for part in range(parts + 1)]
        return Partition(np.arange(nodes, dtype=np.int32), bounds)
    if method == "metis":
        return arrange(_metis(edges, ends, parts), np.zeros(nodes, np.int32), parts)
    from wavescale.partitioning.ordering.locality import by_locality

    return arrange(*by_locality(edges, ends, training, parts), parts)


def _metis(edges: Iterable[Edges], ends: np.ndarray, parts: int) -> np.ndarray:
    import pymetis

    from wavescale.partitioning.ordering.sample import sample_neighbours

    nodes, graph = len(ends), sample_neighbours(edges, ends, int(ends.sum()))
    if nodes < 8 * parts or not len(graph.neighbours):
        # METIS prints complaints on standard output when it runs out of vertices.
        return np.arange(nodes) * parts // nodes
    pairs = np.unique(np.repeat(np.arange(nodes) << 32, ends) | graph.neighbours)
    offsets = np.searchsorted(pairs, np.arange(nodes + 1) << 32)
    adjacency = pymetis.CSRAdjacency(offsets, pairs & 0xFFFFFFFF)
    result = pymetis.part_graph(parts, adjacency, options=pymetis.Options(seed=0))
    return np.asarray(result.vertex_part)
