"""A trained model's outputs for many nodes, shared out over an executor and streamed back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.memory import Allowance, Budget
from wavescale.executor import Executor, InProcess
from wavescale.inference.halo import Neighbourhoods
from wavescale.inference.scorers import SCORED_AT_ONCE, GraphScorer, RowScorer, Scorer, in_slices
from wavescale.inference.stored_rows import StoredRows
from wavescale.models import require_whole_graph_fits
from wavescale.models.base import StoredModel
from wavescale.models.fusion import fusion_for
from wavescale.runs.model import TrainedModel
from wavescale.store import Store

_BYTES_A_VALUE = 24
"""An input or an activation with its temporary copies."""
_FEWEST_RESULT_BYTES, _MOST_RESULT_BYTES = 1 << 20, 16 << 20
_FEWEST_ROWS = 64
_MOST_NODES_A_TASK = 1 << 17
_WORTH_A_WORKER = 256 << 20
"""Below this many bytes of rows, the driver's CPU is done before a worker would have started."""


Outputs = Iterator[tuple[np.ndarray, list[Tensor]]]


def model_outputs(
    trained: TrainedModel,
    store: Store,
    nodes: np.ndarray,
    executor: Executor,
    memory: str | None = None,
    methods: tuple[str, ...] = ("forward",),
) -> Outputs:
    """Slices of `nodes`, in order, with the float32 result of each of the model's `methods`.

    They are `forward`, which comes first if at all, `embed` and `attention`. It gives logits, or a
    regression's values in the labels' own units.
    """
    room = driver_budget(executor, memory).free("cpu")
    mapper, scored = _Outputs(trained, store, executor, memory, room), methods[0] == "forward"
    mixed = scored and trained.config.needs_halo
    outputs = mapper.with_neighbours if mixed else mapper.by_themselves
    for part, results in outputs(nodes, methods):
        if scored and trained.units:
            results[0] = trained.units.restorer()(results[0])
        yield part, results


def model_scores(
    trained: TrainedModel,
    store: Store,
    nodes: np.ndarray,
    executor: Executor,
    memory: str | None = None,
) -> Tensor:
    """The scores of `model_outputs` in one tensor, for nodes that are few enough."""
    outputs = model_outputs(trained, store, nodes, executor, memory)
    return torch.cat([scores for _, (scores,) in outputs])


def require_whole_graph(trained: TrainedModel, store: Store, budget: Budget) -> None:
    """Refuse a whole-graph model on a graph that is too large, or not stored whole."""
    shape = replace(trained.shape, num_nodes=store.num_nodes)
    require_whole_graph_fits(trained.config, shape, store.entries, budget.free(budget.device))
    if not store.complete:
        raise UserError(
            f"model={trained.config.name} needs the whole graph here, but {store.location} holds "
            "only some nodes. Precompute with keep=all, or choose a model that trains from the "
            "store, such as gsan_plus."
        )


@dataclass(frozen=True)
class _Outputs:
    trained: TrainedModel
    store: Store
    executor: Executor
    memory: str | None
    room: int
    """Free bytes in this process."""

    def by_themselves(self, nodes: np.ndarray, methods: tuple[str, ...]) -> Outputs:
        """The results of the model's own methods, which leave out a stored model's halo."""
        trained, store, executor = self.trained, self.store, self.executor
        size, row_bytes = max(len(nodes), 1), 0
        if isinstance(model := trained.build(), StoredModel):
            columns = trained.task.outputs + model.embedding_width * ("embed" in methods)
            size = nodes_a_slice(columns, self.room)
            row_bytes = StoredRows(store, model.inputs, torch.device("cpu")).row_bytes
        if executor.device == "cpu" and executor.local and len(nodes) * row_bytes < _WORTH_A_WORKER:
            executor = InProcess()
        elif row_bytes:
            size = min(size, max(-(-len(nodes) // executor.workers), 1))
        slices = in_slices(nodes, size)
        task = _Task(trained, store, methods, Allowance.of(executor, self.memory), len(nodes))
        for part, results in zip(slices, executor.map(task, slices), strict=True):
            yield (
                part,
                [torch.from_numpy(np.require(result, requirements="W")) for result in results],
            )

    def with_neighbours(self, nodes: np.ndarray, methods: tuple[str, ...]) -> Outputs:
        """At α > 0: project each row that is needed once, and then mix the projections.

        Batches with their halos would take a row through the model many times over.
        """
        trained, store = self.trained, self.store
        neighbours, columns = Neighbourhoods(store.graph()), trained.task.outputs
        reach = neighbours.reach(nodes)
        if len(nodes) > 1 and len(reach) * (4 * columns + 8) > max(
            self.room // 2, _FEWEST_RESULT_BYTES
        ):
            for half in np.array_split(nodes, 2):
                yield from self.with_neighbours(half, methods)
            return
        projected, done = torch.empty(len(reach), columns), 0
        for part, (rows,) in self.by_themselves(reach, methods[:1]):
            projected[done : done + len(part)] = rows
            done += len(part)
        mix = cast(StoredModel, trained.build().requires_grad_(False)).output.mix
        others: Outputs = (
            (part, []) for part in in_slices(nodes, nodes_a_slice(columns, self.room))
        )
        if methods[1:]:
            others = self.by_themselves(nodes, methods[1:])
        places = torch.empty(store.num_nodes, dtype=torch.int32)
        places[reach] = torch.arange(len(reach), dtype=torch.int32)
        for part, results in others:
            yield part, [mix(*neighbours.walk(part, projected, places)), *results]


def driver_budget(executor: Executor, memory: str | None) -> Budget:
    """What the calling process, which receives the results, has left on its host."""
    return Budget(replace(Allowance.of(executor, memory), device="cpu"))


def nodes_a_slice(columns: int, room: int) -> int:
    """Results are copied several times on their way to a file, so a slice is a part of `room`."""
    size = min(max(room // 32, _FEWEST_RESULT_BYTES), _MOST_RESULT_BYTES)
    return min(max(size // (4 * columns), 1), _MOST_NODES_A_TASK)


@dataclass(frozen=True)
class _Task:
    trained: TrainedModel
    store: Store
    methods: tuple[str, ...]
    allowance: Allowance
    total: int

    @torch.no_grad()
    def __call__(self, nodes: np.ndarray) -> list[np.ndarray]:
        """In float32 on any device: reading the rows takes longer than their products do."""
        budget = Budget(self.allowance)
        if not self.trained.config.from_store:
            require_whole_graph(self.trained, self.store, budget)
        model = self.trained.build(budget.device)
        scorer: Scorer
        if isinstance(model, StoredModel):
            scorer = RowScorer(model, self.store, budget, self._chunk(model, budget))
        else:
            scorer = GraphScorer(model, self.store, budget.device)
        with fusion_for(model, self.total):
            results = scorer.apply([getattr(model, method) for method in self.methods], nodes)
        return [result.float().cpu().numpy() for result in results]

    def _chunk(self, model: StoredModel, budget: Budget) -> int:
        """The most rows to take in at once."""
        layers = sum(getattr(layer, "activations", 0) for layer in model.modules())
        values = layers + sum(self.trained.shape.widths.values())
        rows = budget.free(budget.device) // (_BYTES_A_VALUE * values)
        if budget.device.type == "cpu":
            return min(max(rows // 4, _FEWEST_ROWS), SCORED_AT_ONCE["cpu"])
        return max(rows, 1)
