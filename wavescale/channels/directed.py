"""Further filters of the stored features, which need no second reading of the source."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wavescale.filters.bank import apply_bank
from wavescale.filters.config import BankConfig, numbered
from wavescale.filters.graph import Graph
from wavescale.store import Store

DIRECTED_HOPS = 2
_VALUES_A_READ = 1 << 22


@dataclass(frozen=True)
class DirectedChannels:
    """The channels that `bank.directed` would have stored."""

    store: Store
    carried, needs_directions = 0, True

    @property
    def width(self) -> int:
        return self.store.width("x")

    @property
    def channels(self) -> list[str]:
        return [*numbered("in", DIRECTED_HOPS), *numbered("out", DIRECTED_HOPS)]

    def __call__(
        self, graph: Graph, columns: range, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        x = read_columns(self.store, "x", torch.tensor(columns))
        return apply_bank(graph, x, BankConfig(directed=DIRECTED_HOPS), rows, self.channels)


def read_columns(store: Store, channel: str, columns: Tensor) -> Tensor:
    """float32 `[n, columns]` in true units, from a store that holds every node."""
    result = torch.empty(store.num_nodes, len(columns))
    step = max(_VALUES_A_READ // store.width(channel), 1)
    for start in range(0, store.num_nodes, step):
        nodes = np.arange(start, min(start + step, store.num_nodes))
        result[start : start + step] = store.read([channel], nodes)[:, 0, columns]
    return result.mul_(store.scales([channel])[0, columns])
