"""The Triton hop against the plain one, on the device that is to run it."""

import torch

from wavescale.common.fast_paths import require_close
from wavescale.filters.graph import Graph
from wavescale.filters.kernels import plain_hop
from wavescale.filters.operators import Operator, Outputs

_NODES, _WIDTH = 300, 32


def try_triton_hop(device: torch.device) -> None:
    """On a path with a hub, whose row takes the kernels for long ones, and an isolated node."""
    from wavescale.filters.kernels import triton_hop

    path = torch.arange(1, _NODES - 2)
    edges = torch.stack([path.repeat(2), torch.cat([path + 1, path * 0])])
    graph = Graph.from_edges(edges, _NODES).to(device)
    y = torch.randn(_NODES, _WIDTH, device=device)
    results = y.repeat(2, 3, 1, 1)
    for kernel, (state, power, wavelet) in zip((triton_hop, plain_hop), results, strict=True):
        kernel.step(graph, Operator.lazy_walk(), y, Outputs(state, power, wavelet, power))
    # Apart, since the hub's responses dwarf the others.
    for nodes in (slice(0, 1), slice(1, None)):
        require_close("its result", results[0, :, nodes], results[1, :, nodes], 1e-4)
