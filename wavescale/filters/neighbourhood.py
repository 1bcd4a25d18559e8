"""The edges at a few nodes, as a small graph on which a hop gives those nodes the same result."""

from typing import NamedTuple

import torch
from torch import Tensor

from wavescale.common.gpu_memory import upload
from wavescale.filters.graph import Graph, RowBlock

BYTES_PER_NODE, BYTES_PER_ENTRY = 6, 40
"""What `neighbourhood` takes, for each node of the whole graph and each entry of the centres."""


class Neighbourhood(NamedTuple):
    graph: Graph
    """The centres in their order, then their other neighbours, which have degrees but no rows."""
    centres: Tensor

    def places(self, centres: Tensor) -> Tensor:
        """Some of the centres as nodes of `graph`."""
        return torch.searchsorted(self.centres, upload(centres, self.centres.device).long())


def neighbourhood(graph: Graph, centres: Tensor) -> Neighbourhood:
    """Around the distinct, ascending `centres`. Each row keeps the order of its entries."""
    centres = upload(centres, graph.device).long()
    counts, columns, weights = [centres.new_zeros(1)], [], []
    for block in graph:
        rows = centres[(centres >= block.start) & (centres < block.stop)] - block.start
        first, stop = block.offsets[rows], block.offsets[rows + 1]
        counts.append(count := stop - first)
        entries = torch.repeat_interleave(stop - count.cumsum(0), count)
        entries += torch.arange(len(entries), device=graph.device)
        columns.append(block.columns[entries])
        if block.weights is not None:
            weights.append(block.weights[entries])
    neighbours = torch.cat(columns).long()
    outside = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
    outside[neighbours], outside[centres] = True, False
    nodes = torch.cat([centres, outside.nonzero()[:, 0]])
    places = torch.empty(graph.num_nodes, dtype=torch.int32, device=graph.device)
    places[nodes] = torch.arange(len(nodes), dtype=torch.int32, device=graph.device)
    offsets = torch.cat(counts).cumsum(0)
    rows_of_centres = RowBlock(
        0, offsets, places[neighbours], torch.cat(weights) if weights else None
    )
    return Neighbourhood(
        Graph(len(nodes), [rows_of_centres], graph.device, graph.degree[nodes]), centres
    )
