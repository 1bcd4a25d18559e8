"""The columns that explain some nodes' final scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.options import listing, require
from wavescale.common.spans import slices
from wavescale.datasets.labels import label_key
from wavescale.filters.schema import Step
from wavescale.models.base import StoredModel
from wavescale.models.objectives import Binary, Columns
from wavescale.serving.attribution import Attribution, Attributor, explained_score
from wavescale.serving.features import TypeFeatures
from wavescale.serving.loaded_run import LoadedRun, Share
from wavescale.serving.neighbours import Neighbours, strongest_neighbours
from wavescale.serving.patch import Patch
from wavescale.serving.reasons import REASON, SOURCES, Reasons, Translator
from wavescale.serving.scoring import LoadedModel
from wavescale.serving.stored_graph import UNDIRECTED, StoredGraph

_MOST_ROWS, _VALUES_AT_ONCE = 64, 1 << 22


class Subjects(NamedTuple):
    """The nodes to be explained."""

    shares: Sequence[Share]
    x: np.ndarray
    degree: np.ndarray
    neighbours: Neighbours

    @classmethod
    def stored(cls, loaded: LoadedRun, nodes: np.ndarray) -> "Subjects":
        graph = loaded.graph
        x, degree = graph.types[graph.target].x(nodes), graph.edges(UNDIRECTED).degree[nodes]
        return cls(loaded.stored_shares(nodes), x, degree, partial(_of_stored, graph, nodes))

    @classmethod
    def new(cls, patch: Patch, shares: Sequence[Share]) -> "Subjects":
        x, degree = patch.x[patch.graph.target], patch.edges(UNDIRECTED).degree
        return cls(shares, x, degree, partial(_of_new, patch))


def _of_stored(
    graph: StoredGraph, nodes: np.ndarray, step: Step, row: int
) -> tuple[np.ndarray, np.ndarray, float]:
    far, weights = graph.edges(step).neighbours(int(nodes[row]))
    return far, weights, weights.sum()


def _of_new(patch: Patch, step: Step, row: int) -> tuple[np.ndarray, np.ndarray, float]:
    edges = patch.edges(step)
    entries = slice(*edges.rows.searchsorted([row, row + 1]))
    far, weights = edges.columns[entries] - edges.far_new, edges.weights[entries]
    return patch.stored[patch.graph.far(step)][far[far >= 0]], weights[far >= 0], edges.degree[row]


class Explainer:
    def __init__(self, loaded: LoadedRun, features: Mapping[str, TypeFeatures]) -> None:
        if not isinstance(loaded.model.module, StoredModel):
            raise UserError(
                f"model={loaded.model.trained.config.name} reads the whole graph, not stored "
                "responses, so it cannot be explained. Train gsan_plus, gsan or sign for that."
            )
        self._loaded, self._translate = loaded, Translator(loaded, features)
        self._attributors: dict[LoadedModel, Attributor] = {}
        kinds = {each.id_type for each in loaded.graph.types.values()}
        self._id_type = kinds.pop() if len(kinds) == 1 else pa.large_string()

    def outputs(self, scores: Tensor, outcome: object) -> Tensor:
        """The class or target to explain: `outcome`, or the positive or likeliest one."""
        objective, names = self._loaded.objective, self._loaded.objective.task.names
        if outcome is None and objective.classifies and not isinstance(objective, Binary):
            return scores.argmax(1)
        place = objective.positive if isinstance(objective, Binary) else 0
        if outcome is not None:
            places = {label_key(name): at for at, name in enumerate(names)}
            places |= {str(name): at for at, name in enumerate(names)}
            place = places.get(str(outcome), places.get(label_key(outcome), -1))
            require("outcome", outcome, place >= 0, f"one of {listing([*map(str, names)])}")
        return torch.full((len(scores),), place)

    def reasons(
        self, subjects: Subjects, scores: Tensor, outputs: Tensor
    ) -> Iterator[tuple[np.ndarray, Attribution, Reasons]]:
        """A few of the rows at a time. A row that comes again replaces its earlier self."""
        final = explained_score(self._loaded.objective, scores, outputs).numpy()
        values = self._translate.widest * len(self._loaded.model.channels)
        size = min(max(_VALUES_AT_ONCE // max(values, 1), 1), _MOST_ROWS)
        for model, all_rows, groups in subjects.shares:
            if model not in self._attributors:
                self._attributors[model] = Attributor(model)
            for part in slices(len(all_rows), size):
                rows, inputs = all_rows[part], [group[part] for group in groups]
                found = self._attributors[model](inputs, subjects.x[rows], outputs[rows])
                yield rows, found, self._translate(found, subjects.degree[rows], final[rows])

    def __call__(self, subjects: Subjects, scores: Tensor, count: int, outcome: object) -> Columns:
        loaded, outputs = self._loaded, self.outputs(scores, outcome)
        numbers = defaultdict[str, np.ndarray](lambda: np.zeros(len(scores)))
        reasons: list[Any] = [None] * len(scores)
        neighbours = reasons.copy()
        for rows, attribution, found in self.reasons(subjects, scores, outputs):
            numbers["baseline"][rows] = attribution.baseline
            for source, total in found.by_source().items():
                numbers[f"from_{source}"][rows] = total
            pairs = zip(
                found.strongest(count), self._near(subjects, rows, attribution, count), strict=True
            )
            for row, pair in zip(rows, pairs, strict=True):
                reasons[row], neighbours[row] = pair
        score = explained_score(loaded.objective, scores, outputs).double().numpy()
        listed = np.array([sum(each["contribution"] for each in own) for own in reasons])
        task = loaded.objective.task
        offset = np.array(task.offset or [0] * task.outputs)[outputs.numpy()]
        neighbour = pa.struct(
            {"type": pa.string(), "id": self._id_type, "contribution": pa.float32()}
        )
        return {
            "explained": pa.array(task.names).take(outputs.numpy()),
            "score": pa.array(score + offset),
            "baseline": pa.array(numbers["baseline"] + offset),
            "reasons": pa.array(reasons, pa.list_(REASON)),
            "other_reasons": pa.array(score - numbers["baseline"] - listed),
            **{f"from_{source}": pa.array(numbers[f"from_{source}"]) for source in SOURCES},
            "neighbours": pa.array(neighbours, pa.list_(neighbour)),
        }

    def _near(
        self, subjects: Subjects, rows: np.ndarray, attribution: Attribution, count: int
    ) -> Sequence[list[dict[str, Any]] | None]:
        if not self._loaded.graph.store.complete:
            return [None] * len(rows)
        found = strongest_neighbours(
            self._loaded, attribution, lambda step, at: subjects.neighbours(step, rows[at]), count
        )
        if self._id_type != pa.large_string():
            return found
        return [[each | {"id": str(each["id"])} for each in own] for own in found]
