"""Which features are compressed, to how many columns, and by which map."""

from typing import Any

import numpy as np

from wavescale.datasets.compression.algebra import leading_directions, one_blas_thread
from wavescale.datasets.sparse_rows import Csr, compact, normalise_rows, to_dense

COMPONENTS = 128
"""Columns after compressing unasked."""
NARROW = 96
"""The same for the sparse columns of one of several node types."""
VOCABULARY = 1024
"""More sparse columns than this get twice as many."""
MOST_SPARSE = 128
"""More sparse columns than this are compressed unasked."""
MOST_CATEGORICAL = 32
"""With more indicators set in a row, they are taken for words."""
MOST_DENSE = 256
"""So are more dense ones, if `COMPONENTS` keep `KEPT_VARIANCE` of the average column's."""
KEPT_VARIANCE = 0.8
SPARSE_SHARE = 0.5
"""A column is sparse if at most this share of it is nonzero, or if it holds only 0 and 1."""
PASSED_SHARE = 0.5
"""Of the components: what columns that pass through unchanged may take from the others."""
RARITY_POWER = 0.0
"""A sparse column is weighted by its nonzero share to minus this power."""
ITERATIONS = 3
SAMPLED_ROWS, SAMPLED_VALUES = 1 << 15, 1 << 22
"""The most rows that the map is fitted on, and the most nonzero values in them."""
VERSION = 3
"""Raise it whenever the same constants come to give another map."""


def constants() -> dict[str, Any]:
    """They identify a compressed store, so that none is reused after one of them has changed."""
    return {name: value for name, value in globals().items() if name.isupper()}


def may_compress(columns: int, components: int | None) -> bool:
    """What can be told without reading. `components` is 0 for never, and None for unasked."""
    least = max(min(MOST_SPARSE, MOST_DENSE), COMPONENTS) if components is None else components
    return 0 < least < columns


def fit_projection(sample: Csr, components: int | None, narrow: bool = False) -> np.ndarray | None:
    """float32 [columns, components], or None if unasked and the features are better left alone.

    The components come first, strongest first; columns that pass through follow in their order.
    `narrow` is for a node type, whose width every path of relations repeats.
    """
    width = sample.shape[1]
    filled = np.bincount(sample.indices, minlength=width)
    indicators = filled == np.bincount(sample.indices[sample.data == 1], minlength=width)
    is_sparse = indicators | (filled <= SPARSE_SHARE * sample.shape[0])
    beside = _beside_weights(sample, indicators & (filled > 0), is_sparse & ~indicators)
    room = PASSED_SHARE * components if components else COMPONENTS if narrow else width
    if (beside | ~is_sparse).sum() > room:
        beside[:] = False
    sparse, dense = np.flatnonzero(is_sparse & ~beside), np.flatnonzero(~is_sparse)
    with one_blas_thread():
        if components and len(dense) > PASSED_SHARE * components:
            return _directions(sample, components)
        blocks = []
        total = components or (NARROW if narrow else COMPONENTS * (1 + (len(sparse) > VOCABULARY)))
        passed = len(dense) + (int(beside.sum()) if components else 0)
        count = total - min(passed, int(PASSED_SHARE * total))
        many = len(sparse) > max(MOST_SPARSE, count)
        if not (components or narrow) and many and _are_categories(sample[:, sparse]):
            blocks.append((sparse, np.eye(len(sparse), dtype=np.float32)))
        elif components or many:
            blocks.append((sparse, _directions(sample[:, sparse], count, RARITY_POWER)))
        if not components and len(dense) > MOST_DENSE:
            rows = sample[:, dense]
            directions = _directions(rows, COMPONENTS) if narrow else _directions_if_enough(rows)
            blocks += [] if directions is None else [(dense, directions)]
    return _assembled(width, blocks) if blocks else None


def _beside_weights(sample: Csr, indicators: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The `indicators` if the `others` are many weights, as a text's are, and else none.

    Among counts, an indicator is a rare word. Among weights it is a category, which they would
    crowd out of the components.
    """
    values = sample.data[others[sample.indices]]
    are_weights = others.sum() > MOST_SPARSE and (values == 1).mean() < 0.01
    return indicators & (are_weights and indicators.sum() <= VOCABULARY)


def _are_categories(sample: Csr) -> bool:
    """Unlike words, indicators fill every row about equally, and no value stands in for another.

    So they are all kept. Being mapped, if only to themselves, they still count as wide features.
    """
    counts = np.diff(sample.indptr)
    even = counts.max() <= 1.25 * counts.mean() + 1 and counts.mean() <= MOST_CATEGORICAL
    return bool(sample.shape[1] <= VOCABULARY and even and (sample.data == 1).all())


def _directions(sample: Csr, count: int, rarity_power: float = 0.0) -> np.ndarray:
    """Rows count alike whatever their length. Columns that the sample lacks cost nothing."""
    filled = np.bincount(sample.indices, minlength=sample.shape[1])
    used = np.flatnonzero(filled)
    result = np.zeros((sample.shape[1], count), np.float32)
    if len(used):
        weights = ((filled[used] / sample.shape[0]) ** -rarity_power).astype(np.float32)
        rows = sample[:, used]
        rows.data *= weights[rows.indices]
        normalise_rows(rows, power=2)
        result[used] = leading_directions(compact(rows), count, ITERATIONS) * weights[:, None]
    return result


def _directions_if_enough(sample: Csr) -> np.ndarray | None:
    """Judged on rows left out of the fit, and by column, so that large units hide no loss."""
    held_out = np.arange(sample.shape[0]) % 4 == 3
    if held_out.sum() < 2:
        return None
    directions, rows = _directions(sample[~held_out], COMPONENTS), to_dense(sample[held_out])
    lost = (rows - rows @ directions @ directions.T).var(0, np.float64)
    variance = rows.var(0, np.float64)
    shares = np.minimum(lost[variance > 0] / variance[variance > 0], 1)
    return directions if shares.sum() <= (1 - KEPT_VARIANCE) * len(shares) else None


def _assembled(width: int, blocks: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """From the columns and the directions of each block. All other columns pass through."""
    passed = np.setdiff1d(np.arange(width), np.concatenate([columns for columns, _ in blocks]))
    result = np.zeros((width, sum(own.shape[1] for _, own in blocks) + len(passed)), np.float32)
    start = 0
    for columns, directions in blocks:
        result[columns, start : (start := start + directions.shape[1])] = directions
    result[passed, start + np.arange(len(passed))] = 1
    return result
