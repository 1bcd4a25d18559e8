"""Recommenders to compare with, from an edge file to every user's top 20. Imports no Wavescale.

    python benchmarks/list_peers.py als EDGES OUT [--factors 256 --alpha 30 --regularization 30]
    python benchmarks/list_peers.py lightgcn EDGES OUT --seconds 300

With `--validate` the validation pairs stay out of the graph, for choosing settings.
"""

import argparse
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from scipy.sparse import csr_matrix

LISTED = 20


def read_matrix(path: str, validate: bool) -> csr_matrix:
    table = parquet.read_table(path, read_dictionary=["split"])
    users, items = table["src"].to_numpy(), table["dst"].to_numpy()
    known = pa.array(["train"] if validate else ["train", "valid"])
    rows = pc.is_in(table["split"], known).to_numpy()
    shape = users.max() + 1, items.max() + 1
    return csr_matrix((np.ones(rows.sum(), np.float32), (users[rows], items[rows])), shape)


def als(matrix: csr_matrix, options: argparse.Namespace) -> np.ndarray:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    keys = ("factors", "alpha", "regularization", "iterations")
    with threadpool_limits(1, "blas"):  # As implicit asks: it has threads of its own.
        model = AlternatingLeastSquares(**{k: getattr(options, k) for k in keys}, random_state=0)
        model.fit(matrix, show_progress=False)
    return model.recommend(np.arange(matrix.shape[0]), matrix, LISTED)[0]


def lightgcn(matrix: csr_matrix, options: argparse.Namespace) -> np.ndarray:
    """PyG's, on a sparse adjacency that is normalised once, with large batches."""
    import torch
    from torch_geometric.nn import LightGCN

    started, (users, items) = time.perf_counter(), matrix.shape
    pairs = torch.from_numpy(np.stack(matrix.nonzero())).long() + torch.tensor([[0], [users]])
    both = torch.cat([pairs, pairs.flip(0)], 1)
    weights = both[0].bincount()[both].prod(0).float().rsqrt()
    adjacency = torch.sparse_coo_tensor(both, weights, (users + items,) * 2).to_sparse_csr()
    torch.manual_seed(0)
    model = LightGCN(users + items, 64, 3, normalize=False)
    optimiser = torch.optim.Adam(model.parameters(), options.lr, fused=True)
    while time.perf_counter() - started < options.seconds:
        liked = pairs[:, torch.randint(pairs.shape[1], (options.batch,))]
        others = torch.stack([liked[0], torch.randint(users, users + items, (options.batch,))])
        asked = torch.cat([liked, others], 1)
        ranks = model(adjacency, asked).chunk(2)
        optimiser.zero_grad()
        model.recommendation_loss(*ranks, node_id=asked.unique(), lambda_reg=1e-4).backward()
        optimiser.step()
    with torch.no_grad():
        of_users, of_items = model.get_embedding(adjacency).split([users, items])
    lists = []
    for first in range(0, users, 512):
        scores = of_users[first : first + 512] @ of_items.T
        scores[matrix[first : first + 512].nonzero()] = -torch.inf
        lists.append(scores.topk(LISTED).indices)
    return torch.cat(lists).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["als", "lightgcn"])
    parser.add_argument("edges")
    parser.add_argument("out")
    parser.add_argument("--validate", action="store_true")
    settings = {"factors": 256, "alpha": 30.0, "regularization": 30.0, "iterations": 8}
    for name, default in (settings | {"seconds": 300.0, "lr": 0.05, "batch": 65_536}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    fit = als if options.model == "als" else lightgcn
    lists = fit(read_matrix(options.edges, options.validate), options)
    columns = {"id": np.arange(len(lists)).repeat(LISTED), "candidate": lists.ravel()}
    parquet.write_table(pa.table(columns), options.out)


if __name__ == "__main__":
    main()
