"""From the nodes' parts and clusters to their order."""

from typing import NamedTuple

import numpy as np


class Partition(NamedTuple):
    order: np.ndarray
    """int32 [n]: the source's index of the node at each position."""
    bounds: list[int]


def arrange(labels: np.ndarray, clusters: np.ndarray, parts: int) -> Partition:
    """Order nodes by part, then by cluster."""
    keys = labels.astype(np.uint64)
    keys <<= 23
    keys |= clusters.view(np.uint32)
    keys <<= 31
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    bounds = np.searchsorted(keys, np.arange(parts, dtype=np.uint64) << 54)
    keys &= 2**31 - 1
    return Partition(keys.astype(np.int32), [*bounds.tolist(), len(keys)])
