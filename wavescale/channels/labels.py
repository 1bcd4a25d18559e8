"""Label channels: what the training labels around a node say, never including its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wavescale.channels.crossfit import Route, Seeds, cross_fit, cross_fit_paths, deal_folds
from wavescale.channels.directed import read_columns
from wavescale.common.gpu_memory import upload
from wavescale.datasets.source import Examples, Task
from wavescale.filters.graph import Graph
from wavescale.filters.neighbourhood import Neighbourhood, neighbourhood
from wavescale.filters.relations import TypedGraph, walk_order
from wavescale.filters.schema import Path, Schema
from wavescale.models.objectives import objective_of
from wavescale.store import Store

ALONG_A_PATH = "labels:"
"""How the names of a typed graph's label channels begin."""
_FAINT = 1e-6
"""Less label mass than this reads as none."""


def label_channels(hops: Sequence[int], tag: str) -> list[str]:
    """The names of the undirected ones. The last column of each is the labels' log mass."""
    return [f"labels{hop}@{tag}" for hop in hops]


@dataclass(frozen=True)
class KnownLabels:
    """The training labels as `outputs + 1` columns; the last is 1 wherever there is a label."""

    task: Task
    nodes: Tensor
    values: Tensor
    fold: Tensor
    folds: int

    @classmethod
    def of(cls, store: Store, task: Task, train: Examples, folds: int) -> Self:
        fold = deal_folds(torch.tensor(store.source_order(train.nodes)), folds)
        return cls(task, torch.tensor(train.nodes), torch.tensor(train.values), fold, folds)

    @property
    def width(self) -> int:
        return self.task.outputs + 1

    def seeds(self, columns: Tensor) -> Seeds:
        if self.values.ndim == 1:
            own = self.values.unsqueeze(1)
            values = ((own == columns) | (columns == self.task.outputs)) & (own >= 0)
        else:
            present = self.values.isfinite().float().mean(1, keepdim=True)
            values = torch.cat([self.values.nan_to_num(), present], dim=1)[:, columns]
        return Seeds(self.nodes, values.float(), self.fold, self.folds)


def summarised(total: Tensor, task: Task, columns: range) -> Tensor:
    """In place, from the sums of the labels' `columns`, which the mass follows or ends."""
    common = None if task.rare is None or 1 - task.rare not in columns else 1 - task.rare
    mass = total[..., -1:].clamp(min=0)
    # Beside a rare class the other's share says nothing new. The amount of the rare one does:
    # three such neighbours are more than three times one.
    amount = None if common is None else mass[..., 0] - total[..., common - columns.start]
    total /= mass + _FAINT
    if objective_of(task).classifies:
        total.clamp_(min=0).sqrt_()
    if common is not None and amount is not None:
        total[..., common - columns.start] = amount
    total[..., -1:] = torch.log1p(mass / (100 * _FAINT))
    return total


@dataclass
class LabelChannels:
    """For each stop of each route: the mean of the labels that arrive, then their log mass.

    Class shares are stored as square roots, which makes their noise about even.
    """

    known: KnownLabels
    routes: list[Route]
    tag: str
    centres: Tensor | None = None
    """The stored and the training nodes, if the routes are to take only their edges.

    That is exact for two hops: the first leaves a training node, the second reaches a stored one.
    """
    _near: Neighbourhood | None = field(default=None, init=False)
    carried = 1
    """The mass goes through the hops beside every block of columns."""

    @property
    def needs_directions(self) -> bool:
        return any(route.hops[0] != "s" for route in self.routes)

    @property
    def width(self) -> int:
        return self.known.width

    @property
    def channels(self) -> list[str]:
        return [name for route in self.routes for name in self._names(route)]

    def _names(self, route: Route) -> list[str]:
        if route.hops[0] == "s":
            return label_channels(route.stops, self.tag)
        return [f"labels_{route.hops[:stop]}@{self.tag}" for stop in route.stops]

    def __call__(
        self, graph: Graph, columns: range, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        last = self.width - 1
        seeds = self.known.seeds(torch.tensor(sorted({*columns, last})))
        if self.centres is not None and rows is not None:
            near = self._near = self._near or neighbourhood(graph, self.centres)
            graph, rows = near.graph, near.places(rows)
            seeds = replace(seeds, nodes=near.places(seeds.nodes))
        for name, total in self._arrivals(graph, seeds, rows):
            yield name, summarised(total, self.known.task, columns)[:, : len(columns)].contiguous()

    def _arrivals(
        self, graph: Graph, seeds: Seeds, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        for route in self.routes:
            yield from zip(self._names(route), cross_fit(graph, seeds, route, rows), strict=True)


@dataclass(kw_only=True)
class PathLabelChannels(LabelChannels):
    """The same along paths of relations, in place of routes."""

    schema: Schema
    paths: list[Path]

    @property
    def channels(self) -> list[str]:
        return [
            f"{ALONG_A_PATH}{self.schema.name(path)}@{self.tag}" for path in walk_order(self.paths)
        ]

    def _arrivals(
        self, graph: Graph, seeds: Seeds, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        assert isinstance(graph, TypedGraph)
        totals = cross_fit_paths(graph, seeds, walk_order(self.paths), rows)
        return zip(self.channels, totals, strict=True)


@dataclass(frozen=True)
class RelayChannel:
    """Labels two hops away, weighted by each feature of the node in between.

    Column `f · (outputs + 1) + k` is `S diag(x[:, f]) S y[:, k]`. No filter of the features or of
    the labels alone can tell which kind of neighbour a label came through.
    """

    known: KnownLabels
    store: Store
    tag: str
    carried, needs_directions = 0, False

    @property
    def width(self) -> int:
        return self.store.width("x") * self.known.width

    @property
    def channels(self) -> list[str]:
        return [f"relay@{self.tag}"]

    def __call__(
        self, graph: Graph, columns: range, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        feature, label = np.divmod(columns, self.known.width)
        gate = upload(read_columns(self.store, "x", torch.tensor(feature)), graph.device)
        seeds = self.known.seeds(torch.tensor(label))
        yield self.channels[0], cross_fit(graph, seeds, Route("ss", [2]), rows, gate)[0]
