"""A signal that is spread over the whole graph once and held, to be continued to new nodes."""

from functools import partial

import numpy as np
from torch import Tensor

from wavescale.filters.hops import hop
from wavescale.filters.local_hops import Family, Polynomials, power
from wavescale.filters.operators import Operator
from wavescale.serving.feature_channels import Channels, by_blocks
from wavescale.serving.patch import Patch
from wavescale.serving.stored_graph import UNDIRECTED, StoredGraph


class HeldWalk:
    """Polynomials in `S = D^-½ W D^-½`. Every power but the highest is held for all nodes."""

    def __init__(self, graph: StoredGraph, signal: Tensor, wanted: Polynomials) -> None:
        hops, operator = max(map(len, wanted.values())) - 1, Operator.walk("symmetric")
        self._family = Family(operator, {str(at): power(at) for at in range(hops)}, wanted)
        self.powers = [signal.numpy()]
        for _ in range(hops - 1):
            self.powers.append((signal := hop(graph.whole, signal, operator)).numpy())

    def __call__(self, patch: Patch, signal: np.ndarray) -> Channels:
        """`signal` is that of the new nodes."""
        rows = patch.size(patch.graph.target) * 2
        return by_blocks(signal.shape[1], rows, partial(self._block, patch, signal))

    def _block(self, patch: Patch, signal: np.ndarray, columns: range) -> Channels:
        nodes, span = patch.stored[patch.graph.target], slice(columns.start, columns.stop)

        def stored(rows: slice) -> np.ndarray:
            return np.stack([values[nodes[rows], span] for values in self.powers], 1)

        responses = self._family.at_new(patch.edges(UNDIRECTED), signal[:, span], stored)
        return dict(zip(self._family.wanted, responses, strict=True))
