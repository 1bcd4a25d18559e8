"""A trained ranker on an indexed graph: each head's best tails, and the scores of given pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from wavescale.common.ascending import locate
from wavescale.common.folders import Folder
from wavescale.common.gpu_memory import upload
from wavescale.common.memory import Capacity
from wavescale.common.progress import track
from wavescale.common.spans import slices
from wavescale.common.threads import shared_property, thread_map
from wavescale.executor import Executor
from wavescale.links.index import Asked, Index
from wavescale.links.indexing import index_bytes, thread_bytes
from wavescale.links.questions import Questions
from wavescale.models.ranker import Ranker
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import LISTS_FILE
from wavescale.runs.tensorfiles import read_tensors, write_tensors

HEADS_A_TASK, MOST_LISTED = 1 << 15, 5000
UNKNOWN_SCORE = -100.0
_PAIRS_AT_ONCE, _PIECES_A_THREAD = 1 << 15, 8


class Lists(NamedTuple):
    heads: np.ndarray
    tails: np.ndarray
    scores: np.ndarray

    def save(self, folder: Folder) -> None:
        tensors = {name: torch.from_numpy(own) for name, own in self._asdict().items()}
        write_tensors(folder, LISTS_FILE, tensors, {})

    @classmethod
    def load(cls, folder: Folder) -> "Lists | None":
        tensors = read_tensors(folder, LISTS_FILE)[0] if folder.exists(LISTS_FILE) else {}
        return cls(**{name: own.numpy() for name, own in tensors.items()}) if tensors else None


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

    def lists(
        self, heads: np.ndarray, count: int, executor: Executor, known: Lists | None = None
    ) -> Iterator[Lists]:
        """`top` for stored heads, a block at a time, on the workers. `known` ones are reused."""
        blocks = [heads[own] for own in _blocks(len(heads), count, executor)]
        if known is None or known.tails.shape[1] < count:
            known = Lists(heads[:0], *self._top_of_stored(count, heads[:0]))
        places = [locate(own, known.heads) for own in blocks]
        lacking = (own[~there] for own, (_, there) in zip(blocks, places, strict=True))
        found = _tracked(executor.map(partial(self._top_of_stored, count), lacking), len(blocks))
        for own, (at, there), new in zip(blocks, places, found, strict=True):
            order = np.argsort(np.argsort(there, kind="stable"))
            parts = zip(new, known[1:], strict=True)
            yield Lists(own, *(np.vstack([a, b[at[there], :count]])[order] for a, b in parts))

    def stored_scores(self, pairs: Questions, executor: Executor) -> np.ndarray:
        """`scores` for stored heads, on the workers."""
        blocks = [range(own.start, own.stop) for own in _blocks(len(pairs.heads), 0, executor)]
        found = executor.map(self._scores_of_stored, map(pairs.take, blocks))
        return np.concatenate([*_tracked(found, len(blocks))])

    def _top_of_stored(self, count: int, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(heads):
            return self.top(self.index.stored(heads), count)
        shape = 0, min(count, self.index.tails)  # Without loading the index.
        return np.empty(shape, np.int32), np.empty(shape, np.float32)

    def _scores_of_stored(self, pairs: Questions) -> np.ndarray:
        return self.scores(self.index.stored(pairs.heads), pairs.starts, pairs.tails)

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
                with torch.no_grad():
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


def heads_at_once(count: int) -> int:
    """For lists of that length."""
    return HEADS_A_TASK * 40 // max(count, 40)


def _blocks(heads: int, count: int, executor: Executor) -> list[slice]:
    return slices(heads, min(heads_at_once(count), -(-heads // executor.workers)))


def _tracked[Result](results: Iterator[Result], blocks: int) -> Iterator[Result]:
    return track(results, "Ranking", blocks, "block") if blocks > 1 else results


def _pieces(starts: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Heads with their pairs. Only a head with more pairs than any list has is cut."""
    head = 0
    while head < len(starts) - 1:
        stop = int(starts.searchsorted(starts[head] + _PAIRS_AT_ONCE, "right")) - 1
        stop = min(max(stop, head + 1), head + _PAIRS_AT_ONCE // 128)
        for first in range(starts[head], starts[stop], _PAIRS_AT_ONCE):
            yield slice(head, stop), slice(first, min(first + _PAIRS_AT_ONCE, starts[stop]))
        head = stop
