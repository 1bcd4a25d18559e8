"""A trained model's outputs for many nodes, shared out over an executor and streamed back."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wavescale.errors import UserError
from wavescale.executor import Executor, InProcess
from wavescale.models import require_whole_graph_fits
from wavescale.models.base import NodeModel, StoredModel
from wavescale.models.fusion import fusion_for
from wavescale.partitioning import Store
from wavescale.training.budget import Allowance, Budget
from wavescale.training.rows import StoredRows
from wavescale.training.step import precision
from wavescale.training.trained import TrainedModel
from wavescale.training.views import SCORED_AT_ONCE, open_view

_BYTES_A_VALUE = 16
"""An input or an activation with its temporary copies."""
_RESULT_BYTES = 16 << 20
_MOST_NODES_A_TASK = 1 << 17
_WORTH_A_WORKER = 256 << 20
"""Below this many bytes of rows, the driver's CPU is done before a worker would have started."""


@dataclass(frozen=True)
class _Task:
    trained: TrainedModel
    store: Store
    methods: tuple[str, ...]
    allowance: Allowance
    total: int

    @torch.no_grad()
    def __call__(self, nodes: np.ndarray) -> list[np.ndarray]:
        trained, budget = self.trained, Budget(self.allowance)
        device = budget.device
        if not trained.config.from_store:
            require_whole_graph(trained, self.store, budget)
        model = trained.build(device)
        view = open_view(model, self.store, budget, self._chunk(model, budget))
        results = []
        with precision(device), fusion_for(model, self.total):
            for method in self.methods:
                if method == "scores":
                    result = torch.cat([view.scores(*b) for b in view.batches(view.cut(nodes))])
                    result = trained.units.restore(result.float()) if trained.units else result
                else:
                    result = view.apply(getattr(model, method), nodes)
                results.append(result.float().cpu().numpy())
        return results

    def _chunk(self, model: NodeModel, budget: Budget) -> int:
        """The most rows to take in at once."""
        if budget.device.type == "cpu":
            return SCORED_AT_ONCE["cpu"]
        layers = sum(getattr(layer, "activations", 0) for layer in model.modules())
        values = layers + sum(self.trained.shape.widths.values())
        return min(max(budget.free("cuda") // (_BYTES_A_VALUE * values), 1), SCORED_AT_ONCE["cuda"])


def require_whole_graph(trained: TrainedModel, store: Store, budget: Budget) -> None:
    """Refuse a whole-graph model on a graph that is too large, or not stored whole."""
    require_whole_graph_fits(
        trained.config, trained.shape, store.entries, budget.free(budget.device)
    )
    if not store.complete:
        raise UserError(
            f"model={trained.config.name} needs the whole graph here, but {store.location} holds "
            "only some nodes. Precompute with keep=all, or choose a model that trains from the "
            "store, such as gsan_plus."
        )


def model_outputs(
    trained: TrainedModel,
    store: Store,
    nodes: np.ndarray,
    executor: Executor,
    memory: str | None = None,
    methods: tuple[str, ...] = ("scores",),
) -> Iterator[tuple[np.ndarray, list[Tensor]]]:
    """Slices of `nodes`, in order, with the float32 result of each of the model's `methods`.

    They are `scores`, `embed` and `attention`.
    """
    size, row_bytes = max(len(nodes), 1), 0
    if isinstance(model := trained.build(), StoredModel):
        columns = trained.task.outputs + (model.output.in_features if methods != ("scores",) else 0)
        size = min(max(_RESULT_BYTES // (4 * columns), 1), _MOST_NODES_A_TASK)
        row_bytes = StoredRows(store, model.inputs, torch.device("cpu")).row_bytes
    if executor.device == "cpu" and executor.local and len(nodes) * row_bytes < _WORTH_A_WORKER:
        executor = InProcess()
    elif row_bytes:
        size = min(size, max(-(-len(nodes) // executor.workers), 1))
    slices = [nodes[start : start + size] for start in range(0, len(nodes), size)]
    task = _Task(trained, store, methods, Allowance.of(executor, memory), len(nodes))
    for part, results in zip(slices, executor.map(task, slices), strict=True):
        yield part, [torch.from_numpy(np.require(result, requirements="W")) for result in results]
