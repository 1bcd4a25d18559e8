"""Checks a large store's values by recomputing its first and last column in float64.

Only the generator's edges and features are used, and none of Wavescale's kernels.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from benchmarks.results import print_result
from wavescale.datasets import RandomAccessSource
from wavescale.store import Store

CHUNK = 2**25
WATCHED_ROWS = 20


def distinct_edges(source: RandomAccessSource, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Each undirected edge once, in groups that are small enough to sort."""
    groups = [[] for _ in range(1 + source.shape.edges // 2**27)]
    for edges in source.edges(CHUNK):
        src, dst = (torch.from_numpy(ends).to(device).long() for ends in edges[:2])
        keys = (torch.minimum(src, dst) << 32 | torch.maximum(src, dst))[src != dst]
        for index, group in enumerate(groups):
            group.append(keys[keys % len(groups) == index])
    while groups:
        keys = torch.cat(groups.pop())
        keys = keys.unique() if keys.is_cuda else torch.from_numpy(np.sort(keys.numpy()))
        keys = keys.unique_consecutive()
        yield (keys >> 32).int(), (keys & 0xFFFFFFFF).int()


def adjacency_product(source: RandomAccessSource, device: str) -> Callable[[Tensor], Tensor]:
    groups, nodes = list(distinct_edges(source, device)), source.shape.nodes
    if device == "cpu":
        halves = [
            scipy.sparse.csr_array((np.ones(len(u)), (u.numpy(), v.numpy())), (nodes, nodes))
            for u, v in groups
        ]
        return lambda x: torch.from_numpy(sum(h @ x.numpy() + h.T @ x.numpy() for h in halves))

    def product(x: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for u, v in groups:
            total.index_add_(0, u, x.index_select(0, v)).index_add_(0, v, x.index_select(0, u))
        return total

    return product


def default_bank(
    product: Callable[[Tensor], Tensor], degree: Tensor, x: Tensor
) -> Iterator[tuple[str, Tensor]]:
    yield "x", x
    root, y = (degree + 1).rsqrt(), x
    for power in (1, 2, 3):
        y = root * (product(root * y) + root * y)
        yield f"low{power}", y
    y = previous = x
    for hops in range(1, 9):
        y = (y + torch.where(degree > 0, product(y / degree.clamp(min=1)), y)) / 2
        if hops.bit_count() == 1:
            yield f"psi{hops.bit_length() - 1}", previous - y
            previous = y
    yield "phi", y


def check_values(store: Store, source: RandomAccessSource, device: str = "cpu") -> None:
    """Print the worst errors over the stored rows, and raise if one is beyond its bound."""
    nodes, columns = source.shape.nodes, [0, source.shape.features - 1]
    product = adjacency_product(source, device)
    degree = product(torch.ones(nodes, 1, dtype=torch.float64, device=device))
    order = torch.from_numpy(store.source_order(np.arange(nodes))).to(device)
    if not torch.equal(degree[order, 0].float().cpu(), store.degrees()):
        raise SystemExit("The stored degrees are wrong.")
    x = np.hstack([source.feature_block(np.arange(nodes), slice(c, c + 1)) for c in columns])
    x = torch.from_numpy(x).to(device, torch.float64)
    rows = order[torch.from_numpy(store.nodes).to(device)]
    weight = 1 / degree[rows].clamp(min=1)
    watched = torch.cat(
        [degree[rows, 0].topk(WATCHED_ROWS).indices, torch.arange(-WATCHED_ROWS, 0, device=device)]
    )

    def norm(values: Tensor) -> Tensor:
        return (weight * values**2).sum(0).sqrt()

    column_errors, row_errors, peaks = [], [], []
    for channel, values in default_bank(product, degree, x):
        stored = store.read([channel], store.nodes)[:, 0, columns].to(device, torch.float64)
        error = stored * store.scales([channel])[0, columns].to(device) - values[rows]
        column_errors.append(norm(error) / norm(values[rows]).maximum(norm(x[rows]) / 10))
        row_errors.append(error[watched].abs())
        peaks.append(values[rows[watched]].abs())
    column_error = float(torch.stack(column_errors).max())
    row_error = float((torch.stack(row_errors) / torch.stack(peaks).amax(0)).max())
    print_result(
        f"Values: all degrees equal ({int(degree.sum()):,} entries); column error "
        f"{column_error:.1e} (bound 2e-3); largest stored hubs (degree up to "
        f"{int(degree[rows].max()):,}) and last rows {row_error:.1e} (bound 1e-2)"
    )
    if not (column_error <= 2e-3 and row_error <= 1e-2):
        raise SystemExit("The stored values are wrong.")
