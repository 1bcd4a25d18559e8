"""What one worker trains with: its model, its share of the rows, and the step."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from wavescale.common.claims import Claim
from wavescale.common.memory import Allowance, Budget
from wavescale.datasets.source import Examples
from wavescale.executor import in_gang
from wavescale.inference.outputs import require_whole_graph
from wavescale.inference.scorers import GraphScorer, RowScorer, Scorer, open_scorer
from wavescale.inference.stored_rows import StoredRows
from wavescale.models.base import NodeModel, StoredModel
from wavescale.models.fusion import fusion_for
from wavescale.models.registry import build_model
from wavescale.runs.model import TrainedModel
from wavescale.store import Store
from wavescale.training.config import ResolvedTrain
from wavescale.training.loading.feeds import Feed, NeighbourFeed, RowFeed, deal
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
    """The model to train, with the weights that it takes over from an earlier stage."""
    settings: ResolvedTrain
    train: Examples
    """Ascending, in the units that the model learns."""
    valid: Examples
    penalty: Penalty | None
    allowance: Allowance
    scratch: str | None
    claim: Claim
    identity: dict
    """JSON. A checkpoint is continued only under the same."""


class Replica:
    """Must be built by every rank, inside `stack`, which frees its buffers and files."""

    def __init__(self, assignment: Assignment, stack: ExitStack) -> None:
        self.assignment, settings, blank = assignment, assignment.settings, assignment.blank
        grouped = in_gang.get()
        self.rank, self.workers = (dist.get_rank(), dist.get_world_size()) if grouped else (0, 1)
        self.budget = Budget(assignment.allowance)
        self.device = self.budget.device
        self.model = self._build_model()
        by_rows = isinstance(self.model, StoredModel) and not self.model.alpha
        rows = len(assignment.train.nodes)
        self.sampler = Sampler.plan(
            rows, settings.batch_size, assignment.blank.seed, regroup=by_rows
        )
        work = settings.epochs * self._rows_an_epoch()
        stack.enter_context(fusion_for(self.model, work))
        self.dtype, self.chunk = torch.float32, 0
        if isinstance(self.model, StoredModel):
            self.dtype, self.chunk = self._prepare(self.model, by_rows, work)

        # Validation rows get memory first: they are few, and training rows stream better.
        scorer = self._open_scorer(0, settings.epochs // settings.eval_every)
        own = share(len(assignment.valid.nodes), self.rank, self.workers)
        with self.budget.withholding_half():
            self.validation = Validation(
                scorer,
                blank,
                assignment.valid,
                own,
                settings.feed,
                self.device,
                self.dtype,
            )
        stack.callback(self.validation.close)
        if not isinstance(scorer, GraphScorer):
            scorer = self._open_scorer(settings.fanout, settings.epochs)
        self.feed = self._open_feed(scorer, stack)

        self.labels = blank.objective.count(assignment.train.values)
        self.epoch = torch.zeros((), device=self.device)
        self.step = Step(
            self.model,
            self._loss,
            settings.weight_decay,
            settings.decoupled_decay,
            settings.average,
            self.feed.capturable,
            self.feed.rowwise,
            self.dtype,
        )
        stack.callback(self._close)

    def _close(self) -> None:
        """The step refers back to this replica, which would keep its rows from the next stage."""
        self.step.close()
        del self.step.summed_loss, self.step

    def _build_model(self) -> NodeModel:
        blank, store, budget = self.assignment.blank, self.assignment.store, self.budget
        if not blank.config.from_store:
            require_whole_graph(blank, store, budget)
        torch.default_generator.manual_seed(self.assignment.blank.seed)
        model = build_model(blank.config, blank.shape)
        size = sum(parameter.nbytes for parameter in model.parameters())
        remedy = "choose a smaller model"
        budget.require(self.device, _COPIES_OF_WEIGHTS * size, "the model", remedy)
        budget.require("cpu", _COPIES_OF_WEIGHTS * size, "a checkpoint", remedy)
        # Its own labels, as dealt and in an epoch's order; all validation labels and verdicts.
        train, valid = (
            sum(part.nbytes for part in each)
            for each in (self.assignment.train, self.assignment.valid)
        )
        for device in {self.device.type, "cpu"}:
            budget.require(device, 2 * train // self.workers + 4 * valid, "the labels", "add hosts")
        return model.to(self.device)

    def _rows_an_epoch(self) -> float:
        """Roughly how many pass through the model, whatever the workers and their memory."""
        assignment, store = self.assignment, self.assignment.store
        nodes, most = (
            self.sampler.rows + len(assignment.valid.nodes),
            (self.sampler.steps + 1) * store.num_rows,
        )
        if not assignment.blank.config.from_store:
            return most
        degree = store.entries / store.num_nodes
        return min(nodes * (1 + degree * assignment.blank.config.needs_halo), most)

    def _prepare(self, model: StoredModel, by_rows: bool, work: float) -> tuple[torch.dtype, int]:
        """Calibrate the model and set its activations aside.

        Returns the type of its products, and the rows that it takes at once.
        """
        store, blank = self.assignment.store, self.assignment.blank
        rows = StoredRows(store, model.inputs, self.device)

        def sample(nodes: np.ndarray, size: int) -> list[Tensor]:
            return rows.take(rows.locate(nodes[self.sampler.sample(size, len(nodes))]))

        nodes = self.assignment.train.nodes
        calibrates = type(model).calibrate is not StoredModel.calibrate
        if calibrates and model.state_dict().keys() - blank.weights.keys():
            with torch.no_grad():
                model.calibrate(*sample(nodes, _CALIBRATION_ROWS))
                model.survey(partial(sample, store.targets, _CALIBRATION_ROWS))
        model.load_state_dict(blank.weights, strict=False)
        probed = sample(nodes, _PROBED_ROWS)
        dtype = product_type(model, probed, work)
        row_bytes = activation_bytes(model.eval(), probed, dtype)
        row_bytes *= 2 if self.assignment.penalty else 1
        if self.device.type == "cpu":
            # Fixed, so that the memory that happens to be free cannot change the result.
            chunk, at_once = _CPU_CHUNK, 1024 if by_rows else _CPU_CHUNK
        else:
            chunk = min(max(self.budget.free(self.device) // 3 // row_bytes, 1), _LARGEST_GPU_CHUNK)
            batch = -(-self.sampler.strata // self.workers) * self.sampler.microbatches_a_step
            at_once = max(batch, min(chunk, 32_768)) if by_rows else chunk
        size = min(at_once, self.assignment.store.num_rows) * row_bytes
        self.budget.require(
            self.device, size, "a step", "lower train.batch_size or the model's size"
        )
        return dtype, chunk

    def _open_scorer(self, fanout: int, passes: int) -> Scorer:
        """For rows that are taken so many times."""
        scorer = open_scorer(self.model, self.assignment.store, self.budget, self.chunk, fanout)
        if isinstance(scorer, RowScorer):
            scorer.rows.reread = passes > 2
            if scorer.model.normalises:
                scorer.normalise_once(self.dtype)
        return scorer

    def _open_feed(self, scorer: Scorer, stack: ExitStack) -> Feed:
        own, place = (
            share(self.sampler.strata, self.rank, self.workers),
            self.assignment.settings.feed,
        )
        if own.stop == own.start:
            return Feed(self.sampler)
        dealt = deal(self.assignment.train, self.sampler, own, self.assignment.blank.objective)
        if type(scorer) is RowScorer:
            return RowFeed(scorer, self.sampler, dealt, place, self.assignment.scratch, stack)
        return NeighbourFeed(scorer, self.sampler, own, dealt, place, self.device)

    def _loss(self, *batch: Tensor) -> Tensor:
        assignment, (*inputs, targets) = self.assignment, batch
        scores = self.feed.scores(*inputs)
        loss = assignment.blank.objective.loss(scores, targets, assignment.settings.label_smoothing)
        if assignment.penalty:
            penalty = assignment.penalty(scores, lambda: self.feed.scores(*inputs), self.epoch)
            loss = loss + penalty.sum() * (self.labels / self.sampler.rows)
        return loss

    def validate(self) -> tuple[float, float]:
        """The metric and the summed loss on the validation nodes. Every worker must call this."""
        if self.model.opaque and in_gang.get():
            # Such as batch normalisation's running statistics, of which rank 0's are saved.
            for buffer in self.model.buffers():
                dist.all_reduce(shared := buffer.double() * (self.rank == 0))
                buffer.copy_(shared)
        self.model.eval()
        return self.validation.score()

    def train_epoch(
        self, epoch: int, rates: list[float], on_step: Callable[[], None]
    ) -> tuple[float, int]:
        """Returns the mean loss, and the rows that all workers took in, halo included."""
        seed = self.sampler.dropout_seed(epoch, self.rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self.epoch.fill_(epoch)
        self.model.train()
        # Each member of an ensemble gets the gradient that it would have alone.
        taken, count = 0, self.labels / self.sampler.steps / self.model.members
        for batch, lr in zip(self.feed.epoch(epoch), rates, strict=True):
            self.step(*batch, count=count, lr=lr)
            taken += len(batch[0]) if batch else 0
            on_step()
        if not self.assignment.blank.config.needs_halo:
            taken = self.sampler.rows
        elif in_gang.get():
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
