"""From stored values to a model's input."""

import torch
from torch import Tensor


def gather_rows(table: Tensor, index: Tensor | None, scales: Tensor) -> Tensor:
    """`table[index] * scales`: `[rows, channels, width]` in true units; all rows for `None`."""
    return (table if index is None else torch.index_select(table, 0, index)) * scales
