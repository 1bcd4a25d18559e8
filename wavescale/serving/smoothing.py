"""Correct and Smooth, continued from the stored nodes to new ones."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.executor import InProcess
from wavescale.filters.local_hops import power
from wavescale.inference.correct_and_smooth import (
    CORRECTION_ALPHA,
    HOPS,
    Smoothing,
    class_frequency,
    label_values,
    set_start,
    spread_errors,
    spread_series,
    vote_factor,
)
from wavescale.inference.label_inputs import Inputs
from wavescale.inference.outputs import model_outputs
from wavescale.serving.held_walk import HeldWalk
from wavescale.serving.patch import Patch
from wavescale.serving.stored_graph import StoredGraph


class Smoother:
    """It holds the model's outputs for all stored nodes, and their hops."""

    def __init__(
        self,
        graph: StoredGraph,
        inputs: Inputs,
        way: Smoothing,
        memory: str | None,
        reserve: Callable[[int, str], None],
    ) -> None:
        trained, store, known = inputs.trained, inputs.store, inputs.smoothing
        assert known is not None
        self._way, self._objective, width = way, trained.objective, trained.task.outputs
        copies = 2 if way.vote else 2 + HOPS * (1 + way.correct)
        reserve(4 * copies * store.num_nodes * (width + 1), "the smoothed outputs of all nodes")
        outputs, train = torch.zeros(store.num_nodes, width + 1), torch.tensor(known.nodes)
        for part, (scores,) in model_outputs(trained, store, store.targets, InProcess(), memory):
            outputs[part] = self._marked(scores)
        if way.vote:
            self._frequency = class_frequency(outputs, train)
            self._walk = HeldWalk(graph, outputs.index_fill_(0, train, 0), {"": power(1)})
            return

        def correction(errors: Tensor) -> Tensor:
            self._errors = HeldWalk(graph, errors, {"": spread_series(CORRECTION_ALPHA)})
            return spread_errors(graph.whole, errors, [*map(torch.from_numpy, self._errors.powers)])

        labels = label_values(known.values, range(width))
        set_start(outputs, train, labels, correction if way.correct else None)
        self._walk = HeldWalk(graph, outputs, {"": spread_series(way.alpha)})

    def _marked(self, scores: Tensor) -> Tensor:
        return F.pad(self._objective.values(scores), (0, 1), value=1)

    def __call__(self, patch: Patch, scores: Tensor) -> Tensor:
        """From the model's scores for the new nodes."""
        outputs = self._marked(scores)
        if self._way.correct:
            errors = self._errors(patch, np.zeros(outputs.shape, np.float32))[""]
            outputs += torch.from_numpy(errors)
        total = torch.from_numpy(self._walk(patch, outputs.numpy())[""])
        if self._way.vote:
            values = (outputs * vote_factor(total, self._frequency, self._way))[:, :-1]
        else:
            values = total[:, :-1] / total[:, -1:]
        return self._objective.scores(values)
