"""Stored rows and their labels, for a training loop of the user's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from wavescale.datasets.source import Examples


@dataclass(eq=False)
class Batches(IterableDataset):
    """float32 `[rows, channels, features]` with labels. A `DataLoader`'s workers share them out."""

    read: Callable[[np.ndarray], Tensor]
    examples: Examples
    batch_size: int
    shuffle: bool
    passes: int = 0

    def __len__(self) -> int:
        return -(-len(self.examples.nodes) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        nodes, labels = self.examples
        order, worker = np.arange(len(nodes)), get_worker_info()
        if self.shuffle:
            # The workers must agree on the order, and persistent ones keep their seed.
            self.passes += 1
            seed = (
                [worker.seed - worker.id, self.passes] if worker else int(torch.randint(2**62, ()))
            )
            np.random.default_rng(seed).shuffle(order)
        starts = range(0, len(nodes), self.batch_size)
        for start in starts[worker.id :: worker.num_workers] if worker else starts:
            rows = order[start : start + self.batch_size]
            yield self.read(nodes[rows]), torch.from_numpy(labels[rows])
