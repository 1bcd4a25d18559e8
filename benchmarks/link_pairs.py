"""MRR on citation graphs, beside Adamic-Adar and a GCN in PyG that is tuned on validation.

    python -m benchmarks.link_pairs [Cora PubMed] [--seed 0]

A tenth of the edges tests and a twentieth validates. Each is ranked against the same 100 random
nodes for every method, a tie counting half. To test, all three have the validation edges too.
"""

import argparse
import copy
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm

import wavescale
from benchmarks.harness import print_hardware
from benchmarks.results import print_floor, print_result

NEGATIVES, EPOCHS, PATIENCE = 100, 300, 4
GRID = {"layers": (1, 2), "hidden_share": (0.0, 0.3), "temperature": (0.2, 0.1)}
"""With a `hidden_share`, a step learns only edges that it leaves out of the graph."""


def mrr(scores: np.ndarray) -> float:
    first, others = scores[:, :1], scores[:, 1:]
    return float((1 / (1 + (others > first).sum(1) + (others == first).sum(1) / 2)).mean())


def symmetric(edges: np.ndarray, nodes: int) -> csr_array:
    both = np.hstack([edges, edges[::-1]])
    return csr_array((np.ones(both.shape[1]), tuple(both)), (nodes, nodes))


def with_negatives(edges: np.ndarray, known: csr_array, random: np.random.Generator) -> np.ndarray:
    """[2, edges, 1 + negatives]."""
    heads = edges[0][:, None].repeat(1 + NEGATIVES, 1)
    tails = heads.copy()
    while (
        bad := (heads == tails) | (known[heads.ravel(), tails.ravel()] > 0).reshape(heads.shape)
    ).any():
        tails[bad] = random.integers(known.shape[0], size=bad.sum())
    tails[:, 0] = edges[1]
    return np.stack([heads, tails])


def adamic_adar(graph: csr_array, asked: np.ndarray) -> np.ndarray:
    weighted = graph.multiply(1 / np.log(np.maximum(graph.sum(0), 2))).tocsr()
    return (
        weighted[asked[0].ravel()].multiply(graph[asked[1].ravel()]).sum(1).reshape(asked[0].shape)
    )


def normalised(edges: torch.Tensor, nodes: int) -> torch.Tensor:
    index, weight = gcn_norm(torch.cat([edges, edges.flip(0)], 1), num_nodes=nodes)
    return torch.sparse_coo_tensor(index, weight, (nodes, nodes)).to_sparse_csr()


def gcn_scores(model: GCN, x: torch.Tensor, edges: np.ndarray, asked: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        z = F.normalize(model.eval()(x, normalised(torch.from_numpy(edges), len(x))))
    return (z[asked[0, :, :1]] * z[asked[1]]).sum(2).numpy()


def train_gcn(
    x: torch.Tensor,
    train: np.ndarray,
    valid: np.ndarray,
    layers: int,
    hidden_share: float,
    temperature: float,
) -> tuple[float, GCN]:
    """Cosines under a sampled softmax, which suits MRR."""
    torch.manual_seed(0)
    model = GCN(x.shape[1], 256, layers, dropout=0.3, normalize=False)
    optimiser, edges = torch.optim.Adam(model.parameters(), 0.005), torch.from_numpy(train)
    best, waited = (0.0, model), 0
    for epoch in range(1, EPOCHS + 1):
        hidden = torch.rand(edges.shape[1]) < hidden_share
        z = F.normalize(model.train()(x, normalised(edges[:, ~hidden], len(x))))
        learned = edges[:, hidden] if hidden_share else edges
        learned = learned[:, torch.randperm(learned.shape[1])[:4096]]
        heads, tails = z[learned.flatten()], z[learned.flip(0).flatten()]
        others = heads @ z[torch.randint(len(x), (512,))].T
        logits = torch.cat([(heads * tails).sum(1, keepdim=True), others], 1) / temperature
        optimiser.zero_grad()
        F.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.int64)).backward()
        optimiser.step()
        if epoch % 10 == 0:
            score = mrr(gcn_scores(model, x, train, valid))
            best, waited = (
                ((score, copy.deepcopy(model)), 0) if score > best[0] else (best, waited + 1)
            )
            if waited == PATIENCE:
                break
    return best


def compare(name: str, work: Path, seed: int) -> None:
    shutil.copytree(
        Path(os.environ["WAVESCALE_TEST_DATA"]) / "pyg" / name / "raw", work / name / "raw"
    )
    (work / name).chmod(0o700)
    data, random = Planetoid(str(work), name)[0], np.random.default_rng(seed)
    nodes, edges = data.num_nodes, data.edge_index.numpy()
    edges = random.permuted(random.permutation(edges[:, edges[0] < edges[1]], axis=1), axis=0)
    count = edges.shape[1]
    parts = np.repeat(["test", "valid", "train"], np.diff([0, count // 10, count * 3 // 20, count]))
    train, known, everything = (
        edges[:, parts == "train"],
        edges[:, parts != "test"],
        symmetric(edges, nodes),
    )
    valid, test = (
        with_negatives(edges[:, parts == part], everything, random) for part in ("valid", "test")
    )

    started, features = time.perf_counter(), pa.array(list(data.x.numpy()))
    tables = (
        pa.table({"src": edges[0], "dst": edges[1], "split": parts}),
        pa.table({"id": np.arange(nodes), "words": features}),
    )
    wavescale.train("data.task=link", data=tables, run=work / "run", cache=work / "cache")
    pairs = {"id": test[0].ravel(), "candidate": test[1].ravel()}
    scores = wavescale.load(work / "run").predict(pairs=pairs)["score"].to_numpy()
    ours, seconds = mrr(scores.reshape(test[0].shape)), time.perf_counter() - started
    print_result(f"{name}, wavescale: MRR {ours:.3f} in {seconds:.0f} s")
    print_floor(
        f"{name}, against Adamic-Adar", ours, mrr(adamic_adar(symmetric(known, nodes), test))
    )

    started, tried = time.perf_counter(), dict[tuple, tuple[float, GCN]]()
    chosen = tuple(values[0] for values in GRID.values())
    for at, values in enumerate(GRID.values()):  # One setting at a time.
        for own in {(*chosen[:at], value, *chosen[at + 1 :]) for value in values} - tried.keys():
            tried[own] = train_gcn(data.x, train, valid, *own)
        chosen = max(tried, key=lambda own: tried[own][0])
    settings = dict(zip(GRID, chosen, strict=True))
    what = (
        f"{name}, against the GCN with {settings}, tuned in {time.perf_counter() - started:.0f} s"
    )
    print_floor(what, ours, mrr(gcn_scores(tried[chosen][1], data.x, known, test)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", choices=["Cora", "CiteSeer", "PubMed"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if "WAVESCALE_TEST_DATA" not in os.environ:
        raise SystemExit("Skipped: set WAVESCALE_TEST_DATA to the folder of real graphs.")
    print_hardware()
    for name in options.graphs or ("Cora", "PubMed"):
        with tempfile.TemporaryDirectory() as work:
            compare(name, Path(work), options.seed)


if __name__ == "__main__":
    main()
