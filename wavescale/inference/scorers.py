"""The three ways in which a model scores a batch of nodes.

A scorer turns nodes into a *batch*, a few small tensors, and a batch into scores. Training,
validation and prediction share it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from wavescale.common.cuda_graphs import MOST_GRAPHS
from wavescale.common.gpu_memory import upload
from wavescale.common.memory import Budget
from wavescale.common.resources import release_memory
from wavescale.inference.halo import (
    ENTRIES_AT_ONCE,
    ENTRY_BYTES,
    Entries,
    Neighbourhoods,
    Spread,
    spans_of_at_most,
)
from wavescale.inference.stored_rows import StoredRows, hold
from wavescale.models.base import NodeModel, StoredModel
from wavescale.models.sparse import compact
from wavescale.store import Store

Batch = tuple[Tensor, ...]
Methods = Sequence[Callable[..., Tensor]]

SCORED_AT_ONCE = {"cpu": 4096, "cuda": 65_536}
_KEPT_ENTRY_BYTES = 28
_CHUNKS_A_RELEASE = 2


def in_slices(nodes: np.ndarray, size: int) -> list[np.ndarray]:
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]


class Scorer(ABC):
    place = "resident"
    """Where its rows are: resident, host or disk."""
    capturable = False
    """Whether `scores` may be replayed from a CUDA graph."""

    def cut(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Nodes to be scored without gradients, in batches of a bounded size."""
        return [nodes]

    def plan(self, batches: Sequence[np.ndarray], feed: str) -> list[Batch] | None:
        """Load what these batches need, to be scored repeatedly; return them if they fit too."""
        return list(self.batches(batches))

    @abstractmethod
    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Batch]: ...

    @abstractmethod
    def scores(self, *batch: Tensor) -> Tensor: ...

    @abstractmethod
    def apply(self, methods: Methods, nodes: np.ndarray) -> list[Tensor]:
        """The results for `nodes` of some of the model's own methods, such as `embed`."""


class RowScorer(Scorer):
    """A stored model at α = 0: every row by itself."""

    def __init__(self, model: StoredModel, store: Store, budget: Budget, chunk: int) -> None:
        self.model, self.budget, self.chunk = model, budget, chunk
        self.rows = StoredRows(store, model.inputs, budget.device, rounded=not model.normalises)
        self.score_rows: Callable[..., Tensor] = model

    def normalise_once(self, dtype: torch.dtype) -> None:
        """Let `scores` keep resident rows as the model normalises them, in its products' type."""
        model = self.model
        self.rows.prepare = lambda *groups: [x.to(dtype) for x in model.normalised(*groups)]
        self.score_rows = model.score

    def cut(self, nodes: np.ndarray) -> list[np.ndarray]:
        return in_slices(nodes, min(self.chunk, SCORED_AT_ONCE[self.budget.device.type]))

    def plan(self, batches: Sequence[np.ndarray], feed: str) -> list[Batch] | None:
        self._hold(np.unique(np.concatenate(batches)), feed)
        return list(self.batches(batches))

    def _hold(self, nodes: np.ndarray, feed: str) -> None:
        self.rows = hold(self.rows, nodes, feed, self.budget)
        self.place = self.rows.place
        self.capturable = self.place == "resident" and not self.model.opaque

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Batch]:
        return ((self.rows.locate(nodes),) for nodes in batches)

    def scores(self, *batch: Tensor) -> Tensor:
        return self.score_rows(*self.rows.take(batch[0]))

    def apply(self, methods: Methods, nodes: np.ndarray) -> list[Tensor]:
        inputs = (self.rows.take(self.rows.locate(part)) for part in RowScorer.cut(self, nodes))
        results = ([method(*groups) for method in methods] for groups in inputs)
        return [torch.cat(parts) for parts in zip(*results, strict=True)]


