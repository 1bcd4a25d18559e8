"""A worker's training batches, epoch by epoch. Each ends with its labels."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import repeat

import torch
from torch import Tensor

from wavescale.common.gpu_memory import upload
from wavescale.datasets.source import Examples
from wavescale.inference.scorers import Batch, HaloScorer, RowScorer, Scorer
from wavescale.inference.stored_rows import choose_place
from wavescale.models.objectives import Objective
from wavescale.training.loading.prefetch import (
    BUFFERS,
    MicrobatchFile,
    Uploader,
    from_disk,
    from_host,
    pinned,
    split_microbatches,
)
from wavescale.training.loading.sampler import Sampler


class Feed:
    """The feed of a worker that owns no strata: it only takes part in the all-reduce."""

    place = "resident"
    capturable = False
    rowwise = False
    """Whether a batch may be cut along its tensors' first axis."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def epoch(self, epoch: int) -> Iterator[Batch]:
        return repeat((), self.sampler.steps)

    def scores(self, *batch: Tensor) -> Tensor:
        """The model's scores for a batch without its labels."""
        raise NotImplementedError


class RowFeed(Feed):
    """Independent rows, laid out microbatch by microbatch on the device, the host or the disk."""

    def __init__(
        self,
        scorer: RowScorer,
        sampler: Sampler,
        dealt: Examples,
        feed: str,
        scratch: str | None,
        stack: ExitStack,
    ) -> None:
        super().__init__(sampler)
        self.score_rows, self.rows, budget = scorer.score_rows, scorer.rows, scorer.budget
        self.capturable = self.rowwise = not scorer.model.opaque
        self.device, self.width = budget.device, dealt.nodes.shape[1]
        self.labels = torch.from_numpy(dealt.values).to(self.device)
        size = dealt.nodes.size
        self.place = choose_place(size * self.rows.row_bytes, feed, budget)
        if self.place == "resident":
            kept = self.rows.allocate(size, self.device)
        else:
            self._open_buffers(scorer, stack)
        if self.place == "host":
            kept = pinned(self.rows, size, stack)
            self.microbatches = split_microbatches(kept, self.width)
        elif self.place == "disk":
            self.file = MicrobatchFile(self.rows, sampler.microbatches, self.width, scratch, stack)

        # The strata are adjacent in the store, so this reads it once, from front to back.
        for span in self.rows.spans(self.width, budget, sampler.microbatches):
            nodes = dealt.nodes[:, span].T
            parts = [part.unflatten(0, nodes.shape) for part in self.rows.read(nodes.ravel())]
            if self.place == "disk":
                self.file.write(span, parts)
                continue
            for table, part in zip(kept, parts, strict=True):
                grid = table.unflatten(0, dealt.nodes.shape)
                grid[:, span] = upload(part, table.device).transpose(0, 1)
        if self.place == "resident":
            self.take = self.rows.taker(kept, budget)

    def _open_buffers(self, scorer: RowScorer, stack: ExitStack) -> None:
        each = self.sampler.microbatches_a_step
        size = BUFFERS * each * self.width

        on_gpu = self.device.type == "cuda"
        for device in {self.device.type, "cpu"} if self.place == "disk" else {self.device.type}:
            purpose, remedy = "two batches of streamed rows", "lower train.batch_size"
            scorer.budget.require(device, size * self.rows.row_bytes, purpose, remedy)

        def buffers(tables: list[Tensor]) -> list[list[list[Tensor]]]:
            microbatches = split_microbatches(tables, self.width)
            return [
                microbatches[start : start + each] for start in range(0, len(microbatches), each)
            ]

        tables = self.rows.allocate(size, self.device)
        self.take = partial(self.rows.gather, tables)
        self.indices = torch.arange(size, device=self.device).chunk(BUFFERS)
        self.uploader = Uploader(buffers(tables)) if on_gpu else None
        if self.place == "disk":
            self.buffers = buffers(pinned(self.rows, size, stack) if on_gpu else tables)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        order = self.sampler.order(epoch)
        microbatches = torch.from_numpy(order).to(self.device)
        labels = self.labels[microbatches].flatten(1, 2)
        if self.place == "resident":
            index = microbatches[..., None] * self.width + torch.arange(
                self.width, device=self.device
            )
            return zip(index.flatten(1), labels, strict=True)
        if self.place == "disk":
            filled = from_disk(order.tolist(), self.file, self.buffers, self.uploader)
        else:
            assert self.uploader
            filled = from_host(order.tolist(), self.microbatches, self.uploader)
        return zip((self.indices[buffer] for buffer in filled), labels, strict=True)

    def scores(self, *batch: Tensor) -> Tensor:
        return self.score_rows(*self.take(batch[0]))


class NeighbourFeed(Feed):
    """Batches that need the graph. They keep their nodes, so that each is worked out once."""

    def __init__(
        self,
        scorer: Scorer,
        sampler: Sampler,
        own: slice,
        dealt: Examples,
        feed: str,
        device: torch.device,
    ) -> None:
        super().__init__(sampler)
        self.scorer, self.own, self.nodes = scorer, own, list(dealt.nodes)
        self.labels = torch.from_numpy(dealt.values).to(device)
        self.kept = scorer.plan(self.nodes, feed)
        self.place, self.capturable = scorer.place, scorer.capturable

    def epoch(self, epoch: int) -> Iterator[Batch]:
        order = self.sampler.order(epoch)[:, 0].tolist()
        nodes = [self.nodes[microbatch] for microbatch in order]
        if self.kept:
            batches = iter([self.kept[microbatch] for microbatch in order])
        elif isinstance(self.scorer, HaloScorer) and self.scorer.neighbours.fanout:
            draws = [self.sampler.draws(epoch, microbatch)[self.own] for microbatch in order]
            batches = self.scorer.batches(nodes, draws)
        else:
            batches = self.scorer.batches(nodes)
        return (
            (*batch, self.labels[microbatch])
            for batch, microbatch in zip(batches, order, strict=True)
        )

    def scores(self, *batch: Tensor) -> Tensor:
        return self.scorer.scores(*batch)


def deal(examples: Examples, sampler: Sampler, own: slice, objective: Objective) -> Examples:
    """The `own` strata as `[microbatches, strata]`. Padding repeats the last node, unlabelled."""
    grid = sampler.deal(own)
    values = examples.values.take(grid, axis=0, mode="clip")
    values[grid >= sampler.rows] = objective.missing(1)
    return Examples(examples.nodes.take(grid, mode="clip"), values)
