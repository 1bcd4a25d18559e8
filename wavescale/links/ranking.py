"""A trained ranker on an indexed graph: each head's best tails, and the scores of given pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from wavescale.common.gpu_memory import upload
from wavescale.common.memory import Capacity
from wavescale.common.progress import track
from wavescale.common.spans import slices, spans
from wavescale.common.threads import shared_property, thread_map
from wavescale.executor import Executor
from wavescale.links.index import Asked, Index
from wavescale.links.indexing import index_bytes, thread_bytes
from wavescale.links.questions import Questions
from wavescale.models.ranker import Ranker
from wavescale.runs.model import TrainedModel

HEADS_A_TASK, MOST_LISTED = 1 << 15, 5000
UNKNOWN_SCORE = -100.0
_PAIRS_AT_ONCE, _PIECES_A_THREAD = 1 << 15, 8


@dataclass
class Ranking:
    index: Index
    trained: TrainedModel
    device: str
    threads: int

    @classmethod
    def on(
        cls, executor: Executor, memory: str | None, index: Index, trained: TrainedModel
    ) -> "Ranking":
        """For each of the executor's workers, if they have room."""
        store, capacity = index.store, Capacity.measure(executor, memory)
        sizes = store.num_nodes, index.tails, sum(store.block_bytes), index.layout, index.reach
        held, each = index_bytes(*sizes), thread_bytes(store.num_nodes)
        capacity.require((held + each) * capacity.workers_per_host, "Ranking")
        return cls(index, trained, executor.device, capacity.threads_for(held, each))

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranking, (self.index, self.trained, self.device, self.threads)

    @shared_property
    def _module(self) -> Ranker:
        return cast(Ranker, self.trained.build(self.device))

    def top(self, asked: Asked, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Tails and scores [heads, count], the best first. A head with too few tails gets −1."""
        retrieved = min(max(self.index.reach.candidates, 4 * count), self.index.tails)
        starts = np.arange(len(asked.nodes) + 1) * retrieved
        tails = np.empty(starts[-1], np.int32)
        scores = torch.from_numpy(self._scores(asked, starts, tails, retrieved))
        best, places = scores.view(-1, retrieved).topk(min(count, retrieved))
        return np.take_along_axis(tails.reshape(-1, retrieved), places.numpy(), 1), best.numpy()

    def scores(self, asked: Asked, starts: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Of head i with `tails[starts[i] : starts[i + 1]]`."""
        return self._scores(asked, starts, np.array(tails, np.int32), 0)

    def stored_scores(self, pairs: Questions) -> np.ndarray:
        return self.scores(self.index.stored(pairs.heads), pairs.starts, pairs.tails)

    def shared_out(
        self,
        work: Callable[["Ranking", Questions], np.ndarray],
        pairs: Questions,
        executor: Executor,
    ) -> np.ndarray:
        """The joined results of `work` on some heads at a time, on the workers."""
        size = min(HEADS_A_TASK, -(-len(pairs.heads) // executor.workers))
        pieces = spans(len(pairs.heads), size)
        results = executor.map(partial(work, self), map(pairs.take, pieces))
        return np.concatenate(
            [*(track(results, "Ranking", len(pieces), "block") if pieces[1:] else results)]
        )

    def _scores(
        self, asked: Asked, starts: np.ndarray, tails: np.ndarray, retrieved: int
    ) -> np.ndarray:
        """Threads walk the graph and then torch scores, in turns: each would slow the other."""
        scores, pieces = np.empty(len(tails), np.float32), list(_pieces(starts))
        respond = partial(self._respond, asked, starts, tails, retrieved)
        device = next(self._module.parameters()).device
        for turn in slices(len(pieces), _PIECES_A_THREAD * self.threads):
            responses = thread_map(respond, pieces[turn], self.threads)
            for (_, pairs), own in zip(pieces[turn], responses, strict=True):
                with torch.inference_mode():
                    odds = self._module.log_odds(upload(torch.from_numpy(own), device))
                scores[pairs] = odds.cpu().numpy()
        scores[self.index.unknown[tails]] = UNKNOWN_SCORE
        scores[tails < 0] = -np.inf
        return scores

    def _respond(
        self,
        asked: Asked,
        starts: np.ndarray,
        tails: np.ndarray,
        retrieved: int,
        piece: tuple[slice, slice],
    ) -> np.ndarray:
        heads, pairs = piece
        own = starts[heads.start : heads.stop + 1].clip(pairs.start, pairs.stop) - pairs.start
        return self.index.responses(asked.part(heads), own, tails[pairs], retrieved)


def _pieces(starts: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Heads with their pairs. Only a head with more pairs than any list has is cut."""
    head = 0
    while head < len(starts) - 1:
        stop = int(starts.searchsorted(starts[head] + _PAIRS_AT_ONCE, "right")) - 1
        stop = min(max(stop, head + 1), head + _PAIRS_AT_ONCE // 128)
        for first in range(starts[head], starts[stop], _PAIRS_AT_ONCE):
            yield slice(head, stop), slice(first, min(first + _PAIRS_AT_ONCE, starts[stop]))
        head = stop
