"""How the default bank is made without Wavescale: ogb's reader, PyG, sparse products, torch.save.

python -m benchmarks.usual_pipeline OGB_FOLDER OUT_FOLDER DEVICE
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.utils import degree, remove_self_loops, to_undirected

from benchmarks.sparse_filters import product


def read_ogb(folder: Path) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The features, the edges, and the labels and each split's nodes by their files' names."""
    sys.modules["outdated"] = None  # Importing ogb would otherwise check its version online.
    from ogb.io.read_graph_raw import read_csv_graph_raw

    (graph,) = read_csv_graph_raw(str(folder / "raw"))
    paths = [folder / "raw" / "node-label.csv.gz", *folder.glob("split/*/*.csv.gz")]
    tables = {
        path.name.removesuffix(".csv.gz"): torch.tensor(pd.read_csv(path, header=None).values[:, 0])
        for path in paths
    }
    return torch.from_numpy(graph["node_feat"]), torch.from_numpy(graph["edge_index"]), tables


class Adjacency:
    def __init__(self, edges: Tensor, nodes: int) -> None:
        self.row, self.column = to_undirected(remove_self_loops(edges)[0], num_nodes=nodes)
        self.degrees = degree(self.row, nodes)
        offsets = torch.searchsorted(self.row, torch.arange(nodes + 1, device=edges.device))
        self.indices = offsets.int(), self.column.int()

    def matrix(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(*self.indices, values, (len(self.degrees),) * 2)

    def scaled(self, factors: Tensor) -> Tensor:
        """`diag(factors) W diag(factors)`."""
        return self.matrix(factors[self.row] * factors[self.column])


def channels(graph: Adjacency, x: Tensor) -> Iterator[tuple[str, Tensor]]:
    yield "x", x
    root = (graph.degrees + 1).rsqrt()
    low_pass, y = graph.scaled(root), x
    for power in (1, 2, 3):
        y = product(low_pass, y).addcmul_(y, root[:, None] ** 2)
        yield f"low{power}", y

    walk, y, previous = graph.matrix(0.5 / graph.degrees[graph.column]), x, x
    stay = torch.where(graph.degrees > 0, 0.5, 1.0)[:, None]
    for hops in range(1, 9):
        y = product(walk, y).addcmul_(y, stay)
        if hops.bit_count() == 1:
            yield f"psi{hops.bit_length() - 1}", previous - y
            previous = y
    yield "phi", y


def main(folder: Path, out: Path, device: str) -> None:
    x, edges, tables = read_ogb(folder)
    out.mkdir(parents=True)
    torch.save(tables, out / "labels.pt")
    graph = Adjacency(edges.to(device), len(x))
    del edges
    for name, values in channels(graph, x.to(device)):
        torch.save(values.half().cpu(), out / f"{name}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