class HaloScorer(RowScorer):
    """A stored model at α > 0: the rows of a batch and of its neighbours, each once.

    They pass through the model `chunk` at a time. The backward pass recomputes all chunks but
    one, so that the activations of a hub's neighbours are never held together.
    """

    def __init__(
        self, model: StoredModel, store: Store, budget: Budget, chunk: int, fanout: int = 0
    ) -> None:
        super().__init__(model, store, budget, chunk)
        budget.require("cpu", 5 * store.num_nodes, "the nodes' degrees", "set model.alpha=0")
        self.neighbours = Neighbourhoods(store.graph(), fanout)

    @property
    def _most_entries(self) -> int:
        return ENTRIES_AT_ONCE[self.budget.device.type]

    def cut(self, nodes: np.ndarray) -> list[np.ndarray]:
        return [
            nodes[span]
            for span in spans_of_at_most(self.neighbours.sizes(nodes), self._most_entries)
        ]

    def _sizes(self, batches: Sequence[np.ndarray]) -> np.ndarray:
        starts = np.cumsum([0, *map(len, batches)])[:-1]
        return np.add.reduceat(self.neighbours.sizes(np.concatenate(batches)), starts)

    def plan(self, batches: Sequence[np.ndarray], feed: str) -> list[Batch] | None:
        budget, sizes, nodes = self.budget, self._sizes(batches), np.concatenate(batches)
        graph, fanout = self.neighbours.graph, self.neighbours.fanout
        blocks = self.rows.store.block_bytes
        if budget.device.type == "cuda" and sum(blocks) < budget.free("cuda") // 8:
            budget.take("cuda", sum(blocks))
            self.neighbours = Neighbourhoods(graph.to(budget.device), fanout)
        working = int(min(sizes.sum(), self._most_entries + sizes.max())) * ENTRY_BYTES
        remedy = "lower train.batch_size or set train.fanout"
        budget.require(
            self.neighbours.graph.device,
            working + max(blocks),
            "a batch's halo",
            remedy,
            shared=True,
        )
        keep = not fanout and budget.take(budget.device, int(sizes.sum()) * _KEPT_ENTRY_BYTES)
        self._hold(self.neighbours.reach(nodes), feed)
        kept = list(self.batches(batches)) if keep else None
        self.capturable &= keep and len(batches) <= MOST_GRAPHS
        self.capturable &= all(len(batch[0]) <= self.chunk for batch in kept or ())
        return kept

    def batches(
        self, batches: Sequence[np.ndarray], draws: Sequence[np.ndarray] | None = None
    ) -> Iterator[Batch]:
        for span in spans_of_at_most(self._sizes(batches), self._most_entries):
            sampled = None if draws is None else np.concatenate(draws[span])
            read = self.neighbours.read(batches[span], sampled)
            yield from map(self._batch, map(len, batches[span]), read)

    def _batch(self, count: int, entries: Entries) -> Batch:
        """The distinct rows, the entries sorted by row, and a tensor as long as the nodes."""
        slots, sources, weights = (part.to(self.budget.device) for part in entries)
        sources, order = sources.sort(stable=True)
        nodes, sources = sources.unique_consecutive(return_inverse=True)
        return self.rows.locate(nodes), slots[order], sources, weights[order], slots[:count].clone()

    def scores(self, *batch: Tensor) -> Tensor:
        index, slots, sources, weights, own = batch
        size = 2 * len(own)

        def spread(weights: Tensor, first: int, last: int, span: slice) -> Tensor:
            if first and index.is_cpu and first // self.chunk % _CHUNKS_A_RELEASE == 0:
                # Each chunk's small autograd records pin the heap around its freed activations.
                release_memory()
            projected = self.model(*self.rows.take(index[first:last])).float()
            return Spread.apply(projected, slots[span], sources[span] - first, weights[span], size)

        if len(index) <= self.chunk:
            return self.model.output.mix(*spread(weights, 0, len(index), slice(None)).chunk(2))
        # The last chunk, which is not recomputed, is a full one.
        cuts = [0, *range(len(index) % self.chunk or self.chunk, len(index) + 1, self.chunk)]
        bounds = torch.searchsorted(sources, sources.new_tensor(cuts)).tolist()
        *early, last = [
            (*c, slice(*b)) for c, b in zip(pairwise(cuts), pairwise(bounds), strict=True)
        ]
        # `checkpoint` replays the dropout only of devices that it finds among the arguments.
        parts = (checkpoint(spread, weights, *chunk, use_reentrant=False) for chunk in early)
        return self.model.output.mix(*(sum(parts) + spread(weights, *last)).chunk(2))


class GraphScorer(Scorer):
    """A model that needs the whole graph for any node."""

    def __init__(self, model: NodeModel, store: Store, device: torch.device) -> None:
        self.model, self.device = model, device
        stored = upload(store.read(["x"], store.nodes)[:, 0], device)
        x = stored.float().mul_(store.scales(["x"]).to(device))
        self.inputs = (compact(x), *store.graph(device).edges())

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Batch]:
        return ((torch.tensor(nodes, device=self.device),) for nodes in batches)

    def scores(self, *batch: Tensor) -> Tensor:
        return self.model(*self.inputs)[batch[0]]

    def apply(self, methods: Methods, nodes: np.ndarray) -> list[Tensor]:
        return [method(*self.inputs)[torch.tensor(nodes)] for method in methods]


def open_scorer(
    model: NodeModel, store: Store, budget: Budget, chunk: int, fanout: int = 0
) -> Scorer:
    """`chunk` is the most stored rows that may pass through the model at once."""
    if not isinstance(model, StoredModel):
        return GraphScorer(model, store, budget.device)
    if model.alpha:
        return HaloScorer(model, store, budget, chunk, fanout)
    return RowScorer(model, store, budget, chunk)
