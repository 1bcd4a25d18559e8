"""Bag-of-words features for the whole-graph models, which take `x` dense or as sparse COO."""

import torch
from torch import Tensor

from wavescale.models.dense import dropout

_DENSEST = 0.04


def compact(x: Tensor) -> Tensor:
    """`x` as a sparse tensor where that is faster: on a CPU, when nearly all of it is 0."""
    return x.to_sparse() if x.is_cpu and x.count_nonzero() < _DENSEST * x.numel() else x


def drop_features(x: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout, which for a sparse `x` draws only for the stored values."""
    if not x.is_sparse:
        return dropout(x, rate, training)
    x = x.coalesce()
    values = dropout(x.values(), rate, training)
    return torch.sparse_coo_tensor(
        x.indices(), values, x.shape, is_coalesced=True, check_invariants=False
    )
