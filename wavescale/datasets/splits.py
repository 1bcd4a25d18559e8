"""Splits: checking those that a source has, and drawing what it lacks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import xxhash

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.datasets.config import DataConfig
from wavescale.datasets.source import NO_SPLIT, TEST, TRAIN, VALID

SPLIT_NAMES = {TRAIN: "train", VALID: "valid", TEST: "test"}
Ids = Callable[[np.ndarray], Iterable[object]]
"""From nodes to their own ids."""


def split_codes(count: int, members: Sequence[np.ndarray], origin: str) -> np.ndarray:
    """int8 [count], from the train, valid and test nodes, which must not overlap."""
    codes = np.zeros(count, np.int8)
    for code, nodes in zip(SPLIT_NAMES, members, strict=True):
        taken = nodes[codes[nodes] != NO_SPLIT]
        if len(taken):
            raise UserError(
                f"The splits of {origin} overlap: node {taken[0]} is in both "
                f"{SPLIT_NAMES[codes[taken[0]]]} and {SPLIT_NAMES[code]} ({len(taken):,} in all). "
                "Put each node in one split only."
            )
        codes[nodes] = code
    return codes


def labelled_splits(
    config: DataConfig,
    origin: str,
    nodes: np.ndarray,
    splits: np.ndarray | None,
    ids: Ids = np.ndarray.tolist,
    times: np.ndarray | None = None,
) -> np.ndarray:
    """int8 [splits, len(nodes)] for the labelled `nodes`, from `splits` [splits, all nodes].

    Without those, the nodes are cut 60/20/20, in order of `times` or else of their ids' hashes.
    """
    if splits is None and config.snapshot:
        return np.full((1, len(nodes)), TRAIN, np.int8)
    if splits is None:
        by = f"with data.seed={config.seed}" if times is None else "from the earliest node on"
        log.info("%s has no split: drawing 60/20/20 %s", origin, by)
        first = max(min(round(0.6 * len(nodes)), len(nodes) - 1), 1)
        bounds = [first, max(round(0.8 * len(nodes)), first + 1)]
        rank = _rank(ids(nodes), config.seed, times)
        return (TRAIN + np.searchsorted(bounds, rank, side="right")).astype(np.int8)[None]
    labelled = np.ascontiguousarray(splits[:, nodes], np.int8)
    if ignored := np.count_nonzero(splits) - np.count_nonzero(labelled):
        log.info("Split entries of %s that have no label are ignored: %d", origin, ignored)
    for codes in () if config.snapshot else labelled:
        if len(train := np.flatnonzero(codes == TRAIN)) > 1 and VALID not in codes:
            log.info("%s has no validation nodes: taking a fifth of the training nodes", origin)
            rank = _rank(ids(nodes[train]), config.seed, None if times is None else times[train])
            codes[train[rank >= min(round(0.8 * len(train)), len(train) - 1)]] = VALID
    return labelled


def _rank(ids: Iterable[object], seed: int, times: np.ndarray | None) -> np.ndarray:
    """By id, so that a node keeps its part when rows are added, removed or reordered."""
    hashed = partial(xxhash.xxh3_64_intdigest, seed=seed % 2**64)
    hashes = np.fromiter((hashed(str(each).encode()) for each in ids), np.uint64)
    return np.lexsort([hashes] if times is None else [hashes, times]).argsort()
