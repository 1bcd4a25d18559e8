"""From stored values to a model's input."""

import torch
from torch import Tensor

from wavescale.filters.operators import allocate
from wavescale.models.fusion import compute_dtype, should_fuse


def gather_rows(
    table: Tensor, index: Tensor | None, scales: Tensor, rounded: bool = False
) -> Tensor:
    """`table[index] * scales`: `[rows, channels, width]` in true units; all rows for `None`.

    `scales` is `[channels, width]`. Both are float32, unless the result is to be `rounded` to the
    type in which autocast multiplies.
    """
    size = len(table if index is None else index) * scales.numel()
    dtype = compute_dtype(scales) if rounded else scales.dtype
    if table.is_cuda and table.is_contiguous() and should_fuse(scales, size):
        from wavescale.models.kernels.layers_gpu import gather

        return gather(table, index, scales, dtype)
    rows = table if index is None else torch.index_select(table, 0, index)
    return allocate(rows.shape, rows.device).copy_(rows).mul_(scales).to(dtype)
