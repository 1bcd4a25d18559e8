"""The peer of one request: PyG's `NeighborLoader` and the GraphSAGE of sampled_sage.py.

    PYTHON benchmarks/sampled_request.py FOLDER

It prints the median milliseconds for one node on one thread. The loader is built beforehand, and
the node is already in its graph and encoded: a new one would need the graph sorted again.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch
from pyarrow import parquet
from sampled_sage import NEIGHBOURS, Sage
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import to_undirected

FANOUTS = {
    f"sampling {NEIGHBOURS}": NEIGHBOURS,
    "sampling [25, 10]": [25, 10],
    "on all neighbours": [-1, -1],
}
DEGREE, REQUESTS = 20, 1000


@torch.inference_mode()
def main(folder: Path) -> None:
    table, edges = (parquet.read_table(folder / f"{name}.parquet") for name in ("nodes", "edges"))
    x = np.stack(table.drop_columns(["id", "label", "split"]).columns, 1)
    ends = np.stack([pc.index_in(end, table["id"].combine_chunks()) for end in edges.columns])
    edge_index = to_undirected(torch.from_numpy(ends).long(), num_nodes=len(x))
    data = Data(torch.from_numpy(x), edge_index.flip(0))
    model = Sage(x.shape[1], pc.max(table["label"]).as_py() + 1).eval()
    nodes = np.flatnonzero(np.bincount(edge_index[0].numpy()) == DEGREE)
    torch.set_num_threads(1)
    medians = {}
    for name, fanout in FANOUTS.items():
        loader, times = NeighborLoader(data, fanout, is_sorted=True), []
        for node in np.random.default_rng(0).choice(nodes, REQUESTS).tolist():
            started = time.perf_counter()
            model(loader([node])).softmax(1)
            times.append(time.perf_counter() - started)
        medians[name] = 1000 * np.median(times[REQUESTS // 5 :])
    print(json.dumps(medians))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
