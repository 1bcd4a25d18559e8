"""The peer of the default command: GraphSAGE on PyG's `NeighborLoader`, from the same files.

    PYTHON benchmarks/sampled_sage.py FOLDER

FOLDER has `edges.parquet` and `nodes.parquet`, or OGB's raw layout. PYTHON needs PyG with pyg-lib,
and pyarrow, but not Wavescale. Each epoch prints a JSON line with the seconds since the process
started. They include reading and validating; the scoring of test nodes is left out of them.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_undirected

WIDTH, NEIGHBOURS, BATCH, RATE = 128, [10, 5], 1024, 0.003
PATIENCE, MOST_SECONDS = 8, 1800
PARTS = ("train", "valid", "test")


def read_tables(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Ids must be the rows' numbers, and features lists of numbers or categories."""
    nodes, edges = (pq.read_table(folder / f"{name}.parquet") for name in ("nodes", "edges"))
    blocks = []
    for column in nodes.drop_columns(["id", "label", "split"]).columns:
        values = column.combine_chunks()
        if pa.types.is_string(values.type):
            codes = values.dictionary_encode(null_encoding="encode").indices.to_numpy()
            blocks.append(np.eye(codes.max() + 1, dtype=np.float32)[codes])
        else:
            blocks.append(values.flatten().to_numpy().reshape(len(values), -1))
    split = nodes["split"].to_numpy()
    parts = [np.flatnonzero(split == name) for name in PARTS]
    return np.hstack(blocks), np.stack(edges.columns[:2]), nodes["label"].to_numpy(), parts


def read_ogb(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    def columns(pattern: str) -> np.ndarray:
        options = csv.ReadOptions(autogenerate_column_names=True)
        return np.stack(csv.read_csv(next(folder.glob(f"{pattern}.csv.gz")), options).columns)

    x = columns("raw/node-feat").T.astype(np.float32, order="C")
    parts = [columns(f"split/*/{name}")[0] for name in PARTS]
    return x, columns("raw/edge"), columns("raw/node-label")[0], parts


class Sage(torch.nn.Module):
    """Two layers, each of which computes only the nodes that the next one needs."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(features, WIDTH), SAGEConv(WIDTH, classes)

    def forward(self, batch: Data) -> torch.Tensor:
        near, edges = sum(batch.num_sampled_nodes[:2]), batch.edge_index
        hidden = F.dropout(self.first((batch.x, batch.x[:near]), edges).relu(), 0.2, self.training)
        pair = hidden, hidden[: batch.batch_size]
        return self.second(pair, edges[:, : batch.num_sampled_edges[0]])


@torch.no_grad()
def accuracy(model: Sage, loader: NeighborLoader) -> float:
    model.eval()
    right = [model(batch).argmax(1) == batch.y[: batch.batch_size] for batch in loader]
    return torch.cat(right).float().mean().item()


def main(folder: Path) -> None:
    torch.manual_seed(0)
    x, edges, y, parts = (read_ogb if (folder / "raw").exists() else read_tables)(folder)
    edge_index = to_undirected(torch.from_numpy(edges).long(), num_nodes=len(x))
    # It is symmetric and sorted, so flipping it sorts it by destination, as the sampler wants.
    data = Data(torch.from_numpy(x), edge_index.flip(0), y=torch.tensor(y).long())
    train, valid, test = (
        NeighborLoader(
            data, NEIGHBOURS, torch.tensor(nodes), batch_size=BATCH, shuffle=True, is_sorted=True
        )
        for nodes in (*parts[:2], np.random.default_rng(0).permutation(parts[2])[:50_000])
    )
    model = Sage(x.shape[1], int(y.max()) + 1)
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    started, best, stale, state = psutil.Process().create_time(), 0.0, 0, {}
    while stale < PATIENCE and time.time() - started < MOST_SECONDS:
        model.train()
        for batch in train:
            optimiser.zero_grad()
            F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
            optimiser.step()
        score = accuracy(model, valid)
        clocks = {"cpu": time.process_time(), "wall": time.time() - started}
        print(json.dumps({"valid": score, **clocks}), flush=True)
        stale += 1
        if score > best:
            best, stale, state = score, 0, {k: v.clone() for k, v in model.state_dict().items()}
    model.load_state_dict(state)
    print(json.dumps({"test": accuracy(model, test)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
