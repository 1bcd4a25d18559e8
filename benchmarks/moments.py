"""Scattering moments on a generated graph classification task.

    python -m benchmarks.moments

Every graph is 4-regular with 40 nodes and Gaussian noise as its signal, so sizes, degrees and the
signal's own moments say nothing. The classes differ in structure alone: a ring lattice, a torus,
and a random graph. A linear classifier is trained on the logarithms of the moments.
"""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from wavescale.filters import ScatteringMoments

NODES, COLUMNS, CLASSES = 40, 8, 3
PATHS = {
    "the signal alone": [()],
    "first order": [(), (0,), (1,), (2,), (3,)],
    "first and second order": [(), (0,), (1,), (2,), (3,), (0, 1), (0, 2), (1, 2), (1, 3), (2, 3)],
}


def successors(kind: int, random: np.random.Generator) -> np.ndarray:
    """Two out-edges for each node, which make a simple 4-regular graph."""
    nodes = np.arange(NODES)
    if kind == 0:
        return np.stack([np.roll(nodes, 1), np.roll(nodes, 2)])
    if kind == 1:
        return np.stack([np.roll(nodes.reshape(5, 8), 1, axis).ravel() for axis in (0, 1)])
    while True:
        targets = np.stack([random.permutation(NODES) for _ in range(2)])
        pairs = {frozenset(pair) for row in targets for pair in enumerate(row.tolist())}
        if sum(len(pair) == 2 for pair in pairs) == 2 * NODES:
            return targets


def generate(graphs: int, seed: int) -> Batch:
    random, data = np.random.default_rng(seed), []
    for index in range(graphs):
        edges = np.stack(
            [np.tile(np.arange(NODES), 2), successors(index % CLASSES, random).ravel()]
        )
        x = torch.from_numpy(random.standard_normal((NODES, COLUMNS), np.float32))
        data.append(Data(x, torch.from_numpy(random.permutation(NODES)[edges]), y=index % CLASSES))
    return Batch.from_data_list(data)


def accuracy(paths: list[tuple[int, ...]], train: Batch, test: Batch) -> float:
    def features(batch: Batch) -> Tensor:
        moments = ScatteringMoments(paths)(batch.x, batch.edge_index, batch=batch.batch)
        return moments.mean(-1).log().flatten(1)

    known, unseen = features(train), features(test)
    mean, deviation = known.mean(0), known.std(0)
    torch.manual_seed(0)
    classifier = torch.nn.Linear(known.shape[1], CLASSES)
    optimiser = torch.optim.Adam(classifier.parameters(), 0.05, weight_decay=1e-3)
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            classifier((known - mean) / deviation), train.y
        ).backward()
        optimiser.step()
    return float((classifier((unseen - mean) / deviation).argmax(1) == test.y).float().mean())


def main() -> None:
    train, test = generate(600, seed=0), generate(600, seed=1)
    for name, paths in PATHS.items():
        print(f"Moments of {name}: {100 * accuracy(paths, train, test):.1f}% of test graphs")


if __name__ == "__main__":
    main()
