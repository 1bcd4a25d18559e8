"""Label channels at a patch's new nodes.

A stored training node's own channels lack its fold's labels, all of which a new node must hear.
So the labels are spread once more, all together, and held in memory.
"""

from collections.abc import Callable, Collection, Iterable
from typing import cast

import numpy as np
import torch

from wavescale.channels.labels import (
    KnownLabels,
    LabelChannels,
    PathLabelChannels,
    RelayChannel,
    summarised,
)
from wavescale.channels.plan import ChannelGroup
from wavescale.common.threads import shared_property
from wavescale.filters.hops import hop
from wavescale.filters.local_hops import power
from wavescale.filters.operators import Operator, allocate, in_whole_vectors
from wavescale.filters.relations import TypedGraph, walk_order
from wavescale.filters.schema import Path
from wavescale.serving.feature_channels import Channels, Reach, reach_of
from wavescale.serving.held_walk import HeldWalk
from wavescale.serving.patch import Patch
from wavescale.serving.paths import PathWalk
from wavescale.serving.stored_graph import UNDIRECTED, StoredGraph, directed_path


class LabelsNearby:
    def __init__(
        self,
        graph: StoredGraph,
        groups: Iterable[ChannelGroup],
        wanted: Collection[str],
        reserve: Callable[[int, str], None],
    ) -> None:
        """`reserve` sets bytes aside for a purpose."""
        self.graph, self._reserve = graph, reserve
        self._hops: dict[str, int] = {}
        self._paths: dict[str, Path] = {}
        self._relay: str | None = None
        for group in groups:
            if isinstance(group, LabelChannels | RelayChannel):
                self._known: KnownLabels = group.known
                self._add(group, wanted)

    def _add(self, group: LabelChannels | RelayChannel, wanted: Collection[str]) -> None:
        if isinstance(group, RelayChannel):
            self._relay = next((name for name in group.channels if name in wanted), None)
            return
        if isinstance(group, PathLabelChannels):
            ways: list[Path | int] = [*walk_order(group.paths)]
        else:
            ways = [
                stop if route.hops[0] == "s" else directed_path(route.hops[:stop])
                for route in group.routes
                for stop in route.stops
            ]
        for name, way in zip(group.channels, ways, strict=True):
            if name in wanted and isinstance(way, int):
                self._hops[name] = way
            elif name in wanted and isinstance(way, tuple):
                self._paths[name] = way

    @property
    def reaches(self) -> dict[str, Reach]:
        undirected = [*self._hops, *filter(None, [self._relay])]
        return dict.fromkeys(undirected, Reach(UNDIRECTED, None, self.graph.target)) | {
            name: reach_of(self.graph, path) for name, path in self._paths.items()
        }

    def __call__(self, patch: Patch) -> Channels:
        if not (self._hops or self._paths or self._relay):
            return {}
        target, width = self.graph.target, self._known.width
        unlabelled = np.zeros((patch.new[target], self._padded_width), np.float32)
        totals, result = {}, {}
        if self._hops or self._relay:
            totals = self._walk(patch, unlabelled)
            if self._relay:
                result[self._relay] = self._relayed(patch, totals.pop(self._relay)[:, :width])
        if self._paths:
            held = self._tails

            def stored(kind: str, path: Path) -> np.ndarray:
                return held[path][patch.stored[kind]]

            walk = PathWalk(patch, {target: unlabelled}, stored)
            totals |= {name: walk.at_new(target, path) for name, path in self._paths.items()}
        if totals:
            stacked = torch.from_numpy(np.stack([each[:, :width] for each in totals.values()]))
            shares = summarised(stacked, self._known.task, range(width)).numpy()
            result |= zip(totals, shares, strict=True)
        return result

    def _relayed(self, patch: Patch, first_hop: np.ndarray) -> np.ndarray:
        """`S diag(x) S y`. New nodes have no labels, so a neighbour's `S y` only loses weight."""
        target, edges = self.graph.target, patch.edges(UNDIRECTED)
        nodes, roots = patch.stored[target], np.sqrt(np.where(edges.degree > 0, edges.degree, 1))
        kept = np.sqrt(edges.before[edges.new :]) / roots[edges.new :]
        heard = self._walk.powers[1][nodes, : self._known.width] * kept[:, None]
        labels = np.concatenate([first_hop, heard]) / roots[:, None]
        x = np.concatenate(
            [patch.x[target], self.graph.types[target].x(nodes) + patch.changes.get(target, 0)]
        )
        gated = (x[:, :, None] * labels[:, None]).reshape(len(x), -1)
        return edges.mean_at_new(*np.split(gated, [edges.new])) * roots[: edges.new, None]

    @property
    def _padded_width(self) -> int:
        return in_whole_vectors(self._known.width)

    def _seeds(self, rows: int) -> torch.Tensor:
        """Of all nodes, once there is room for that many `rows` like theirs."""
        self._reserve(4 * rows * self._padded_width, "the labels around all nodes")
        seeds = self._known.seeds(torch.arange(self._known.width))
        signal = allocate(
            (self.graph.store.num_nodes, self._padded_width), seeds.values.device
        ).zero_()
        signal[seeds.nodes, : self._known.width] = seeds.values
        return signal

    @shared_property
    def _walk(self) -> HeldWalk:
        wanted = {name: power(hops) for name, hops in self._hops.items()}
        if self._relay:  # Its first hop, padded so that this is held too.
            wanted[self._relay] = np.append(power(1), 0)
        rows = max(map(len, wanted.values())) * self.graph.store.num_nodes
        return HeldWalk(self.graph, self._seeds(rows), wanted)

    @shared_property
    def _tails(self) -> dict[Path, np.ndarray]:
        graph, paths = self.graph, self._paths.values()
        tails = {path[at:] for path in paths for at in range(1, len(path))}
        rows = sum(graph.types[graph.near(tail[0])].store.num_nodes for tail in tails)
        seeds = self._seeds(2 * (rows + graph.store.num_nodes))
        held: dict[Path, np.ndarray] = {(): seeds.numpy()}
        if typed := [tail for tail in tails if tail[0].relation >= 0]:
            # A graph of its own, whose buffers go with it.
            walk = cast(TypedGraph, graph.store.graph()).walk(seeds, typed)
            held |= {tail: values.numpy().copy() for tail, values in walk}
        for tail in tails.difference(typed):
            held[tail] = hop(graph.edges(tail[0]).graph, seeds, Operator.mean()).numpy()
        return held
