"""Correct and Smooth (Huang et al., 2021), a block of classes at a time.

The model's outputs `Z` are corrected by their spread training errors, the training rows are set
to their labels, and the result is spread again. Spreading is `H ← α S H + (1 − α) H₀` with
`S = D^-½ W D^-½`. Classes do not interact, so each block of them is a task of its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.common.folders import Folder
from wavescale.common.gpu_memory import upload
from wavescale.filters.graph import Graph
from wavescale.filters.hops import hop
from wavescale.filters.operators import Operator, in_whole_vectors
from wavescale.runs.tensorfiles import read_tensors, write_tensors
from wavescale.store import Store
from wavescale.store.examples import Examples

HOPS = 10
CORRECTION_ALPHA = 0.8
ALPHAS = (0.3, 0.5, 0.8)
_UNINFORMED_VOTE = 0.1
"""What every class gets in any case, so that a lone neighbour has no veto."""
BYTES_PER_VALUE = 48
"""Working memory of a task, for each node and column."""


class Setting(NamedTuple):
    correct: bool
    alpha: float
    vote: bool = False
    """Let the unlabelled neighbours vote instead, with `alpha` as their exponent."""

    @property
    def name(self) -> str:
        kind = "voted" if self.vote else "corrected" if self.correct else "smoothed"
        return f"{kind}-{self.alpha}"


SETTINGS = [Setting(correct, alpha) for correct in (False, True) for alpha in ALPHAS]
VOTES = [Setting(False, exponent, vote=True) for exponent in (0.5, 1.2)]
"""Further settings, for classes that exclude each other."""


@dataclass(frozen=True)
class Tiles:
    """A `[nodes, outputs]` matrix in a folder: a file for each run of rows and block of columns."""

    folder: Folder
    outputs: int
    width: int
    firsts: list[int]
    """The first node of each run of rows, ascending."""

    @property
    def layout(self) -> dict[str, Any]:
        """JSON: all that another matrix of the same tiling needs, but for its folder."""
        return {"outputs": self.outputs, "width": self.width, "firsts": self.firsts}

    @property
    def blocks(self) -> range:
        return range(0, self.outputs, self.width)

    def write(self, run: int, block: int, nodes: Tensor, values: Tensor) -> None:
        write_tensors(self.folder, f"{run}-{block}", {"nodes": nodes, "values": values}, None)

    def has(self, block: int) -> bool:
        """Runs are written in order, so the last one stands for all."""
        return self.folder.exists(f"{len(self.firsts) - 1}-{block}")

    def read(self, run: int, block: int) -> tuple[Tensor, Tensor]:
        tile = read_tensors(self.folder, f"{run}-{block}")[0]
        return tile["nodes"], tile["values"]

    def rows(self, nodes: np.ndarray) -> Tensor:
        result = torch.empty(len(nodes), self.outputs)
        runs = np.searchsorted(self.firsts, nodes, side="right") - 1
        for run in np.unique(runs):
            wanted = torch.from_numpy(runs == run)
            for block in self.blocks:
                held, values = self.read(run, block)
                places = torch.searchsorted(held, torch.tensor(nodes)[wanted])
                result[wanted, block : block + self.width] = values[places]
        return result


def write_outputs(
    folder: Folder, outputs: int, width: int, stream: Iterable[tuple[np.ndarray, Tensor]]
) -> Tiles:
    """Save a stream of ascending nodes and their rows."""
    tiles = Tiles(folder, outputs, width, [])
    for run, (nodes, values) in enumerate(stream):
        tiles.firsts.append(int(nodes[0]))
        for block in tiles.blocks:
            tiles.write(run, block, torch.tensor(nodes), values[:, block : block + width])
    return tiles


@dataclass(frozen=True)
class SmoothBlock:
    """Reads a block of the model's tiles and writes that block of each setting's."""

    store: Store
    train: Examples
    model: Tiles
    results: dict[Setting, Tiles]
    device: str
    resident: bool = False
    """Whether the adjacency stays on the device, for all the blocks that this task takes."""

    @cached_property
    def _graph(self) -> Graph:
        graph = self.store.graph(self.device)
        return graph.to(graph.device) if self.resident else graph

    def __call__(self, block: int) -> None:
        if all(tiles.has(block) for tiles in self.results.values()):
            return
        graph, device = self._graph, self._graph.device
        runs = [self.model.read(run, block) for run in range(len(self.model.firsts))]
        places, width = [upload(nodes, device) for nodes, _ in runs], runs[0][1].shape[1]
        # The last column marks the nodes that have an output, to divide by afterwards.
        outputs = torch.zeros(graph.num_nodes, in_whole_vectors(width + 1), device=device)
        for nodes, (_, values) in zip(places, runs, strict=True):
            outputs[nodes, :width] = upload(values, device)
            outputs[:, -1].index_fill_(0, nodes, 1)
        train = upload(torch.tensor(self.train.nodes), device)
        labels = F.pad(self._labels(block, width), (0, outputs.shape[1] - 1 - width))
        for setting, result in self._results(graph, outputs, train, upload(labels, device)):
            for run, (nodes, _) in enumerate(runs if setting in self.results else ()):
                self.results[setting].write(run, block, nodes, result[places[run], :width])

    def _results(
        self, graph: Graph, outputs: Tensor, train: Tensor, labels: Tensor
    ) -> Iterator[tuple[Setting, Tensor]]:
        if any(not setting.vote for setting in self.results):
            yield from correct_and_smooth(graph, outputs, train, labels)
        if votes := [setting for setting in self.results if setting.vote]:
            yield from vote(graph, outputs, train, votes)

    def _labels(self, block: int, width: int) -> Tensor:
        values = torch.tensor(self.train.values)
        if values.ndim == 2:
            return values[:, block : block + width]
        one_hot = (values.unsqueeze(1) == torch.arange(block, block + width)).float()
        return one_hot.masked_fill(values.unsqueeze(1) < 0, torch.nan)


def correct_and_smooth(
    graph: Graph, outputs: Tensor, train: Tensor, labels: Tensor
) -> Iterator[tuple[Setting, Tensor]]:
    """The result of each setting. Training nodes keep the model's own outputs, free of their label.

    The last column of `outputs` is 1 at the nodes that have any; `labels` are NaN where missing.
    """
    own = outputs[train, :-1]
    labels = torch.where(labels.isnan(), own, labels)
    for correct in (False, True):
        start = outputs.clone()
        if correct:
            errors = torch.zeros_like(outputs)
            errors[train, :-1] = labels - own
            start += spread(graph, errors, [CORRECTION_ALPHA])[0] * outputs[:, -1:]
        start[train, :-1] = labels
        for alpha, total in zip(ALPHAS, spread(graph, start, ALPHAS), strict=True):
            result = total[:, :-1] / total[:, -1:]
            result[train] = own
            yield Setting(correct, alpha), result


def vote(
    graph: Graph, outputs: Tensor, train: Tensor, settings: Sequence[Setting]
) -> Iterator[tuple[Setting, Tensor]]:
    """`Z ⊙ (S Z + ε)^α`, where only nodes outside the training set give or receive a vote.

    A model with label channels has heard the training labels already; smoothing counts them twice.
    """
    votes = hop(graph, outputs.index_fill(0, train, 0), Operator.walk("symmetric"))
    votes = votes.add_(_UNINFORMED_VOTE).index_fill_(0, train, 1)
    for setting in settings:
        yield setting, outputs * votes.pow(setting.alpha)


def spread(graph: Graph, start: Tensor, alphas: Sequence[float]) -> list[Tensor]:
    """`HOPS` rounds of `H ← α S H + (1 − α) H₀` for each α, from one sequence of powers of S."""
    power, totals = start, [start * (1 - alpha) for alpha in alphas]
    for taken in range(1, HOPS + 1):
        power = hop(graph, power, Operator.walk("symmetric"))
        for alpha, total in zip(alphas, totals, strict=True):
            total.add_(power, alpha=alpha**taken * (1 - alpha if taken < HOPS else 1))
    return totals
