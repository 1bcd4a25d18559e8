"""Each linked pair of nodes once, with its role in training."""

from dataclasses import dataclass

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import require
from wavescale.common.progress import log
from wavescale.datasets import source as parts
from wavescale.datasets.config import DataConfig
from wavescale.datasets.pairs.relation import Chosen

MOST_FOLDS = 5
KEPT, VALID, TEST = range(MOST_FOLDS, MOST_FOLDS + 3)
"""Lower roles are folds: training edges that one graph lacks, so that the ranker learns them."""
BYTES_AN_EDGE = 56
"""While they are sorted and split."""

_FEWEST_PAIRS, _WANTED_IN_FOLDS = 20, 20_000
_DRAWN_SHARES, _TIMED_SHARES = (0.1, 0.05, 0.1), (0.2, 0.2, 0.2)
"""Of all pairs, for the test and for validation; and of the training pairs, for a fold."""


@dataclass(frozen=True)
class Pairs:
    keys: np.ndarray
    """Ascending, from `pair_keys`. Within one type, the lower node is first."""
    weights: np.ndarray | None
    roles: np.ndarray
    folds: int
    split: str
    """`given`, `time` or `drawn`."""
    first_times: dict[int, float]
    """With times, the earliest of each role."""
    typical_weight: float


def pair_keys(heads: np.ndarray, tails: np.ndarray | int) -> np.ndarray:
    return heads.astype(np.int64) << 32 | tails


def ends_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def damped(weights: np.ndarray, typical: float) -> np.ndarray:
    """Counts of plays or purchases would let a few edges drown the rest."""
    return np.log2(1 + weights / np.float64(typical)).clip(1e-6).astype(np.float32)


def read_pairs(relation: Chosen, config: DataConfig) -> Pairs:
    """A snapshot's pairs are all kept, except those that it marks as test edges."""
    keys, weights, listed, times = _distinct(relation, config)
    if len(keys) < _FEWEST_PAIRS and not config.snapshot:
        raise UserError(
            f"{relation.name} links {len(keys)} pairs of nodes, too few to hold some out and learn "
            f"from them. Give at least {_FEWEST_PAIRS} edges."
        )
    roles = np.full(len(keys), KEPT, np.int8) if listed is None else listed
    split = "given" if listed is not None else "drawn" if times is None else "time"
    if not (roles == KEPT).any():
        raise UserError(f"{relation.name} has no training edges: mark some as train.")
    folds = 0 if config.snapshot else _hold_out(roles, keys, times, split, config.seed)
    typical = 1.0 if weights is None else float(np.median(weights[roles <= KEPT]))
    weights = None if weights is None else damped(weights, typical)
    held = np.unique(roles[roles != KEPT]).tolist()
    first_times = {} if times is None else {role: times[roles == role].min() for role in held}
    return Pairs(keys, weights, roles, folds, split, first_times, typical)


def _distinct(
    relation: Chosen, config: DataConfig
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """The pairs' keys, weights, listed roles and times."""
    (src, dst, weights), rows = relation.read()
    roles = listed_roles(relation, rows, config) if relation.links.has_splits else None
    if roles is None:
        require("data.split", config.split, not config.split, "0: use data.seed for another draw")
    times = _times(relation, rows, config)
    keys = pair_keys(np.minimum(src, dst), np.maximum(src, dst))
    order = keys.argsort()
    order = order[(src != dst)[order]]
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    if weights is None and config.duplicates == "sum":
        weights = np.ones(len(src), np.float32)
    del src, dst
    weights, roles, times = (None if a is None else a[order] for a in (weights, roles, times))
    if not len(keys) or len(firsts) == len(keys):
        return keys, weights, roles, times
    if roles is not None:
        lowest, roles = np.minimum.reduceat(roles, firsts), np.maximum.reduceat(roles, firsts)
        if both := np.count_nonzero(lowest != roles):
            log.info("%d pairs are listed in several splits, and count in the last of them.", both)
    if times is not None:
        earliest = np.minimum.reduceat(times, firsts)
        if weights is not None:  # A later repeat would tell of the future.
            weights *= times == earliest.repeat(np.diff(firsts, append=len(keys)))
        times = earliest
    if weights is not None:
        weights = (np.add if config.duplicates == "sum" else np.maximum).reduceat(weights, firsts)
    return keys[firsts], weights, roles, times


def listed_roles(relation: Chosen, rows: np.ndarray | slice, config: DataConfig) -> np.ndarray:
    last = len(splits := relation.links.splits()) - 1
    require("data.split", config.split, config.split <= last, f"one of the splits 0 to {last}")
    roles = np.full(max(parts.PARTS.values()) + 1, KEPT, np.int8)
    roles[[parts.VALID, parts.TEST]] = VALID, TEST
    return roles[splits[config.split][rows]]


def _times(relation: Chosen, rows: np.ndarray | slice, config: DataConfig) -> np.ndarray | None:
    column = getattr(config, "time_column", None)
    if not column or (config.snapshot and not relation.links.has_column(column)):
        return None
    if empty := np.count_nonzero(np.isnan(times := relation.links.times(column)[rows])):
        raise UserError(
            f"{empty:,} edges of {relation.name} have no {column}, so data.time_column cannot "
            "place them. Give them one, or remove them."
        )
    if not config.snapshot and len(times) > 1 and times.min() == times.max():
        raise UserError(f"All edges have the same {column}: leave data.time_column out.")
    return times


def _hold_out(
    roles: np.ndarray, keys: np.ndarray, times: np.ndarray | None, split: str, seed: int
) -> int:
    """Give roles to some of the kept pairs, the latest first. Returns the number of folds."""
    test, valid, fold = _DRAWN_SHARES if times is None else _TIMED_SHARES
    lots = _hashed(keys, seed)

    def take(count: float, role: int) -> None:
        free = np.flatnonzero(roles == KEPT)
        count = min(max(round(count), 1), len(free) - 1)
        if count < 1:
            raise UserError("There are too few training edges: mark more as train.")
        if times is not None:
            own = times[free]
            cut = np.partition(own, -count)[-count]
            roles[later := free[own > cut]] = role
            free, count = free[own == cut], count - len(later)
        own = lots[free]
        roles[free[own >= np.partition(own, -count)[-count]]] = role

    if split != "given":
        by = f"with data.seed={seed}" if times is None else "the latest first"
        shares = f"{test:.0%} to test and {valid:.0%} to validate"
        log.info("The edges have no split: taking %s, %s", shares, by)
        take(test * len(keys), TEST)
        take(valid * len(keys), VALID)
    elif VALID not in roles:
        log.info("The edges have no validation split: taking %d%% of training", 100 * valid)
        take(valid * np.count_nonzero(roles == KEPT), VALID)
    size = fold * np.count_nonzero(roles == KEPT)
    # An earlier fold would be scored by a graph that has later edges.
    folds = 1 if times is not None else min(int(_WANTED_IN_FOLDS / size) + 1, MOST_FOLDS)
    for role in range(folds):
        take(size, role)
    return folds


def _hashed(keys: np.ndarray, seed: int) -> np.ndarray:
    """One to one, so that no two pairs tie."""
    mixed = keys.view(np.uint64) + np.uint64((seed + 1) * 0xD1B54A32D192ED03 % 2**64)
    for _ in range(3):
        mixed ^= mixed >> np.uint64(31)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return mixed
