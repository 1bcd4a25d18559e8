"""PyG's GraphSAGE and GCN, tuned for speed, as opponents for `time_to_accuracy`.

The layers are PyG's, with quicker aggregation than its default. Whole-graph products reuse the
symmetric CSR matrix in the backward pass. Sampling runs on the training device, with no loader,
and the first layer averages straight out of the feature matrix.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.utils import to_undirected

from benchmarks.harness import median_seconds
from benchmarks.sparse_filters import Product


@dataclass(frozen=True)
class Baseline:
    kind: str
    """`sage` or `gcn`."""
    layers: int
    hidden: int
    lr: float
    fanouts: tuple[int, ...] = ()
    """Neighbours sampled at each hop from the batch; none for the whole graph."""
    batch_size: int = 0
    weight_decay: float = 0.0
    average: float = 0.0
    """Decay of a moving average of the weights, which stands in for a falling learning rate."""

    def __str__(self) -> str:
        how = f"fan-outs {self.fanouts}, batch {self.batch_size}" if self.fanouts else "whole graph"
        return f"{self.kind} {self.layers} x {self.hidden}, {how}, lr {self.lr}"


class _Sage(SAGEConv):
    def propagate(self, aggregate, x, size):
        return aggregate(x[0])


class _Gcn(GCNConv):
    def propagate(self, aggregate, x, edge_weight):
        return aggregate(x)


class PreparedGraph:
    """The symmetrised graph as CSR, and the features, on the device."""

    def __init__(self, data: Data, device: str) -> None:
        self.x, self.y = data.x.to(device), data.y.to(device)
        self.train = data.train_mask.to(device).nonzero()[:, 0]
        self.valid = data.val_mask.to(device).nonzero()[:, 0]
        rows, columns = to_undirected(data.edge_index.to(device), num_nodes=len(self.x))
        self.degree = torch.bincount(rows, minlength=len(self.x))
        self.offsets, self.columns = F.pad(self.degree.cumsum(0), (1, 0)).int(), columns.int()
        ones, size = torch.ones(len(rows), device=device), (len(self.x),) * 2
        self.matrix = torch.sparse_csr_tensor(
            self.offsets, self.columns, ones, size, check_invariants=False
        )

    def mean(self, x: Tensor) -> Tensor:
        return Product.apply(self.matrix, self.matrix, x) / self.degree.clamp(min=1)[:, None]

    def smooth(self, x: Tensor) -> Tensor:
        root = (self.degree + 1).rsqrt()[:, None]
        x = x * root
        return (Product.apply(self.matrix, self.matrix, x) + x) * root

    def sample(self, nodes: Tensor, fanout: int) -> Tensor:
        """`[nodes, fanout]` neighbours, with replacement; an isolated node gets itself."""
        degree = self.degree[nodes, None]
        draws = torch.randint(2**31, (len(nodes), fanout), device=nodes.device)
        entries = self.offsets[nodes, None] + draws % degree.clamp(min=1)
        found = self.columns[entries.clamp(max=len(self.columns) - 1)]
        return torch.where(degree > 0, found, nodes[:, None])


class _Network(nn.Module):
    def __init__(self, baseline: Baseline, graph: PreparedGraph) -> None:
        super().__init__()
        self.baseline, self.graph = baseline, graph
        hidden = [baseline.hidden] * (baseline.layers - 1)
        sizes = pairwise([graph.x.shape[1], *hidden, int(graph.y.max()) + 1])
        sage = baseline.kind == "sage"
        self.layers = nn.ModuleList(_Sage(*s) if sage else _Gcn(*s, normalize=False) for s in sizes)

    def whole(self, nodes: Tensor) -> Tensor:
        aggregate = self.graph.mean if self.baseline.kind == "sage" else self.graph.smooth
        h = self.layers[0](self.graph.x, aggregate)
        for layer in self.layers[1:]:
            h = layer(h.relu(), aggregate)
        return h[nodes]

    def sampled(self, nodes: Tensor) -> Tensor:
        *inner, outer = self.baseline.fanouts
        for fanout in inner:
            nodes = torch.cat([nodes, self.graph.sample(nodes, fanout).flatten()])
        bags, x = self.graph.sample(nodes, outer), self.graph.x
        h = self.layers[0]((x, x[nodes]), lambda x: F.embedding_bag(bags, x, mode="mean"))
        for layer, fanout in zip(self.layers[1:], reversed(inner), strict=True):
            count = len(h) // (1 + fanout)
            own, others = h.relu().split([count, count * fanout])
            h = layer((others.view(count, fanout, -1), own), lambda x: x.mean(1))
        return h


def learning_curve(
    baseline: Baseline, graph: PreparedGraph, budget: float, checks: int
) -> Iterator[tuple[float, float]]:
    """`(seconds of training, validation accuracy)`, about `checks` times within the budget.

    Validation uses all neighbours and is not timed.
    """
    torch.manual_seed(0)
    model = _Network(baseline, graph).to(graph.x.device)
    averaged = _Network(baseline, graph).to(graph.x.device)
    averaged.load_state_dict(model.state_dict())
    weights, averages = list(model.parameters()), list(averaged.parameters())
    optimiser = torch.optim.AdamW(
        weights, baseline.lr, weight_decay=baseline.weight_decay, fused=True
    )
    update_average = torch.optim.swa_utils.get_ema_multi_avg_fn(baseline.average)
    forward, spent = model.sampled if baseline.fanouts else model.whole, 0.0
    batches = _batches(graph.train, baseline.batch_size or len(graph.train))

    def train_a_while() -> None:
        until = time.perf_counter() + max(budget / checks**2, 2 * (spent * budget) ** 0.5 / checks)
        while time.perf_counter() < until:
            nodes = next(batches)
            optimiser.zero_grad()
            loss = F.cross_entropy(forward(nodes), graph.y[nodes])
            loss.backward()
            optimiser.step()
            update_average(averages, weights, None)
            if not baseline.fanouts:
                loss.item()  # Or a GPU would queue steps far past the deadline.

    while spent < budget:
        spent += median_seconds(train_a_while, repeats=1, warmups=0)
        with torch.no_grad():
            right = averaged.whole(graph.valid).argmax(1) == graph.y[graph.valid]
        yield spent, right.float().mean().item()


def _batches(nodes: Tensor, size: int) -> Iterator[Tensor]:
    while True:
        yield from nodes[torch.randperm(len(nodes), device=nodes.device)].split(size)
