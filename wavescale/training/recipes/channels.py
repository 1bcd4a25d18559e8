"""Which channels the recipes add to a store, and adding them."""

from dataclasses import dataclass, field, replace
from typing import Self

import xxhash

from wavescale.datasets.fingerprints import digest
from wavescale.datasets.source import Task
from wavescale.errors import UserError
from wavescale.executor import Executor
from wavescale.partitioning import Store, add_channels
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.crossfit import SIDE_BY_SIDE_BYTES, Route
from wavescale.training.recipes.features import DirectedChannels
from wavescale.training.recipes.labels import KnownLabels, LabelChannels, RelayChannel
from wavescale.training.stage import Examples

HOPS = (1, 2, 3, 4, 6, 10)
FEWEST_FOLDS, MOST_FOLDS = 4, 32
WIDEST_RELAY = 128
_PRODUCTS = 1800
"""Products of the adjacency with one column that label channels may take: half as many
again as the default bank on 128 features."""
_FREE_ENTRIES = 5e9
"""Adjacency entries that they may read in any case: a few seconds' work."""


@dataclass(frozen=True)
class ChannelPlan:
    """JSON, kept with the run, from which the same channels are made for any store."""

    hops: list[int] = field(default_factory=list)
    """Where the training labels are read; empty for no label channels."""
    folds: int = 0
    relay: bool = False
    directed: bool = False
    tag: str = ""
    """Identifies the training labels in the channels' names."""

    def with_labels(self, config: RecipeConfig, store: Store, task: Task, train: Examples) -> Self:
        """Add label channels, as deep and with as many folds as the number of classes allows."""
        width = task.outputs + 1
        products = max(_PRODUCTS, _FREE_ENTRIES / max(store.entries, 1))
        hops, folds = affordable(config, products / width, 0 if store.complete else 2)
        relay = store.complete and store.width("x") * width <= WIDEST_RELAY
        relay = relay if config.relay is None else config.relay
        known = xxhash.xxh3_64(store.source_order(train.nodes).tobytes() + train.values.tobytes())
        tag = digest(known.hexdigest(), hops, folds)[:10]
        return replace(self, hops=hops, folds=folds, relay=relay, tag=tag)

    def add_to(
        self,
        store: Store,
        task: Task,
        train: Examples | None,
        executor: Executor,
        memory: str | None,
        scratch: str | None,
    ) -> tuple[Store, list[list[str]]]:
        """The store with these channels, and their groups."""
        groups = self._groups(store, task, train)
        for name, group in groups.items():
            # Three states, the sums for each channel, and a spare; the labels bring their mass.
            column = 4 * (3 * store.num_nodes + (len(group.channels) + 2) * store.num_rows)
            store = add_channels(
                store,
                name,
                group.channels,
                group.width,
                group,
                executor,
                bytes_per_column=column,
                fixed_bytes=column + SIDE_BY_SIDE_BYTES,
                carried=int(isinstance(group, LabelChannels)),
                directions=name.startswith("directed"),
                memory=memory,
                scratch=scratch,
            )
        return store, [group.channels for group in groups.values()]

    def _groups(
        self, store: Store, task: Task, train: Examples | None
    ) -> dict[str, LabelChannels | RelayChannel | DirectedChannels]:
        groups: dict[str, LabelChannels | RelayChannel | DirectedChannels] = {}
        if self.directed and not store.bank.directed:
            _require_complete(store, "recipe.directed", "keep=all or bank.directed=2")
            groups["directed"] = DirectedChannels(store)
        if not self.hops or train is None:
            return groups
        known = KnownLabels.of(store, task, train, self.folds)
        walk = Route("s" * max(self.hops), self.hops)
        groups[f"labels@{self.tag}"] = LabelChannels(known, [walk], self.tag)
        if self.directed:
            routes = [Route("io", [1, 2]), Route("oi", [1, 2])]
            groups[f"directed-labels@{self.tag}"] = LabelChannels(known, routes, self.tag)
        if self.relay:
            _require_complete(store, "recipe.relay", "keep=all")
            groups[f"relay@{self.tag}"] = RelayChannel(known, store, self.tag)
        return groups


def affordable(config: RecipeConfig, passes: float, cheap: int) -> tuple[list[int], int]:
    """The hops and folds that fit in so many passes over the graph, unless the user set them.

    A fold takes a pass for each hop but the `cheap` ones: where few rows are stored, the first
    leaves the training nodes alone, and the last reaches the stored rows alone.
    """
    reach = cheap + passes / (config.folds or FEWEST_FOLDS + 1)
    hops = sorted(set(config.hops or [hop for hop in HOPS if hop <= max(reach, 2)]))
    folds = int(min(max(passes // max(hops[-1] - cheap, 1), FEWEST_FOLDS), MOST_FOLDS))
    return hops, config.folds or folds


def _require_complete(store: Store, key: str, remedy: str) -> None:
    if not store.complete:
        raise UserError(
            f"{key} needs the features of every node, and {store.location} holds only some: "
            f"precompute with {remedy}."
        )
