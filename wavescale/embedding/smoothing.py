"""Low-pass filters, on a block of columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wavescale.filters.graph import Graph
from wavescale.filters.hops import step
from wavescale.filters.operators import Operator, Outputs, allocate

LOW_PASS = (-0.95, -0.5, 0.05, 0.5)
"""Near Chebyshev's nodes on [−1, 0.55], which includes a bipartite graph's alternating signals."""
SHORT_WALKS = (-1.0, 0.0, 0.0, 0.0)
"""The mean of walks of 3 and 4 steps: with both, a bipartite graph's two sides are comparable."""
CHANNEL = "embedding"


@dataclass(frozen=True)
class Smoothing:
    """`q(D⁻¹ W) x + own · x`, where `q(λ) = Π (λ − r) / (1 − r)` over the `roots`.

    Constants pass `q` unchanged. This is a `Compute`.
    """

    fill: Callable[[range, Tensor], object]
    """Writes those columns of x into a float32 [n, len(columns)]."""
    roots: tuple[float, ...] = LOW_PASS
    own: float = 0.0
    """Without any, an isolated node gets zeros. With some, `q` leaves it its values."""

    def __call__(
        self, graph: Graph, columns: range, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        x, spare = (allocate((graph.num_nodes, len(columns)), graph.device) for _ in range(2))
        self.fill(columns, x)
        for root in self.roots:
            operator = Operator(exponent=0.0, rate=1 / (1 - root), stays=bool(self.own))
            step(graph, operator, x, Outputs(state=spare))
            x, spare = spare, x
        if self.own:
            self.fill(columns, spare)  # Reading x again leaves room for more columns.
            # Two steps, since a fused one may round the end of a thread's share otherwise.
            x.add_(spare.mul_(self.own))
        del spare
        yield CHANNEL, x

    @staticmethod
    def column_bytes(nodes: int) -> int:
        """What it holds on the graph's device for each column of a block."""
        return 2 * torch.float32.itemsize * nodes
