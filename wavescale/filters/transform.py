"""The filter bank as a PyG transform."""

from typing import Any

from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from wavescale.common.errors import UserError
from wavescale.filters.bank import apply_bank
from wavescale.filters.config import BankConfig
from wavescale.filters.graph import Graph


class AddResponses(BaseTransform):
    """Adds each channel of the bank to a `Data` object, as PyG's `SIGN` adds powers.

    `data.low1`, `data.psi0`, `data.phi` and so on are signed float32 `[n, F]`, computed from
    `data.x`, `data.edge_index` and, if present, `data.edge_weight`.

    Args:
        **bank: Fields of `BankConfig`, such as `scales=4` or `second_order=True`.
    """

    def __init__(self, **bank: Any) -> None:
        self.bank = BankConfig(**{"dtype": "float32", **bank})

    def forward(self, data: Data) -> Data:
        if data.x is None or data.edge_index is None:
            raise UserError("AddResponses needs data.x and data.edge_index.")
        graph = Graph.from_edges(data.edge_index, len(data.x), data.edge_weight)
        x = data.x.to_dense()
        for channel, responses in apply_bank(graph, x, self.bank, None, self.bank.channels[1:]):
            data[channel] = responses
        return data

    def __repr__(self) -> str:
        # PyG compares this text to notice that a dataset's pre_transform has changed.
        return f"AddResponses({', '.join(f'{k}={v!r}' for k, v in vars(self.bank).items())})"
