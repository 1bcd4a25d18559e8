"""Which channels the recipes add to a store, and adding them."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from wavescale.channels.crossfit import SIDE_BY_SIDE_BYTES, Route
from wavescale.channels.directed import DirectedChannels
from wavescale.channels.labels import KnownLabels, LabelChannels, PathLabelChannels, RelayChannel
from wavescale.common.errors import UserError
from wavescale.datasets.source import Examples, Task
from wavescale.executor import Executor
from wavescale.filters.neighbourhood import BYTES_PER_ENTRY, BYTES_PER_NODE
from wavescale.filters.relations import step_bytes, walk_rows
from wavescale.filters.schema import Path, as_path
from wavescale.models.units import compressed
from wavescale.partitioning import add_channels
from wavescale.store import Store
from wavescale.store.reader import with_added_groups

type ChannelGroup = LabelChannels | RelayChannel | DirectedChannels


@dataclass(frozen=True)
class ChannelPlan:
    """JSON, kept with the run, from which the same channels are made for any store."""

    hops: list[int] = field(default_factory=list)
    """Where the training labels are read; empty for no label channels."""
    folds: int = 0
    relay: bool = False
    directed: bool = False
    log_scales: list[float] | None = None
    """With these, a regression's labels are compressed as the model's targets are."""
    tag: str = ""
    """Identifies the training labels in the channels' names."""
    paths: list[Path] = field(default_factory=list)
    """In a typed graph, those along which the labels are read too."""

    def joined(self, other: "ChannelPlan") -> "ChannelPlan":
        """The channels of both. If both have label channels, they must be the same ones."""
        relay, directed = self.relay or other.relay, self.directed or other.directed
        return replace(self if self.hops else other, relay=relay, directed=directed)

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
        groups = self.groups(store, task, train)
        for name, group in groups.items():
            if name in (store := with_added_groups(store)).groups:
                continue
            # Two states and a gate, the sums for each channel, and a spare.
            states, fixed = 3 * store.num_nodes, SIDE_BY_SIDE_BYTES
            if isinstance(group, PathLabelChannels):
                states = store.num_nodes + walk_rows(group.schema, store.counts, group.paths)
                fixed += step_bytes(group.schema, store.counts, group.paths)
            elif isinstance(group, LabelChannels) and (near := _small_neighbourhood(store, group)):
                group.centres, entries = near
                states = 2 * (len(group.centres) + entries)
                fixed += BYTES_PER_NODE * store.num_nodes + BYTES_PER_ENTRY * entries
            column = 4 * (states + (len(group.channels) + 2) * store.num_rows)
            store = add_channels(
                store,
                name,
                group.channels,
                group.width,
                group,
                executor,
                bytes_per_column=column,
                fixed_bytes=column + fixed,  # The labels bring their mass.
                carried=group.carried,
                directions=group.needs_directions,
                memory=memory,
                scratch=scratch,
            )
        return store, [group.channels for group in groups.values()]

    def groups(self, store: Store, task: Task, train: Examples | None) -> dict[str, ChannelGroup]:
        groups: dict[str, ChannelGroup] = {}
        directed = self.directed and bool(not store.schema or store.schema.links_targets)
        if directed and not store.bank.directed:
            _require_complete(store, "recipe.directed", "keep=all or bank.directed=2")
            groups["directed"] = DirectedChannels(store)
        if not self.hops or train is None:
            return groups
        train = Examples(train.nodes, compressed(train.values, self.log_scales))
        known = KnownLabels.of(store, task, train, self.folds)
        walk = Route("s" * max(self.hops), self.hops)
        if not store.types:
            groups[f"labels@{self.tag}"] = LabelChannels(known, [walk], self.tag)
        if (schema := store.schema) and self.paths:
            paths = [*map(as_path, self.paths)]
            along = PathLabelChannels(known, [], self.tag, schema=schema, paths=paths)
            groups[f"path-labels@{self.tag}"] = along
        if directed:
            routes = [Route("io", [1, 2]), Route("oi", [1, 2])]
            groups[f"directed-labels@{self.tag}"] = LabelChannels(known, routes, self.tag)
        if self.relay:
            _require_complete(store, "recipe.relay", "keep=all")
            groups[f"relay@{self.tag}"] = RelayChannel(known, store, self.tag)
        return groups


def _small_neighbourhood(store: Store, group: LabelChannels) -> tuple[Tensor, int] | None:
    """The centres that serve `group`, and their entries, if those leave most nodes untouched."""
    if store.complete or any(route.hops not in ("s", "ss") for route in group.routes):
        return None
    centres = np.union1d(store.nodes, group.known.nodes.numpy())
    entries = store.count_entries(centres)
    is_small = len(centres) + entries < store.num_nodes
    return (torch.from_numpy(centres), entries) if is_small else None


def _require_complete(store: Store, key: str, remedy: str) -> None:
    if not store.complete:
        raise UserError(
            f"{key} needs the features of every node, and {store.location} holds only some: "
            f"precompute with {remedy}."
        )
