"""Checks a large store's values by recomputing its first and last column in float64.

Only the generator's edges and features are used, and none of Wavescale's kernels.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numba import njit
from torch import Tensor

from benchmarks.results import print_result
from wavescale.datasets import RandomAccessSource
from wavescale.store import Store

CHUNK = 2**25
WATCHED_ROWS = 20


def distinct_edges(source: RandomAccessSource, folder: Path) -> list[Path]:
    """Files of `u << 32 | v`: each undirected edge once, in groups small enough to sort."""
    paths = [folder / str(index) for index in range(1 + source.shape.edges // 2**27)]
    for src, dst, _ in source.edges(CHUNK):
        keys = np.minimum(src, dst).astype(np.int64) << 32 | np.maximum(src, dst)
        keys = keys[src != dst]
        keys.sort()
        cuts = np.arange(1, len(paths)) * source.shape.nodes // len(paths) << 32
        for path, group in zip(paths, np.split(keys, keys.searchsorted(cuts)), strict=True):
            with path.open("ab") as file:
                group.tofile(file)
    for path in paths:
        keys = np.fromfile(path, np.int64)
        keys.sort()
        keys[np.diff(keys, prepend=-1) > 0].tofile(path)
    return paths


@njit
def _add_both_ways(keys: np.ndarray, x: np.ndarray, total: np.ndarray) -> None:
    for key in keys:
        u, v = key >> 32, key & 0xFFFFFFFF
        for column in range(x.shape[1]):
            total[u, column] += x[v, column]
            total[v, column] += x[u, column]


def adjacency_product(paths: list[Path], device: str) -> Callable[[Tensor], Tensor]:
    """A GPU holds the edges; a CPU reads them for each product, to leave room for the columns."""
    if device == "cpu":

        def streamed(x: Tensor) -> Tensor:
            total = np.zeros(x.shape)
            for path in paths:
                _add_both_ways(np.fromfile(path, np.int64), x.numpy(), total)
            return torch.from_numpy(total)

        return streamed
    held = (torch.from_numpy(np.fromfile(path, np.int64)).to(device) for path in paths)
    groups = [((keys >> 32).int(), (keys & 0xFFFFFFFF).int()) for keys in held]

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
    with tempfile.TemporaryDirectory(dir=Path(store.folder.path("")).parent) as folder:
        product = adjacency_product(distinct_edges(source, Path(folder)), device)
        _compare(store, source, product, device)


def _compare(
    store: Store, source: RandomAccessSource, product: Callable[[Tensor], Tensor], device: str
) -> None:
    nodes, columns = source.shape.nodes, [0, source.shape.features - 1]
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
