"""R-GCN and HGT as they are usually written with PyG: dense inputs, and every type of node.

    python -m benchmarks.typed_usual {rgcn,hgt} FOLDER [--seed N]

The folder and the output are those of `benchmarks.typed_peers`, which has leaner versions.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import HGTConv, RGCNConv
from torch_geometric.transforms import ToUndirected

from benchmarks.typed_peers import DROPOUT, HEADS, PARTS, parse_options, until_best


class Settings(NamedTuple):
    layers: int
    width: int
    rate: float
    decay: float


SETTINGS = {
    "dblp": {"rgcn": Settings(3, 32, 0.01, 1e-3), "hgt": Settings(2, 32, 0.01, 0)},
    "acm": {"rgcn": Settings(2, 32, 0.01, 1e-3), "hgt": Settings(1, 64, 0.005, 1e-3)},
}
"""By the folder's name: the quickest within half a point of the best on validation, of two to four.

Other folders get `acm`'s.
"""


def read_graph(folder: Path) -> tuple[HeteroData, str]:
    """With every relation's reverse, and the type that has the labels."""
    data = HeteroData()
    for path in sorted(folder.glob("nodes/*.parquet")):
        table, nodes = pd.read_parquet(path), data[path.stem]
        nodes.num_nodes = len(table)
        if "features" in table:
            nodes.x = torch.from_numpy(np.stack(table["features"].tolist()))
        if "label" in table:
            target, nodes.y = path.stem, torch.tensor(table["label"].fillna(0).to_numpy(np.int64))
            for part in PARTS:
                nodes[f"{part}_mask"] = torch.tensor((table["split"] == part).to_numpy())
    for path in sorted(folder.glob("edges/*.parquet")):
        pairs = pd.read_parquet(path)[["src", "dst"]].to_numpy(np.int64)
        data[tuple(path.stem.split("__"))].edge_index = torch.tensor(pairs.T).contiguous()
    return ToUndirected()(data), target


class Network(nn.Module):
    """A linear map of each type's features, or an embedding where it has none, then the layers."""

    def __init__(self, data: HeteroData, target: str, width: int) -> None:
        super().__init__()
        self.target, self.x = target, data.x_dict
        self.inputs = nn.ModuleDict({k: nn.Linear(x.shape[1], width) for k, x in self.x.items()})
        self.embeddings = nn.ParameterDict(
            {
                kind: nn.init.xavier_uniform_(torch.empty(nodes.num_nodes, width))
                for kind, nodes in data.node_items()
                if kind not in self.x
            }
        )
        self.kinds, self.head = data.node_types, nn.Linear(width, int(data[target].y.max()) + 1)

    def convolve(self, x: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self) -> Tensor:
        x = {kind: linear(self.x[kind]).relu() for kind, linear in self.inputs.items()}
        x |= self.embeddings.items()
        hidden = self.convolve({kind: x[kind] for kind in self.kinds})
        return self.head(F.dropout(hidden, DROPOUT, self.training))


class Hgt(Network):
    def __init__(self, data: HeteroData, target: str, settings: Settings) -> None:
        super().__init__(data, target, width := settings.width)
        self.edges = data.edge_index_dict
        self.layers = nn.ModuleList(
            HGTConv(width, width, data.metadata(), HEADS) for _ in range(settings.layers)
        )

    def convolve(self, x: dict[str, Tensor]) -> Tensor:
        for layer in self.layers:
            x = layer(x, self.edges)
        return x[self.target]


class Rgcn(Network):
    def __init__(self, data: HeteroData, target: str, settings: Settings) -> None:
        super().__init__(data, target, width := settings.width)
        self.graph = data.to_homogeneous(node_attrs=[])
        self.layers = nn.ModuleList(
            RGCNConv(width, width, len(data.edge_types)) for _ in range(settings.layers)
        )

    def convolve(self, x: dict[str, Tensor]) -> Tensor:
        rows, graph = torch.cat([*x.values()]), self.graph
        for layer in self.layers:
            rows = layer(rows, graph.edge_index, graph.edge_type).relu()
        return rows[graph.node_type == self.kinds.index(self.target)]


def epochs(name: str, data: HeteroData, target: str, settings: Settings) -> Iterator[list[float]]:
    """The validation and test scores after each."""
    model, nodes = {"rgcn": Rgcn, "hgt": Hgt}[name](data, target, settings), data[target]
    optimiser = torch.optim.Adam(model.parameters(), settings.rate, weight_decay=settings.decay)
    while True:
        optimiser.zero_grad()
        F.cross_entropy(model.train()()[nodes.train_mask], nodes.y[nodes.train_mask]).backward()
        optimiser.step()
        with torch.no_grad():
            right = (model.eval()().argmax(1) == nodes.y).double()
        yield [right[mask].mean().item() for mask in (nodes.valid_mask, nodes.test_mask)]


def main() -> None:
    options = parse_options(__doc__)
    torch.manual_seed(options.seed)
    settings = SETTINGS.get(options.folder.name, SETTINGS["acm"])[options.model]
    print(json.dumps(until_best(epochs(options.model, *read_graph(options.folder), settings))))


if __name__ == "__main__":
    main()
