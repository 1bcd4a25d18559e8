"""What one worker trains with: its model, its share of the rows, and the step."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from wavescale.common.claims import Claim
from wavescale.common.memory import (
    Allowance,
    Budget,
)
from wavescale.inference.outputs import require_whole_graph
from wavescale.inference.scorers import GraphScorer, RowScorer, Scorer, open_scorer
from wavescale.inference.stored_rows import StoredRows
from wavescale.models.base import NodeModel, StoredModel
from wavescale.models.fusion import fusion_for
from wavescale.models.objectives import count_labels, summed_loss
from wavescale.models.registry import build_model
from wavescale.runs.model import TrainedModel
from wavescale.store import Store
from wavescale.store.examples import Examples
from wavescale.training.config import TrainConfig
from wavescale.training.loading.feeds import Feed, NeighbourFeed, PieceFeed, deal
from wavescale.training.loading.sampler import Sampler, share
from wavescale.training.precision import product_type, products_in
from wavescale.training.stage import Penalty
from wavescale.training.step import Step
from wavescale.training.validation import Validation

_CALIBRATION_ROWS, _PROBED_ROWS = 2048, 61
_CPU_CHUNK, _LARGEST_GPU_CHUNK = 4096, 1 << 19
_COPIES_OF_WEIGHTS = 8
"""The weights, the gradient twice, Adam's two moments, the average twice, and the best."""


@dataclass(frozen=True)
class Assignment:
    """One stage, as the driver sends it to every worker."""

    name: str
    store: Store
    blank: TrainedModel
    """The model to train, without weights."""
    settings: TrainConfig
    seed: int
    train: Examples
    """Ascending, in the units that the model learns."""
    valid: Examples
    penalty: Penalty | None
    allowance: Allowance
    claim: Claim
    config: dict
    """What the checkpoint records."""
    on_epoch: Callable[[int, float], None] | None = None


