"""The steps from a node, stored or new, to its final scores."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescale.channels.plan import ChannelPlan
from wavescale.common.ascending import locate
from wavescale.common.errors import UserError
from wavescale.common.threads import shared_property
from wavescale.executor import InProcess
from wavescale.inference.answers import (
    calibration_of,
    floored,
    mass_channels,
    run_outputs,
    stand_in_for,
    unreached,
)
from wavescale.inference.correct_and_smooth import Smoothing
from wavescale.inference.label_inputs import Inputs, prepare
from wavescale.inference.outputs import driver_budget
from wavescale.inference.predict import as_encoded
from wavescale.inference.snapshot_labels import training_labels
from wavescale.runs.run import Run
from wavescale.serving.feature_channels import Channels, FeatureChannels
from wavescale.serving.label_channels import LabelsNearby
from wavescale.serving.patch import KEEP_ALL, Patch
from wavescale.serving.scoring import LoadedModel
from wavescale.serving.smoothing import Smoother
from wavescale.serving.stored_graph import StoredGraph
from wavescale.store import Store

_MOST_SCORED_AHEAD, _MOST_OUTPUTS = 200_000, 100
"""Scoring this many nodes takes a second or so, after which a stored node is only looked up."""


class Share(NamedTuple):
    """Those of some nodes that one model answers for, and its inputs for them."""

    model: LoadedModel
    rows: np.ndarray
    groups: list[Tensor]


class LoadedRun:
    """What takes a pass over the graph is done when it is first needed, and then held."""

    def __init__(
        self, run: Run, store: Store | Inputs, memory: str | None, many_calls: bool
    ) -> None:
        """`store` may have been prepared for the run already."""
        self.run, self.memory, self.objective = run, memory, run.objective
        self._inputs = store if isinstance(store, Inputs) else _prepared(run, store, memory)
        store = self._inputs.store
        self.graph = StoredGraph(store, many_calls)
        self.model = LoadedModel(run, self._inputs.trained, self.graph)
        other = stand_in_for(run, self._inputs.trained)
        self._stand_in = LoadedModel(run, other, self.graph) if other else None
        is_small = store.num_nodes <= _MOST_SCORED_AHEAD and run.model.task.outputs <= _MOST_OUTPUTS
        self._holds_scores = many_calls and is_small and store.complete
        self._is_snapshot = not run.has_labels_of(store)
        self.smoothing = self._inputs.smoothing and Smoothing(**run.report["smooth"]["setting"])
        self._calibrate_smoothed = calibration_of(run, "smoothed")
        masses = set(mass_channels(run, self.model.trained))
        self._unreached = partial(unreached, masses, self.model.inputs)
        if many_calls and self.smoothing and not self._is_snapshot:
            with torch.inference_mode():  # From the run's files, which training may replace.
                self.stored_scores(store.targets[:1])

    def reserve(self, size: int, purpose: str) -> None:
        driver_budget(InProcess(), self.memory).require("cpu", size, purpose)

    @shared_property
    def features(self) -> FeatureChannels:
        models = filter(None, (self.model, self._stand_in))
        return FeatureChannels(self.graph, {name for each in models for name in each.channels})

    @shared_property
    def labels(self) -> LabelsNearby:
        plan, store = ChannelPlan(**self.run.report["channels"]), self.graph.store
        train = training_labels(self.run, store) if plan.hops else None
        groups = plan.groups(store, self.model.trained.task, train).values()
        return LabelsNearby(self.graph, groups, self.model.channels, self.reserve)

    @shared_property
    def _smoother(self) -> Smoother:
        assert self.smoothing
        return Smoother(self.graph, self._inputs, self.smoothing, self.memory, self.reserve)

    def channels(self, patch: Patch) -> Channels:
        return self.features(patch) | self.labels(patch)

    def stored_shares(self, nodes: np.ndarray) -> list[Share]:
        """A later share overrides an earlier one."""
        shares = [Share(self.model, np.arange(len(nodes)), self.model.stored(nodes))]
        if self._stand_in and self._is_snapshot and len(rows := self._unreached(shares[0].groups)):
            shares.append(Share(self._stand_in, rows, self._stand_in.stored(nodes[rows])))
        return shares

    def new_shares(self, patch: Patch) -> list[Share]:
        channels = self.channels(patch)
        groups = self.model.grouped(channels)
        shares = [Share(self.model, np.arange(len(groups[0])), groups)]
        if self._stand_in and len(rows := self._unreached(groups)):
            groups = [group[rows] for group in self._stand_in.grouped(channels)]
            shares.append(Share(self._stand_in, rows, groups))
        return shares

    def stored_scores(self, nodes: np.ndarray) -> Tensor:
        if self.model.by_rows and not (self.smoothing or self._holds_scores):
            first, *others = self.stored_shares(nodes)
            return _overridden(_alone(first), others)
        rows, is_target = locate(nodes, self.graph.store.targets)
        if not is_target.all():
            example = self.graph.store.ids(nodes[~is_target][:1])[0].as_py()
            raise UserError(f"The store lacks rows that the node {example!r} needs. {KEEP_ALL}")
        return torch.from_numpy(self._all_scores[rows])

    @shared_property
    def _all_scores(self) -> np.ndarray:
        targets, outputs = self.graph.store.targets, self.objective.task.outputs
        self.reserve(8 * len(targets) * outputs, "the scores of all nodes")
        parts = run_outputs(self.run, self._inputs, targets, InProcess(), self.memory)
        return np.concatenate([scores.numpy() for _, (scores,) in parts])

    def new_scores(self, patch: Patch, shares: Sequence[Share]) -> Tensor:
        model = self.model
        scores = model.restore(model.at_new("forward", patch, shares[0].groups))
        if self.smoothing:
            scores = floored(model.trained, self._calibrate_smoothed(self._smoother(patch, scores)))
        else:
            scores = model.final(scores)
        return _overridden(scores, shares[1:])


def _prepared(run: Run, store: Store, memory: str | None) -> Inputs:
    return prepare(run, as_encoded(run, store, InProcess(), memory, None), InProcess(), memory)


def _alone(share: Share) -> Tensor:
    return share.model.final(share.model.restore(share.model.apply("forward", share.groups)))


def _overridden(scores: Tensor, shares: Sequence[Share]) -> Tensor:
    for share in shares:
        scores[share.rows] = _alone(share)
    return scores
