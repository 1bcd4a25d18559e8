"""A GSAN layer's forward and backward pass on the arxiv graph, against plain PyTorch.

    python -m benchmarks.whole_graph [--device cuda] [--generated]

The graph is read from $WAVESCALE_TEST_DATA/ogb/arxiv_structure, or generated in its shape; the 128
features are random. Both sides compute in float32 with the same weights, on the ids as given. The
baseline's matrices and their transposes are built beforehand, and on a CPU its attention runs in
tiles that stay in the cache. It is timed with the filters before and after Θ, in whole rows and in
Wavescale's blocks of columns; the fastest counts.
"""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.datafiles import generated
from benchmarks.harness import median_seconds, print_hardware
from benchmarks.results import print_ratio
from benchmarks.sparse_filters import Product, plain_operators
from wavescale.common.resources import set_threads, usable_cores
from wavescale.filters import CPU_BLOCK_WIDTH
from wavescale.models import GSANConv

TARGETS = {"cpu": 3.0, "cuda": 2.0}
FEATURES = 128
TILE_ROWS = 2048
Matrices = tuple[Tensor, Tensor, Tensor]
"""`A`, which is symmetric, `P` and `Pᵀ`."""


def plain_responses(matrices: Matrices, x: Tensor, columns: int | None) -> list[Tensor]:
    if columns:
        blocks = (plain_responses(matrices, block, None) for block in x.split(columns, dim=1))
        return [torch.cat(parts, dim=1) for parts in zip(*blocks, strict=True)]
    low_pass, *walk = matrices
    smoothed, walked = [x], [x]
    for _ in range(3):
        smoothed.append(Product.apply(low_pass, low_pass, smoothed[-1]))
    for _ in range(8):
        walked.append(Product.apply(*walk, walked[-1]))
    return smoothed + [walked[t] - walked[2 * t] for t in (1, 2, 4)]


def plain_layer(
    layer: GSANConv, matrices: Matrices, filter_first: bool, columns: int | None, x: Tensor
) -> Tensor:
    responses = plain_responses(matrices, x if filter_first else x @ layer.theta, columns)
    rows = len(x) if x.is_cuda else TILE_ROWS
    tiles = zip(*(response.split(rows) for response in responses), strict=True)
    if filter_first:
        tiles = ([response @ layer.theta for response in tile] for tile in tiles)
    return torch.cat([plain_attention(layer, tile) for tile in tiles])


def plain_attention(layer: GSANConv, projected: Sequence[Tensor]) -> Tensor:
    own, *z = (part.unflatten(1, (layer.heads, layer.width)) for part in projected)
    values = torch.stack([*z[:3], *(band.abs() for band in z[3:])])
    scores = F.leaky_relu((own * layer.a[0]).sum(-1) + (values * layer.a[1]).sum(-1), 0.2)
    return (scores.softmax(0).unsqueeze(-1) * values).sum(0).relu().flatten(1) / len(z)


def compare(
    layer: GSANConv, x: Tensor, edge_index: Tensor, matrices: Matrices, repeats: int
) -> tuple[float, float]:
    """Seconds of the fastest plain form and of the layer, after checking that they agree."""
    inputs = [*layer.parameters(), *[x] * x.requires_grad]
    upstream = torch.randn(len(x), layer.heads * layer.width, device=x.device)

    def step(forward: partial[Tensor]) -> tuple[Tensor, ...]:
        out = forward(x)
        return out, *torch.autograd.grad(out, inputs, upstream)

    ours = partial(layer, edge_index=edge_index)
    plain = [
        partial(plain_layer, layer, matrices, first, columns)
        for columns in ([None] if x.is_cuda else [None, CPU_BLOCK_WIDTH])
        for first in (True, False)
    ]
    for actual, expected in zip(step(ours), step(plain[0]), strict=True):
        if not (actual - expected).norm() < 5e-3 * expected.norm():
            raise SystemExit("The layer and the baseline disagree.")
    warmups = int(x.is_cuda)
    baseline = min(median_seconds(partial(step, form), repeats, warmups) for form in plain)
    return baseline, median_seconds(partial(step, ours), repeats)


def real_edges() -> np.ndarray:
    if "WAVESCALE_TEST_DATA" not in os.environ:
        raise SystemExit(
            "Set WAVESCALE_TEST_DATA to the folder of real graphs, or add --generated."
        )
    file = Path(os.environ["WAVESCALE_TEST_DATA"], "ogb/arxiv_structure/raw/edge.csv.gz")
    return np.loadtxt(file, np.int64, delimiter=",").T.copy()


def generated_edges(scale: float) -> np.ndarray:
    source = generated("arxiv", scale)
    return np.stack(source.edge_range(0, source.shape.edges)[:2]).astype(np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=TARGETS, default="cpu")
    parser.add_argument("--heads", type=int, default=8)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--generated", action="store_true")
    parser.add_argument("--scale", type=float, default=1.0, help="of the generated graph")
    options = parser.parse_args()
    set_threads(usable_cores())
    print_hardware(options.device)
    edges = generated_edges(options.scale) if options.generated else real_edges()
    edge_index, nodes = torch.from_numpy(edges).to(options.device), int(edges.max()) + 1
    low_pass, walk = plain_operators(edge_index, nodes)
    matrices = low_pass, walk, walk.t().to_sparse_csr()
    torch.manual_seed(0)
    layer = GSANConv(FEATURES, options.width, options.heads).to(options.device)
    for name, learned in (("first layer", False), ("with the input's gradient", True)):
        x = torch.randn(nodes, FEATURES, device=options.device, requires_grad=learned)
        seconds = compare(layer, x, edge_index, matrices, options.repeats)
        work = f"GSAN step, {options.heads} heads of {options.width}, {name}"
        print_ratio(work, *seconds, TARGETS[options.device])


if __name__ == "__main__":
    main()
