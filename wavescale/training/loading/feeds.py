"""A worker's training batches, epoch by epoch. Each ends with its labels."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import repeat

import torch
from torch import Tensor

from wavescale.common.gpu_memory import upload
from wavescale.inference.scorers import Batch, HaloScorer, RowScorer, Scorer
from wavescale.inference.stored_rows import choose_place
from wavescale.models.objectives import missing_like
from wavescale.store.examples import Examples
from wavescale.training.loading.prefetch import (
    BUFFERS,
    PieceFile,
    Uploader,
    from_disk,
    from_host,
    pinned,
    split_pieces,
)
from wavescale.training.loading.sampler import Sampler


class Feed:
    """The feed of a worker that owns no lanes: it only takes part in the all-reduce."""

    place = "resident"
    capturable = False
    rowwise = False
    """Whether a batch may be cut along its tensors' first axis."""

    def __init__(self, lanes: Sampler) -> None:
        self.lanes = lanes

    def epoch(self, epoch: int) -> Iterator[Batch]:
        return repeat((), self.lanes.steps)

    def scores(self, *batch: Tensor) -> Tensor:
        """The model's scores for a batch without its labels."""
        raise NotImplementedError


class PieceFeed(Feed):
    """Independent rows, laid out piece by piece on the device, the host or the disk."""

    capturable = rowwise = True

    def __init__(
        self, view: RowScorer, lanes: Sampler, dealt: Examples, feed: str, stack: ExitStack
    ) -> None:
        super().__init__(lanes)
        self.model, self.rows, budget = view.model, view.rows, view.budget
        self.device, self.width = budget.device, dealt.nodes.shape[1]
        self.labels = torch.from_numpy(dealt.values).to(self.device)
        size = dealt.nodes.size
        self.place = choose_place(size * self.rows.row_bytes, feed, budget)
        if self.place == "resident":
            kept = self.rows.allocate(size, self.device)
        else:
            self._open_buffers(view, stack)
        if self.place == "host":
            kept = pinned(self.rows, size, stack)
            self.pieces = split_pieces(kept, self.width)
        elif self.place == "disk":
            self.file = PieceFile(self.rows, lanes.pieces, self.width, budget, stack)

        # Sampler are neighbours in the store, so this reads it once, from front to back.
        for span in self.rows.spans(self.width, budget, lanes.pieces):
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

    def _open_buffers(self, view: RowScorer, stack: ExitStack) -> None:
        each = self.lanes.pieces_a_step
        size = BUFFERS * each * self.width

        on_gpu = self.device.type == "cuda"
        for device in {self.device.type, "cpu"} if self.place == "disk" else {self.device.type}:
            purpose, remedy = "two batches of streamed rows", "lower train.batch_size"
            view.budget.require(device, size * self.rows.row_bytes, purpose, remedy)

        def buffers(tables: list[Tensor]) -> list[list[list[Tensor]]]:
            pieces = split_pieces(tables, self.width)
            return [pieces[start : start + each] for start in range(0, len(pieces), each)]

        tables = self.rows.allocate(size, self.device)
        self.take = partial(self.rows.gather, tables)
        self.indices = torch.arange(size, device=self.device).chunk(BUFFERS)
        self.uploader = Uploader(buffers(tables)) if on_gpu else None
        if self.place == "disk":
            self.buffers = buffers(pinned(self.rows, size, stack) if on_gpu else tables)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        order = self.lanes.order(epoch)
        pieces = torch.from_numpy(order).to(self.device)
        labels = self.labels[pieces].flatten(1, 2)
        if self.place == "resident":
            index = pieces[..., None] * self.width + torch.arange(self.width, device=self.device)
            return zip(index.flatten(1), labels, strict=True)
        if self.place == "disk":
            filled = from_disk(order.tolist(), self.file, self.buffers, self.uploader)
        else:
            assert self.uploader
            filled = from_host(order.tolist(), self.pieces, self.uploader)
        return zip((self.indices[buffer] for buffer in filled), labels, strict=True)

    def scores(self, *batch: Tensor) -> Tensor:
        return self.model(*self.take(batch[0]))


class NeighbourFeed(Feed):
    """Batches that need the graph. They keep their nodes, so that each is worked out once."""

    def __init__(
        self,
        view: Scorer,
        lanes: Sampler,
        own: slice,
        dealt: Examples,
        feed: str,
        device: torch.device,
    ) -> None:
        super().__init__(lanes)
        self.view, self.own, self.nodes = view, own, list(dealt.nodes)
        self.labels = torch.from_numpy(dealt.values).to(device)
        self.kept = view.plan(self.nodes, feed)
        self.place, self.capturable = view.place, view.capturable

    def epoch(self, epoch: int) -> Iterator[Batch]:
        order = self.lanes.order(epoch)[:, 0].tolist()
        nodes = [self.nodes[piece] for piece in order]
        if self.kept:
            batches = iter([self.kept[piece] for piece in order])
        elif isinstance(self.view, HaloScorer) and self.view.neighbours.fanout:
            draws = [self.lanes.draws(epoch, piece)[self.own] for piece in order]
            batches = self.view.batches(nodes, draws)
        else:
            batches = self.view.batches(nodes)
        return ((*batch, self.labels[piece]) for batch, piece in zip(batches, order, strict=True))

    def scores(self, *batch: Tensor) -> Tensor:
        return self.view.scores(*batch)


def deal(examples: Examples, lanes: Sampler, own: slice) -> Examples:
    """Some lanes' examples as `[pieces, lanes]`. Padding repeats the last node, unlabelled."""
    grid = lanes.deal(own)
    values = examples.values.take(grid, axis=0, mode="clip")
    values[grid >= lanes.rows] = missing_like(examples.values, 1)
    return Examples(examples.nodes.take(grid, mode="clip"), values)
