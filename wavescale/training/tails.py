"""Whether stored features that kept their own units are too uneven to be standardised."""

import numpy as np

from wavescale.datasets.spread import centre_and_spread
from wavescale.filters.config import numbered
from wavescale.store import Store

_SAMPLED_ROWS = 4096
_FEWEST_VALUES = 8
"""A column with fewer is a kind of category."""
_MOST_SPREADS, _MOST_SPREADS_FILTERED = 100, 1000
"""A filter piles values onto hubs, but it also shows an outlier that the sample has missed."""


def survey_columns(store: Store, nodes: np.ndarray) -> dict[str, bool]:
    """`DataShape`'s `heavy_tails` and `continuous`, judged on some of the `nodes`.

    A column far from zero is as hard as a heavy tail: its variation drowns.
    """
    sample = nodes[:: -(-len(nodes) // _SAMPLED_ROWS)]
    powers = [name for name in numbered("low", store.bank.low) if name in store.kinds]
    values = store.true_values(["x", *powers[-1:]], sample).numpy()
    distinct = np.count_nonzero(np.diff(np.sort(values[:, 0], axis=0), axis=0), axis=0) + 1
    _, spread = centre_and_spread(values)
    limits = np.array([_MOST_SPREADS, _MOST_SPREADS_FILTERED])[: values.shape[1], None]
    continuous = (distinct >= _FEWEST_VALUES) & (spread[0] > 0)
    heavy = continuous & (abs(values).max(0) > limits * spread)
    return {"heavy_tails": bool(heavy.any()), "continuous": bool(continuous.any())}
