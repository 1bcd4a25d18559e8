"""Finding values in an ascending array."""

import numpy as np


def locate(values: np.ndarray, ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each of `values`, and whether it is in fact there."""
    places = ascending.searchsorted(values)
    if not len(ascending):
        return places, np.zeros(len(values), bool)
    return places, ascending.take(places, mode="clip") == values
