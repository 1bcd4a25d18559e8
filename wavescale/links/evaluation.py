"""The metrics of held-out edges, for the ranker and for a simpler answer."""

from functools import partial

import numpy as np
import torch

from wavescale.common.spans import spans
from wavescale.datasets.pairs.roles import ends_of, pair_keys
from wavescale.executor import Executor
from wavescale.links.index import Index, entries_of
from wavescale.links.questions import Questions
from wavescale.links.ranking import HEADS_A_TASK, Lists, Ranking
from wavescale.models.ranking import LISTED, NEGATIVES, list_metrics, rank_metrics, ranks_of_first

type Scores = dict[str, float]

_EDGES_AT_ONCE = 256


def baseline_name(index: Index) -> str:
    return "popularity" if index.first_tail else "common neighbours"


def ranker_scores(
    ranking: Ranking, edges: Questions, executor: Executor
) -> tuple[Scores, Lists | None]:
    """With the lists that were scored, if the metrics are those of lists."""
    if not ranking.index.first_tail:
        return rank_metrics(_among_negatives(ranking.stored_scores(edges, executor))), None
    blocks = ranking.lists(edges.heads, LISTED, executor)
    lists = Lists(*map(np.concatenate, zip(*blocks, strict=True)))
    ranks = np.full(len(edges.tails), np.inf)
    for rank, tails in enumerate(lists.tails.T, 1):
        ranks[tails.repeat(edges.counts) == edges.tails] = rank
    return _metrics(ranking.index, edges, ranks), lists


def baseline_scores(index: Index, edges: Questions, hidden: np.ndarray | None = None) -> Scores:
    """`hidden` are the keys of pairs that are no candidates, though the graph lacks them."""
    rank = partial(_by_popularity, hidden) if index.first_tail else _by_common_neighbours
    pieces = spans(len(edges.heads), HEADS_A_TASK if index.first_tail else _EDGES_AT_ONCE)
    return _metrics(index, edges, np.concatenate([rank(index, edges.take(own)) for own in pieces]))


def _metrics(index: Index, edges: Questions, ranks: np.ndarray) -> Scores:
    if not index.first_tail:
        return rank_metrics(ranks)
    return list_metrics(ranks, edges.counts.repeat(edges.counts), len(edges.heads))


def _among_negatives(scores: np.ndarray) -> np.ndarray:
    return ranks_of_first(torch.from_numpy(scores).view(-1, 1 + NEGATIVES)).numpy()


def _by_common_neighbours(index: Index, edges: Questions) -> np.ndarray:
    responses = index.responses(index.stored(edges.heads), edges.starts, edges.tails)
    counts = responses[index.channels.index("shared_count")]
    return _among_negatives(np.where(edges.tails < 0, -np.inf, counts))


def _by_popularity(hidden: np.ndarray | None, index: Index, edges: Questions) -> np.ndarray:
    """A tail's place among all, less the head's own tails before it."""
    places = np.empty(index.store.num_nodes, np.int32)
    places[index.first_tail + index.popular] = np.arange(index.tails)
    offsets, entries = entries_of(index.graph.offsets, edges.heads)
    heads, tails = edges.heads.repeat(np.diff(offsets)), index.graph.columns[entries]
    if hidden is not None:
        heads, tails = map(np.concatenate, zip((heads, tails), ends_of(hidden), strict=True))
    own, asking = np.sort(pair_keys(heads, places[tails])), edges.heads[edges.rows]
    before = own.searchsorted(pair_keys(asking, places[edges.tails]))
    return 1 + places[edges.tails] - (before - own.searchsorted(pair_keys(asking, 0)))
