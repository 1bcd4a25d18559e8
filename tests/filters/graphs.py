"""Small graphs for the filters' tests, each with its independent adjacency."""

import numpy as np
import torch

from tests import reference
from wavescale.filters import Graph, RowBlock


def random_graph(nodes, seed, weighted=False):
    """`edge_index`, `edge_weight` and the dense W, with repeats, loops and two isolated nodes."""
    random = np.random.default_rng(seed)
    src, dst = edges = random.integers(max(nodes - 2, 1), size=(2, 2 * nodes))
    weight = random.uniform(0.05, 3, len(src)).astype(np.float32) if weighted else None
    w = reference.adjacency(src, dst, nodes, weight)
    return torch.from_numpy(edges), torch.from_numpy(weight) if weighted else None, w


def hub_graph(leaves, weighted=False):
    """A star whose centre also lies on a ring, and an isolated node; W is sparse."""
    ring = 50
    nodes, around = ring + leaves + 1, np.arange(ring)
    src = np.concatenate([around, np.zeros(leaves, np.int64)])
    dst = np.concatenate([(around + 1) % ring, ring + np.arange(leaves)])
    weight = np.random.default_rng(0).uniform(0.1, 10, len(src)).astype(np.float32)
    w = reference.adjacency(src, dst, nodes, weight if weighted else None, sparse=True)
    edge_index = torch.from_numpy(np.stack([src, dst]))
    return Graph.from_edges(edge_index, nodes, torch.from_numpy(weight) if weighted else None), w


def in_blocks(graph, cuts):
    """The same graph as row blocks that start at 0 and at each of `cuts`."""
    (whole,), blocks = graph.blocks, []
    for start, stop in zip([0, *cuts], [*cuts, graph.num_nodes], strict=True):
        offsets = whole.offsets[start : stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        parts = (whole.columns, whole.weights, whole.directions)
        copies = (None if part is None else part[entries].clone() for part in parts)
        blocks.append(RowBlock(start, offsets - offsets[0], *copies))
    return Graph(graph.num_nodes, blocks, graph.device)
