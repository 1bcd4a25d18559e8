"""How the default bank is made without Wavescale: ogb's reader, PyG, torch.sparse and torch.save.

python -m benchmarks.usual_pipeline OGB_FOLDER OUT_FOLDER DEVICE
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from torch_geometric.utils import degree, remove_self_loops, to_undirected


def main(folder: Path, out: Path, device: str) -> None:
    sys.modules["outdated"] = None  # Importing ogb would otherwise check its version online.
    from ogb.io.read_graph_raw import read_csv_graph_raw

    (graph,) = read_csv_graph_raw(str(folder / "raw"))
    tables = [folder / "raw" / "node-label.csv.gz", *folder.glob("split/*/*.csv.gz")]
    labels = {path.name: torch.tensor(pd.read_csv(path, header=None).values) for path in tables}
    out.mkdir(parents=True)
    torch.save(labels, out / "labels.pt")

    nodes, x = int(graph["num_nodes"]), torch.from_numpy(graph["node_feat"]).to(device)
    edges, _ = remove_self_loops(torch.from_numpy(graph.pop("edge_index")).to(device))
    row, column = to_undirected(edges, num_nodes=nodes)
    degrees = degree(row, nodes)
    offsets = torch.searchsorted(row, torch.arange(nodes + 1, device=device))

    def matrix(values: torch.Tensor) -> torch.Tensor:
        return torch.sparse_csr_tensor(offsets, column, values, (nodes, nodes))

    def save(channel: str, values: torch.Tensor) -> None:
        torch.save(values.half().cpu(), out / f"{channel}.pt")

    save("x", x)
    root = (degrees + 1).rsqrt()
    low_pass, y = matrix(root[row] * root[column]), x
    for power in (1, 2, 3):
        y = torch.addmm(y * root[:, None] ** 2, low_pass, y)
        save(f"low{power}", y)

    walk, y, previous = matrix(0.5 / degrees[column]), x, x
    stay = torch.where(degrees > 0, 0.5, 1.0)[:, None]
    for hops in range(1, 9):
        y = torch.addmm(y * stay, walk, y)
        if hops.bit_count() == 1:
            save(f"psi{hops.bit_length() - 1}", previous - y)
            previous = y
    save("phi", y)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
