"""What a row of candidates holds, and the metrics of ranked edges."""

import numpy as np
from torch import Tensor

RANKING = "ranking"
"""The kind of task."""
MISSED, RANDOM = 8, 24
"""After a training row's candidates: its edges that are not among them, and any other tails."""
OFFSET = "offset"
"""The last channel of a row, which is added to its scores."""
ABSENT = -1e4
"""The offset of a place without a candidate."""
LISTED = 20
"""Between two types, the metrics are those of lists this long."""
NEGATIVES = 100
"""Within one type, an edge is ranked against this many nodes."""

_MISSED_WEIGHTS, _PULL_TO_ONE = (0.05, 0.5), 0.02


def ranking_loss(scores: Tensor, shares: Tensor, against_random: bool) -> Tensor:
    """A softmax over the candidates and the random tails, and one for each missed edge.

    In the first, missed edges would lift weak candidates. The second matters if the metric is
    `against_random` tails. The first's total is drawn to 1, so that heads' scores compare.
    """
    sizes = [scores.shape[1] - MISSED - RANDOM, MISSED, RANDOM]
    (found, missed, random), (of_found, of_missed, _) = (
        scores.split(sizes, 1),
        shares.split(sizes, 1),
    )
    random = random.logsumexp(1, keepdim=True)
    total = found.logsumexp(1, keepdim=True).logaddexp(random)
    listed = of_found * (total - found + _PULL_TO_ONE * total.square())
    beyond = of_missed * (missed.logaddexp(random) - missed)
    return listed.sum() + _MISSED_WEIGHTS[against_random] * beyond.sum()


def ranks_of_first(scores: Tensor) -> Tensor:
    """From 1, of each row's first score among its others. A tie counts half."""
    first, others = scores[:, :1], scores[:, 1:]
    return 1 + ((others > first).sum(1) + (others >= first).sum(1)).double() / 2


def rank_metrics(ranks: np.ndarray) -> dict[str, float]:
    hits = {f"hits@{most}": float((ranks <= most).mean()) for most in (1, 10, 20)}
    return {"mrr": float((1 / ranks).mean())} | hits


def list_metrics(ranks: np.ndarray, counts: np.ndarray, heads: int) -> dict[str, float]:
    """Means over the heads, from each edge's rank and the number of edges that its head has."""
    ideal = (1 / np.log2(np.arange(LISTED) + 2)).cumsum()[np.minimum(counts, LISTED) - 1]
    listed = ranks <= LISTED
    return {
        f"recall@{LISTED}": float((listed / counts).sum() / heads),
        f"ndcg@{LISTED}": float((listed / np.log2(ranks + 1) / ideal).sum() / heads),
    }
