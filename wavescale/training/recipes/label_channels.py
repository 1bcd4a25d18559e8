"""How deep label channels go, and in how many folds, within a budget of hops."""

from dataclasses import replace
from typing import NamedTuple

import xxhash

from wavescale.channels.plan import ChannelPlan
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.source import Examples, Task
from wavescale.filters.path_budget import label_paths
from wavescale.filters.schema import Path
from wavescale.store import Store
from wavescale.training.recipes.config import RecipeConfig

FEWEST_FOLDS = 4
WIDEST_RELAY = 128
_FEWEST_PATHS, _PATH_VALUES = 3, 1 << 29


class Depth(NamedTuple):
    """The most that label channels may have and take."""

    hops: tuple[int, ...]
    folds: int
    products: int
    """Of the adjacency with one column. The default bank takes 1,408 on 128 features."""
    free_entries: float
    """Adjacency entries that they may read in any case."""


DEPTHS = {
    "default": Depth((1, 2, 3), 8, 600, 5e8),
    "high": Depth((1, 2, 3, 4, 6, 10), 32, 1800, 2e10),
}


def with_labels(
    plan: ChannelPlan, config: RecipeConfig, store: Store, task: Task, train: Examples
) -> ChannelPlan:
    """Add label channels, as deep and with as many folds as the number of classes allows."""
    width, depth = task.outputs + 1, DEPTHS[config.effort]
    entries = max(store.entries, sum(block["entries"] for block in store.relation_blocks), 1)
    products = max(depth.products, depth.free_entries / entries)
    hops, folds = affordable(config, products / width, 0 if store.complete else 2)
    paths = _affordable_paths(store, config, width)
    relay = store.complete and not store.types and store.width("x") * width <= WIDEST_RELAY
    relay = relay if config.relay is None else config.relay
    known = xxhash.xxh3_64(store.source_order(train.nodes).tobytes() + train.values.tobytes())
    variant = [*(plan.log_scales or ()), *[f"rare {task.rare}"] * (task.rare is not None)]
    variant += [digest(paths)] * bool(paths)
    tag = digest(known.hexdigest(), hops, folds, *variant)[:10]
    return replace(plan, hops=hops, folds=folds, relay=relay, tag=tag, paths=paths)


def _affordable_paths(store: Store, config: RecipeConfig, width: int) -> list[Path]:
    """Those of a typed graph. Each is a row of `width` values for every node."""
    paths = label_paths(store.schema) if store.schema else []
    if config.hops:
        return [path for path in paths if len(path) <= max(*config.hops, 2)]
    most = _PATH_VALUES * (1 + 2 * config.is_thorough) // (width * store.num_rows)
    return paths[: max(most, _FEWEST_PATHS)]


def affordable(config: RecipeConfig, passes: float, cheap: int) -> tuple[list[int], int]:
    """The hops and folds that fit in so many passes over the graph, unless the user set them.

    A fold takes a pass for each hop but the `cheap` ones: where few rows are stored, the first
    leaves the training nodes alone, and the last reaches the stored rows alone.
    """
    depth = DEPTHS[config.effort]
    reach = cheap + passes / (config.folds or FEWEST_FOLDS)
    hops = sorted(set(config.hops or [hop for hop in depth.hops if hop <= max(reach, 2)]))
    folds = int(min(max(passes // max(hops[-1] - cheap, 1), FEWEST_FOLDS), depth.folds))
    return hops, config.folds or folds
