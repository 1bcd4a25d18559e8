"""The default filter bank on a generated graph of products' shape, against plain PyTorch.

    python -m benchmarks.bank [--device cuda] [--scale 0.25]

Both sides take the nodes in the store's order. Wavescale runs on the adjacency and in the blocks of
columns that `precompute` uses. The baseline multiplies by CSR matrices of A and P, in the same
blocks or in whole rows, whichever is quicker. Two more lines show what the order is worth, and on a
CPU the choice of product. Neither side's set-up is timed; benchmarks/precompute.py times that.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import median_seconds, print_hardware
from benchmarks.results import print_ratio
from benchmarks.sparse_filters import plain_operators, product
from wavescale.common.resources import set_threads, usable_cores
from wavescale.datasets.config import SyntheticConfig
from wavescale.datasets.synthetic import SyntheticSource
from wavescale.executor import InProcess
from wavescale.filters import BankConfig, Graph, apply_bank
from wavescale.partitioning import StoreConfig, build_store, plan_store

TARGETS = {"cpu": (0.25, 4.0), "cuda": (1.0, 3.0)}
"""The share of products' size, and the speed-up aimed for."""


def plain_bank(
    low_pass: Tensor, walk: Tensor, x: Tensor, multiply: Callable = product
) -> Iterator[tuple[str, Tensor]]:
    yield "x", x
    power = x
    for r in (1, 2, 3):
        power = multiply(low_pass, power)
        yield f"low{r}", power
    power = x
    for k, hops in enumerate((1, 1, 2, 4)):
        previous = power
        for _ in range(hops):
            power = multiply(walk, power)
        yield f"psi{k}", previous - power
    yield "phi", power


def plain_seconds(
    matrices: tuple[Tensor, Tensor], x: Tensor, width: int, repeats: int, multiply: Callable
) -> float:
    """The quicker of whole rows and blocks of `width` columns."""

    def seconds(columns: int) -> float:
        blocks = [block.contiguous() for block in x.split(columns, dim=1)]

        def bank() -> int:
            return sum(1 for block in blocks for _ in plain_bank(*matrices, block, multiply))

        taken = median_seconds(bank, repeats, x.is_cuda)
        print(f"  {multiply.__name__}, {columns} columns at a time: {taken:.4g} s", flush=True)
        return taken

    return min(map(seconds, {width, x.shape[1]}))


def partitioned(source: SyntheticSource, folder: Path, device: str) -> tuple[Graph, Tensor, int]:
    """The store's adjacency, the source's index of each of its nodes, and the planned width."""
    executor, location = InProcess(device), str(folder / "store")
    width = plan_store(source, StoreConfig(), location, executor).columns.width
    store = build_store(source, StoreConfig(BankConfig(low=0, scales=0)), location, executor)
    order = store.source_order(np.arange(store.num_nodes))
    return store.graph(device).to(device), torch.tensor(order, device=device).long(), width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=TARGETS, default="cpu")
    parser.add_argument("--scale", type=float)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    device, (scale, target) = options.device, TARGETS[options.device]
    set_threads(usable_cores())
    print_hardware(device)

    source = SyntheticSource(
        SyntheticConfig("synthetic", shape="products", scale=options.scale or scale)
    )
    nodes, edges = source.shape.nodes, source.edge_range(0, source.shape.edges)
    x = torch.from_numpy(source.feature_block(np.arange(nodes))).to(device)
    edge_index = torch.from_numpy(np.stack(edges[:2])).to(device)
    matrices = plain_operators(edge_index, nodes)
    with TemporaryDirectory() as folder:
        graph, order, width = partitioned(source, Path(folder), device)
        blocks = [block.contiguous() for block in x[order].split(width, dim=1)]

        def ours(bank: BankConfig) -> int:
            return sum(1 for block in blocks for _ in apply_bank(graph, block, bank, reuse=True))

        # The comparison warms up both sides.
        pairs = zip(
            plain_bank(*matrices, x), apply_bank(graph, blocks[0], BankConfig()), strict=True
        )
        for (name, expected), (_, actual) in pairs:
            error = (expected[order, :width] - actual).norm() / expected[:, :width].norm()
            if not error < 1e-3:
                raise SystemExit(f"{name} differs from the baseline's by {error:.1e}")
        unordered = plain_seconds(matrices, x, width, options.repeats, product)
        matrices = plain_operators(order.argsort()[edge_index.long()], nodes)
        baseline = plain_seconds(matrices, x[order], width, options.repeats, product)
        if device == "cpu":
            sparse = plain_seconds(matrices, x[order], width, 1, torch.matmul)
        tuned = median_seconds(lambda: ours(BankConfig()), options.repeats)
        deep = median_seconds(lambda: ours(BankConfig(scales=6)), 1, warmups=device == "cuda")
    print(f"{source.name} (generated): {nodes:,} nodes, blocks of {width} of {x.shape[1]} columns")
    print_ratio("Filter bank", baseline, tuned, target)
    print_ratio("With the baseline on the ids as given", unordered, tuned)
    if device == "cpu":
        print_ratio("With torch.sparse for embedding_bag", sparse, tuned)
    print(f"With bank.scales=6: {deep:.4g} s")


if __name__ == "__main__":
    main()