class Replica:
    """Must be built by every rank, inside `stack`, which frees its buffers and files."""

    def __init__(self, job: Assignment, stack: ExitStack) -> None:
        self.job, settings, blank = job, job.settings, job.blank
        grouped = dist.is_initialized()
        self.rank, self.workers = (dist.get_rank(), dist.get_world_size()) if grouped else (0, 1)
        self.budget = Budget(job.allowance)
        self.device = self.budget.device
        self.model = self._build_model()
        by_rows = isinstance(self.model, StoredModel) and not self.model.output.alpha
        rows = len(job.train.nodes)
        self.lanes = Sampler.plan(rows, settings.batch_size or rows, job.seed, regroup=by_rows)
        stack.enter_context(fusion_for(self.model, (settings.epochs or 0) * self._rows_an_epoch()))
        self.dtype, self.chunk = torch.float32, 0
        if isinstance(self.model, StoredModel):
            self.dtype, self.chunk = self._prepare(self.model, by_rows)

        # Validation rows get memory first: they are few, and training rows stream better.
        view = open_scorer(self.model, job.store, self.budget, self.chunk)
        own = share(len(job.valid.nodes), self.rank, self.workers)
        with self.budget.withholding_half():
            self.validation = Validation(
                view,
                blank.task,
                blank.units,
                job.valid,
                own,
                settings.feed,
                self.device,
                self.dtype,
            )
        stack.callback(self.validation.close)
        if not isinstance(view, GraphScorer):
            view = open_scorer(self.model, job.store, self.budget, self.chunk, settings.fanout)
        self.feed = self._open_feed(view, stack)

        self.labels = count_labels(blank.task.kind, job.train.values)
        self.epoch = torch.zeros((), device=self.device)
        self.step = Step(
            self.model,
            self._objective,
            settings.weight_decay or 0.0,
            bool(settings.decoupled_decay),
            settings.average or 0.0,
            self.feed.capturable,
            self.feed.rowwise,
            self.dtype,
        )
        stack.callback(self._close)

    def _close(self) -> None:
        """The step refers back to this worker, which would keep its rows from the next stage."""
        self.step.close()
        del self.step.objective, self.step

    def _build_model(self) -> NodeModel:
        blank, store, budget = self.job.blank, self.job.store, self.budget
        if not blank.config.from_store:
            require_whole_graph(blank, store, budget)
        torch.default_generator.manual_seed(self.job.seed)
        model = build_model(blank.config, blank.shape)
        size = sum(parameter.nbytes for parameter in model.parameters())
        remedy = "choose a smaller model"
        budget.require(self.device, _COPIES_OF_WEIGHTS * size, "the model", remedy)
        budget.require("cpu", _COPIES_OF_WEIGHTS * size, "a checkpoint", remedy)
        # Its own labels, as dealt and in an epoch's order; all validation labels and verdicts.
        train, valid = (
            sum(part.nbytes for part in each) for each in (self.job.train, self.job.valid)
        )
        for device in {self.device.type, "cpu"}:
            budget.require(device, 2 * train // self.workers + 4 * valid, "the labels", "add hosts")
        return model.to(self.device)

    def _rows_an_epoch(self) -> float:
        """Roughly how many pass through the model, whatever the workers and their memory."""
        job, store = self.job, self.job.store
        nodes, most = (
            self.lanes.rows + len(job.valid.nodes),
            (self.lanes.steps + 1) * store.num_rows,
        )
        if not job.blank.config.from_store:
            return most
        degree = store.entries / store.num_nodes
        return min(nodes * (1 + degree * job.blank.config.needs_halo), most)

    def _prepare(self, model: StoredModel, by_rows: bool) -> tuple[torch.dtype, int]:
        """Calibrate the model and set its activations aside.

        Returns the type of its products, and the rows that it takes at once.
        """
        rows = StoredRows(self.job.store, model.inputs, self.device)

        def sample(size: int) -> list[Tensor]:
            return rows.take(rows.locate(self.job.train.nodes[self.lanes.sample(size)]))

        if type(model).calibrate is not StoredModel.calibrate:
            with torch.no_grad():
                model.calibrate(*sample(_CALIBRATION_ROWS))
        probed = sample(_PROBED_ROWS)
        dtype = product_type(model, probed)
        row_bytes = activation_bytes(model.eval(), probed, dtype)
        row_bytes *= 2 if self.job.penalty else 1
        if self.device.type == "cpu":
            # Fixed, so that the memory that happens to be free cannot change the result.
            chunk, at_once = _CPU_CHUNK, 1024 if by_rows else _CPU_CHUNK
        else:
            chunk = min(max(self.budget.free(self.device) // 3 // row_bytes, 1), _LARGEST_GPU_CHUNK)
            batch = -(-self.lanes.count // self.workers) * self.lanes.pieces_a_step
            at_once = max(batch, min(chunk, 32_768)) if by_rows else chunk
        size = min(at_once, self.job.store.num_rows) * row_bytes
        self.budget.require(
            self.device, size, "a step", "lower train.batch_size or the model's size"
        )
        return dtype, chunk

    def _open_feed(self, view: Scorer, stack: ExitStack) -> Feed:
        own, place = share(self.lanes.count, self.rank, self.workers), self.job.settings.feed
        if own.stop == own.start:
            return Feed(self.lanes)
        dealt = deal(self.job.train, self.lanes, own)
        if type(view) is RowScorer:
            return PieceFeed(view, self.lanes, dealt, place, stack)
        return NeighbourFeed(view, self.lanes, own, dealt, place, self.device)

    def _objective(self, *batch: Tensor) -> Tensor:
        job, (*inputs, targets) = self.job, batch
        scores = self.feed.scores(*inputs)
        loss = summed_loss(job.blank.task.kind, scores, targets, job.settings.label_smoothing or 0)
        if job.penalty:
            penalty = job.penalty(scores, lambda: self.feed.scores(*inputs), self.epoch)
            loss = loss + penalty.sum() * (self.labels / self.lanes.rows)
        return loss

    def train_epoch(self, epoch: int, lr: float, on_step: Callable[[], None]) -> tuple[float, int]:
        """Returns the mean loss, and the rows that all workers took in, halo included."""
        seed = self.lanes.dropout_seed(epoch, self.rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self.epoch.fill_(epoch)
        self.model.train()
        # Each member of an ensemble gets the gradient that it would have alone.
        taken, count = 0, self.labels / self.lanes.steps / self.model.members
        for batch in self.feed.epoch(epoch):
            self.step(*batch, count=count, lr=lr)
            taken += len(batch[0]) if batch else 0
            on_step()
        if not self.job.blank.config.needs_halo:
            taken = self.lanes.rows
        elif dist.is_initialized():
            dist.all_reduce(total := torch.tensor(taken, device=self.device))
            taken = int(total)
        return self.step.take_loss() / self.labels, taken


def activation_bytes(model: nn.Module, groups: list[Tensor], dtype: torch.dtype) -> int:
    """An estimate of what a row takes in a step, from what the backward pass keeps of `groups`."""
    rows, saved = len(groups[0]), {}
    weights = {tensor.shape.numel() for tensor in model.parameters()}

    def note(tensor: Tensor) -> None:
        if tensor.numel() % rows == 0 and tensor.numel() not in weights:
            # Attached, it would keep the graph alive, whose stream breaks CUDA graph capture.
            saved[tensor.untyped_storage().data_ptr()] = tensor.detach()

    noting = torch.autograd.graph.saved_tensors_hooks(note, lambda _: _)
    with products_in(dtype, groups[0].device), noting:
        model(*groups)
    # As much again holds the gradients.
    return 2 * sum(tensor.nbytes for tensor in [*saved.values(), *groups]) // rows
