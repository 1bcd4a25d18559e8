"""A run's model, kept built, and the final scores that it gives stored and new nodes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from wavescale.common.threads import shared_property
from wavescale.filters.local_hops import Family, power
from wavescale.filters.operators import Operator
from wavescale.inference.answers import floored, own_calibration
from wavescale.inference.scorers import SCORED_AT_ONCE, in_slices
from wavescale.models.base import StoredModel
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import Run
from wavescale.serving.feature_channels import Channels
from wavescale.serving.patch import Patch
from wavescale.serving.replay import Replay, replay_of
from wavescale.serving.stored_graph import UNDIRECTED, StoredGraph
from wavescale.store.mapped_rows import MappedRows

_CHECKED_ROWS = 8
_ONE_HOP = Family(Operator.walk("column"), {"": power(0)}, {"": power(1)})


class LoadedModel:
    def __init__(self, run: Run, trained: TrainedModel, graph: StoredGraph) -> None:
        self.trained, self.graph = trained, graph
        self.module = trained.build().requires_grad_(False)
        self.by_rows = isinstance(self.module, StoredModel) and not self.module.alpha
        """Whether a node's scores follow from its own channels alone."""
        self.inputs = self.module.inputs if isinstance(self.module, StoredModel) else [["x"]]
        self._rows = [MappedRows(graph.store, group, graph.many_calls) for group in self.inputs]
        self._calibrate = own_calibration(run, trained)
        self.restore: Callable[[Tensor], Tensor] = (
            trained.units.restorer() if trained.units else lambda scores: scores
        )

    @property
    def channels(self) -> list[str]:
        return [channel for group in self.inputs for channel in group]

    def stored(self, nodes: np.ndarray) -> list[Tensor]:
        """The module's inputs."""
        return [torch.from_numpy(rows(nodes)) for rows in self._rows]

    def grouped(self, channels: Channels) -> list[Tensor]:
        """Likewise for new nodes."""
        return [
            torch.from_numpy(np.stack([channels[name] for name in group], 1, dtype=np.float32))
            for group in self.inputs
        ]

    def final(self, restored: Tensor) -> Tensor:
        return floored(self.trained, self._calibrate(restored))

    def apply(self, method: str, groups: Sequence[Tensor]) -> Tensor:
        """One of the module's methods on rows, a bounded number at a time."""
        run, size = getattr(self.module, method), SCORED_AT_ONCE["cpu"]
        if len(groups[0]) == 1 and method == "forward" and self._replay:
            return self._replay(*groups)
        if len(groups[0]) <= size:
            return run(*groups)
        return torch.cat(
            [run(*parts) for parts in zip(*(g.split(size) for g in groups), strict=True)]
        )

    @shared_property
    def _replay(self) -> Replay | None:
        if self.module.opaque or not self.graph.many_calls:
            return None
        nodes = self.graph.store.targets
        return replay_of(self.module, self.stored(nodes[:: -(-len(nodes) // _CHECKED_ROWS)]))

    def at_new(self, method: str, patch: Patch, groups: Sequence[Tensor]) -> Tensor:
        """The same for the new nodes of `patch`, with their neighbours if the model reads those."""
        if not isinstance(self.module, StoredModel):
            return getattr(self.module, method)(*self._with_new_nodes(patch))[-len(groups[0]) :]
        own = self.apply(method, groups)
        if self.by_rows or method != "forward":
            return own
        nodes = patch.stored[self.graph.target]

        def projected(rows: slice) -> np.ndarray:
            parts = in_slices(nodes[rows], SCORED_AT_ONCE["cpu"])
            return torch.cat([self.module(*self.stored(part)) for part in parts]).numpy()[:, None]

        (walked,) = _ONE_HOP.at_new(patch.edges(UNDIRECTED), own.numpy(), projected)
        return self.module.output.mix(own, torch.from_numpy(walked))

    @shared_property
    def _whole(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self.stored(self.graph.store.nodes)[0][:, 0], *self.graph.whole.edges()

    def _with_new_nodes(self, patch: Patch) -> tuple[Tensor, Tensor, Tensor | None]:
        """The whole graph, with the new nodes after the stored ones."""
        (x, pairs, weights), kind = self._whole, self.graph.target
        stored, edges = patch.stored[kind], patch.edges(UNDIRECTED)
        nodes = np.append(len(x) + np.arange(edges.new), stored)
        x = torch.cat([x, torch.from_numpy(patch.x[kind])])
        if kind in patch.changes:
            x[stored] += torch.from_numpy(patch.changes[kind])
        added = torch.from_numpy(nodes[np.stack([edges.rows, edges.columns])])
        if weights is not None:
            weights = torch.cat([weights, torch.from_numpy(edges.weights)])
        return x, torch.cat([pairs, added], 1), weights
