"""Lean peers on typed graphs: R-GCN and HGT in PyG, full batch, from the same files.

    python -m benchmarks.typed_peers {rgcn,hgt} FOLDER [--seed N]

FOLDER has `nodes/TYPE.parquet` and `edges/SRC__RELATION__DST.parquet`. Ids must be the rows'
numbers, and only the column `features` is read as input. Prints one JSON line: micro-F1 at the
first best validation epoch, and the seconds from the process's start to that epoch and to the end.
"""

import argparse
import ctypes
import json
import time
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import HGTConv

Relation = tuple[str, str, str]
Edges = dict[Relation, Tensor]
Rows = dict[str, Tensor]

PARTS = ("train", "valid", "test")
PATIENCE, MOST_EPOCHS, HEADS, DROPOUT = 20, 200, 2, 0.5
SPARSE_SHARE = 0.1
"""Features with a smaller share of non-zero values are multiplied as a sparse matrix."""


class Settings(NamedTuple):
    layers: int
    width: int
    rate: float
    decay: float
    without: tuple[str, ...] = ("term",)
    """Node types that are left out. Terms bring most of the edges, and little on validation."""


SETTINGS = {
    "dblp": {"rgcn": Settings(2, 32, 0.01, 1e-3), "hgt": Settings(3, 32, 0.01, 0)},
    "acm": {"rgcn": Settings(3, 32, 0.01, 1e-3), "hgt": Settings(3, 32, 0.01, 0)},
}
"""By the folder's name: quick ones of those near the best on validation. Others get `acm`'s."""


class Sparse:
    """A constant matrix. `EdgeIndex` keeps its transpose for the backward pass."""

    def __init__(self, pairs: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        self.index, order = EdgeIndex(pairs.contiguous(), sparse_size=shape).sort_by("row")
        self.values, self.shape = values[order], shape

    def __matmul__(self, x: Tensor) -> Tensor:
        return self.index.matmul(x, self.values)


class Graph(NamedTuple):
    sizes: dict[str, int]
    features: dict[str, Sparse | Tensor]
    edges: Edges
    target: str
    labels: Tensor
    parts: list[Tensor]


def read_features(file: pq.ParquetFile) -> Sparse | Tensor:
    """A few rows at a time, so that a bag of words is never whole in dense form."""
    pairs, values, rows = [], [], 0
    for batch in file.iter_batches(256, columns=["features"], use_threads=False):
        flat = batch["features"].flatten().to_numpy()
        at, width = np.flatnonzero(flat != 0), len(flat) // len(batch)
        pairs.append(np.stack([rows + at // width, at % width]))
        values.append(flat[at])
        rows += len(batch)
    index, entries = (torch.from_numpy(np.hstack(each)) for each in (pairs, values))
    if len(entries) < SPARSE_SHARE * rows * width:
        return Sparse(index, entries, (rows, width))
    return torch.zeros(rows, width).index_put_(tuple(index), entries)


def read_graph(folder: Path, without: tuple[str, ...]) -> Graph:
    """With every relation's reverse."""
    sizes, features, edges = {}, {}, {}
    for path in sorted(folder.glob("nodes/*.parquet")):
        if path.stem in without:
            continue
        file = pq.ParquetFile(path)
        table = file.read(["id", "label", "split"])
        sizes[path.stem] = len(table)
        if "features" in file.schema_arrow.names:
            features[path.stem] = read_features(file)
        if "label" in table.column_names:
            target, labelled = path.stem, table
    for path in sorted(folder.glob("edges/*.parquet")):
        src, name, dst = path.stem.split("__")
        if src in without or dst in without:
            continue
        pairs = torch.from_numpy(np.stack(pq.ParquetFile(path).read(["src", "dst"]).columns)).long()
        edges[src, name, dst], edges[dst, f"rev_{name}", src] = pairs, pairs.flip(0)
        for kind, ids in zip((src, dst), pairs, strict=True):
            sizes[kind] = max(sizes.get(kind, 0), int(ids.max()) + 1)
    labels = torch.tensor(labelled["label"].fill_null(0).cast(pa.int64()).to_numpy())
    split = labelled["split"].to_numpy()
    parts = [torch.from_numpy(np.flatnonzero(split == name)) for name in PARTS]
    return Graph(sizes, features, edges, target, labels, parts)


def edges_by_layer(graph: Graph, layers: int) -> list[Edges]:
    """Only the edges whose messages can still reach a node that is scored."""
    needed = {kind: torch.zeros(size, dtype=torch.bool) for kind, size in graph.sizes.items()}
    needed[graph.target][torch.cat(graph.parts)] = True
    found = []
    for _ in range(layers):
        kept = {key: pairs[:, needed[key[2]][pairs[1]]] for key, pairs in graph.edges.items()}
        found.append({key: pairs for key, pairs in kept.items() if pairs.numel()})
        for key, pairs in found[-1].items():
            needed[key[0]][pairs[0]] = True
    return found[::-1]


class Input(nn.Module):
    """A linear map of a type's features, or an embedding where it has none."""

    def __init__(self, features: Sparse | Tensor | None, size: int, width: int) -> None:
        super().__init__()
        self.x = features
        rows = size if features is None else features.shape[1]
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, width)))

    def forward(self) -> Tensor:
        return self.weight if self.x is None else self.x @ self.weight


class RgcnLayer(nn.Module):
    """relu(x W + Σ_r mean_r(x) W_r): `RGCNConv`'s formula, as one sparse product a relation."""

    def __init__(self, edges: Edges, sizes: dict[str, int], width: int) -> None:
        super().__init__()
        self.means = {}
        for (src, name, dst), pairs in edges.items():
            shares = 1 / pairs[1].bincount()[pairs[1]]
            self.means[src, name, dst] = Sparse(pairs.flip(0), shares, (sizes[dst], sizes[src]))
        self.maps = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in edges)
        self.roots = nn.ModuleDict({key[2]: nn.Linear(width, width) for key in edges})

    def forward(self, x: Rows) -> Rows:
        out = {kind: root(x[kind]) for kind, root in self.roots.items()}
        for ((src, _, dst), mean), linear in zip(self.means.items(), self.maps, strict=True):
            fewer = len(x[src]) < len(x[dst])  # Map whichever side has fewer rows.
            out[dst] = out[dst] + (mean @ linear(x[src]) if fewer else linear(mean @ x[src]))
        return {kind: rows.relu() for kind, rows in out.items()}


