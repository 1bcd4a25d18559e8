"""How deep label channels go, and in how many folds, within a budget of hops."""

from dataclasses import replace

import xxhash

from wavescale.channels.plan import ChannelPlan
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.source import Examples, Task
from wavescale.store import Store
from wavescale.training.recipes.config import RecipeConfig

HOPS = (1, 2, 3, 4, 6, 10)
FEWEST_FOLDS, MOST_FOLDS = 4, 32
WIDEST_RELAY = 128
_PRODUCTS = 1800
"""Products of the adjacency with one column that label channels may take: half as many
again as the default bank on 128 features."""
_FREE_ENTRIES = 5e9
"""Adjacency entries that they may read in any case: a few seconds' work."""


def with_labels(
    plan: ChannelPlan, config: RecipeConfig, store: Store, task: Task, train: Examples
) -> ChannelPlan:
    """Add label channels, as deep and with as many folds as the number of classes allows."""
    width = task.outputs + 1
    products = max(_PRODUCTS, _FREE_ENTRIES / max(store.entries, 1))
    hops, folds = affordable(config, products / width, 0 if store.complete else 2)
    relay = store.complete and store.width("x") * width <= WIDEST_RELAY
    relay = relay if config.relay is None else config.relay
    known = xxhash.xxh3_64(store.source_order(train.nodes).tobytes() + train.values.tobytes())
    variant = [*(plan.log_scales or ()), *[f"rare {task.rare}"] * (task.rare is not None)]
    tag = digest(known.hexdigest(), hops, folds, *variant)[:10]
    return replace(plan, hops=hops, folds=folds, relay=relay, tag=tag)


def affordable(config: RecipeConfig, passes: float, cheap: int) -> tuple[list[int], int]:
    """The hops and folds that fit in so many passes over the graph, unless the user set them.

    A fold takes a pass for each hop but the `cheap` ones: where few rows are stored, the first
    leaves the training nodes alone, and the last reaches the stored rows alone.
    """
    reach = cheap + passes / (config.folds or FEWEST_FOLDS + 1)
    hops = sorted(set(config.hops or [hop for hop in HOPS if hop <= max(reach, 2)]))
    folds = int(min(max(passes // max(hops[-1] - cheap, 1), FEWEST_FOLDS), MOST_FOLDS))
    return hops, config.folds or folds
