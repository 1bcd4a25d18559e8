"""The vectors by which heads are matched with tails.

A tail's *key* has its leading eigenvectors, times the root of its degree, and if there are
features, their channels `x` and `low1`. A head's *query* has the sum of its tails' keys, its own
features, and a probe that finds tails by features. A channel is a product of parts of both.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wavescale.datasets.sparse_rows import normalise_rows

KEY_CHANNELS = ("x", "low1")
_BANDS, _SEARCHED_RANK = 7, 64


@dataclass(frozen=True)
class KeyLayout:
    rank: int
    features: int

    @property
    def blocks(self) -> np.ndarray:
        """Where each part of a key starts, and its width at the end."""
        widths = [self.rank, *[self.features] * len(KEY_CHANNELS) * bool(self.features)]
        return np.cumsum([0, *widths])

    @property
    def products(self) -> dict[str, tuple[int, int, int, int]]:
        """By name: the first column in the query and in the key, their count, and the block."""
        cuts = [0, *(self.rank >> shift for shift in reversed(range(_BANDS)))]
        bands = {f"band{at}": (a, a, b - a, 0) for at, (a, b) in enumerate(pairwise(cuts))}
        parts = enumerate(("tails_x", "tails_low1", "own_x") * bool(self.features))
        return bands | {
            f"{part}_with_{channel}": (
                self._after(at),
                self._after(block),
                self.features,
                block + 1,
            )
            for at, part in parts
            for block, channel in enumerate(KEY_CHANNELS)
        }

    @property
    def searches(self) -> np.ndarray:
        """The products, in the same form, by which candidates are looked for."""
        by_features = [(self._after(3), self._after(1), self.features, 2)] * bool(self.features)
        return np.array([(0, 0, min(self.rank // 2, _SEARCHED_RANK), 0), *by_features])

    def _after(self, parts: int) -> int:
        return self.rank + parts * self.features

    def queries(self, summed: np.ndarray, own: np.ndarray) -> np.ndarray:
        """From the heads' sums of keys and their own centred features."""
        if not self.features:
            return summed
        queries = np.hstack([summed, own, own])
        parts = [queries[:, self._after(at) : self._after(at + 1)] for at in range(4)]
        for part in parts:
            normalise_rows(part, power=2)
        parts[-1] += parts[0]
        return queries


def quantised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 rows, and what each is to be multiplied by. Four times as many stay in the cache."""
    scales = np.maximum(values.max(1), -values.min(1)) / np.float32(127)
    return np.rint(values / scales.clip(1e-30)[:, None]).astype(np.int8), scales