class HgtLayer(nn.Module):
    def __init__(self, edges: Edges, sizes: dict[str, int], width: int) -> None:
        super().__init__()
        self.edges = edges
        self.kinds = sorted({kind for key in edges for kind in key[::2]})
        self.conv = HGTConv(width, width, (self.kinds, list(edges)), HEADS)

    def forward(self, x: Rows) -> Rows:
        out = self.conv({kind: x[kind] for kind in self.kinds}, self.edges)
        return {kind: F.layer_norm(rows, rows.shape[1:]) for kind, rows in out.items()}


LAYERS = {"rgcn": RgcnLayer, "hgt": HgtLayer}


class Network(nn.Module):
    def __init__(self, name: str, graph: Graph, settings: Settings) -> None:
        super().__init__()
        width, self.target = settings.width, graph.target
        self.inputs = nn.ModuleDict(
            {kind: Input(graph.features.get(kind), n, width) for kind, n in graph.sizes.items()}
        )
        self.layers = nn.ModuleList(
            LAYERS[name](edges, graph.sizes, width)
            for edges in edges_by_layer(graph, settings.layers)
        )
        self.head = nn.Linear(width, int(graph.labels.max()) + 1)

    def forward(self) -> Tensor:
        x = {kind: rows() for kind, rows in self.inputs.items()}
        for layer in self.layers:
            x = layer(x)
        return x[self.target]


def epochs(name: str, graph: Graph, settings: Settings) -> Iterator[list[float]]:
    """The validation and test scores before each."""
    model, (rows, *scored) = Network(name, graph, settings), graph.parts
    optimiser = torch.optim.Adam(
        model.parameters(), settings.rate, weight_decay=settings.decay, fused=True
    )
    while True:
        # Only the head has dropout, so one pass serves both validation and the next step.
        hidden = model()
        right = model.head(hidden.detach()).argmax(1) == graph.labels
        yield [right[part].double().mean().item() for part in scored]
        optimiser.zero_grad()
        logits = model.head(F.dropout(hidden[rows], DROPOUT))
        F.cross_entropy(logits, graph.labels[rows]).backward()
        optimiser.step()


def until_best(scores: Iterator[list[float]]) -> dict[str, float]:
    """Takes epochs until validation stops improving."""
    best, started = {"valid": -1.0, "epoch": 0}, psutil.Process().create_time()
    for epoch, (valid, test) in enumerate(islice(scores, MOST_EPOCHS)):
        if valid > best["valid"]:
            best = {"valid": valid, "test": test, "epoch": epoch}
            best |= {"best_seconds": time.time() - started, "best_cpu": time.process_time()}
        if epoch - best["epoch"] >= PATIENCE:
            break
    return best | {"seconds": time.time() - started, "cpu": time.process_time()}


def keep_freed_memory() -> None:
    """Otherwise glibc maps each large tensor anew, and page faults take much of an epoch."""
    trim_threshold, mmap_threshold = -1, -3
    for option in (trim_threshold, mmap_threshold):
        ctypes.CDLL(None).mallopt(option, 2**30)


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", choices=LAYERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    options = parse_options(__doc__)
    warnings.filterwarnings("ignore", "Sparse")
    keep_freed_memory()
    torch.manual_seed(options.seed)
    settings = SETTINGS.get(options.folder.name, SETTINGS["acm"])[options.model]
    graph = read_graph(options.folder, settings.without)
    print(json.dumps(until_best(epochs(options.model, graph, settings))))


if __name__ == "__main__":
    main()
