"""From an attribution to stored columns, to reasons in terms of the user's own."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wavescale.filters.config import ChannelKind
from wavescale.serving.attribution import Attribution, Term
from wavescale.serving.features import TypeFeatures
from wavescale.serving.loaded_run import LoadedRun
from wavescale.serving.topics import Topic, Topics, feature_topics, label_topics

OWN, NEIGHBOURS, LABELS = SOURCES = "own", "neighbours", "labels"
REASON = pa.struct(
    {
        **dict.fromkeys(("source", "relation", "column", "value", "level"), pa.string()),
        "estimated": pa.bool_(),
        "contribution": pa.float32(),
    }
)
_PREDICTIONS = Topics([(Topic("(predictions)", None, False), None)])


class Route(NamedTuple):
    source: str
    relation: str | None
    topics: Topics


@dataclass
class _Sums:
    """[nodes, features] of one route."""

    contributions: Any = 0
    deviations: Any = 0


class Reasons:
    """Some nodes' contributions of every topic along every route, which add up to their scores."""

    def __init__(
        self, routes: Mapping[Route, _Sums], distance: np.ndarray, rest: np.ndarray
    ) -> None:
        """The `routes` account for the `distance` from the baseline, and predictions the `rest`."""
        pooled = np.hstack([route.topics.pool(own.contributions) for route, own in routes.items()])
        # What the few steps of the integral miss is shared out by size.
        sizes = abs(pooled).astype(np.float64)
        missed = (distance - pooled.sum(1, np.float64)) / np.maximum(sizes.sum(1), 1e-300)
        self.contributions = np.hstack([pooled + sizes * missed[:, None], rest[:, None]])
        predictions = _Sums(rest[:, None], rest[:, None])
        self._routes = [*routes.items(), (Route(NEIGHBOURS, None, _PREDICTIONS), predictions)]
        self._starts = np.cumsum([0, *(len(route.topics.topics) for route, _ in self._routes)])

    def by_route(self) -> list[tuple[Route, np.ndarray]]:
        parts = np.split(self.contributions, self._starts[1:-1], axis=1)
        return [(route, part) for (route, _), part in zip(self._routes, parts, strict=True)]

    def by_source(self) -> dict[str, np.ndarray]:
        totals = {source: np.zeros(len(self.contributions)) for source in SOURCES}
        for route, part in self.by_route():
            totals[route.source] += part.sum(1)
        return totals

    def strongest(self, count: int) -> list[list[dict[str, Any]]]:
        sizes = -abs(self.contributions)
        count = min(count, sizes.shape[1])
        chosen = np.argpartition(sizes, count - 1, axis=1)[:, :count]
        return [
            [self._reason(row, place) for place in places[own[places].argsort()] if own[place]]
            for row, (places, own) in enumerate(zip(chosen, sizes, strict=True))
        ]

    def _reason(self, row: int, place: int) -> dict[str, Any]:
        at = int(self._starts.searchsorted(place, "right")) - 1
        ((source, relation, topics), sums), topic = self._routes[at], place - self._starts[at]
        words = topics.describe(topic, sums.contributions[row], sums.deviations[row])
        numbers = bool(topics.estimated[topic]), self.contributions[row, place]
        return dict(zip(REASON.names, (source, relation, *words, *numbers), strict=True))


class Translator:
    def __init__(self, loaded: LoadedRun, features: Mapping[str, TypeFeatures]) -> None:
        graph, self._loaded, self._features = loaded.graph, loaded, features
        self._topics = {
            kind: feature_topics(own, graph.schema, kind) for kind, own in features.items()
        }
        self._labels = label_topics(loaded.objective.task)
        self._of_features, self._of_labels = loaded.features.reaches, loaded.labels.reaches
        self._kinds = graph.store.kinds

    @property
    def widest(self) -> int:
        return max(each.encoded_width for each in self._features.values())

    def __call__(self, attribution: Attribution, degree: np.ndarray, score: np.ndarray) -> Reasons:
        """`degree` is the nodes' undirected one, and `score` their final one."""
        routes, shares = defaultdict[Route, _Sums](_Sums), self._loaded.features.own_shares(degree)
        own = attribution.deviation_x
        for term in attribution.terms:
            if "x" in term.channels:  # It begins the terms of each model.
                own = term.deviation[:, term.channels.index("x")]
            if term.channels[0] in self._of_labels:
                self._add_labels(routes, term)
            else:
                self._add_features(routes, term, own, shares)
        before = attribution.score.astype(np.float64)
        is_rounding = abs(score - before) < 1e-4 * (abs(score) + abs(attribution.baseline))
        before = np.where(is_rounding, score, before)
        return Reasons(routes, before - attribution.baseline, score - before)

    def _add_labels(self, routes: dict[Route, _Sums], term: Term) -> None:
        width = self._loaded.objective.task.outputs + 1
        for at, channel in enumerate(term.channels):
            sums = routes[Route(LABELS, self._of_labels[channel].relation, self._labels)]
            deviation = term.deviation[:, at].reshape(len(term.slope), -1, width)
            # The relay channel has the labels once for each feature, with that feature's sign.
            sums.contributions += (term.slope[:, at].reshape(deviation.shape) * deviation).sum(1)
            sums.deviations += deviation[:, 0] * (deviation.shape[1] == 1)

    def _add_features(
        self,
        routes: dict[Route, _Sums],
        term: Term,
        own: np.ndarray,
        shares: Mapping[str, np.ndarray],
    ) -> None:
        """`own` is the deviation of the nodes' `x`, of which `shares` are in some channels."""
        target, none = self._loaded.graph.target, np.zeros(len(own), np.float32)
        held = np.stack([shares.get(name, none) for name in term.channels], 1, dtype=np.float32)
        is_own = np.array([name == "x" for name in term.channels])
        slope, sizes = (held[..., None] * term.slope).sum(1), term.sizes[..., is_own].sum(2)
        self._add(routes, OWN, None, target, slope, own, sizes, 1)
        for at in np.flatnonzero(~is_own):
            _, relation, kind = self._of_features[name := term.channels[at]]
            deviation = term.deviation[:, at] - held[:, at, None] * own
            # A wavelet subtracts the neighbours.
            sign = -1 if self._kinds.get(name) == ChannelKind.BAND_PASS else 1
            numbers = term.slope[:, at], deviation, term.sizes[..., at]
            self._add(routes, NEIGHBOURS, relation, kind, *numbers, sign)

    def _add(
        self,
        routes: dict[Route, _Sums],
        source: str,
        relation: str | None,
        kind: str,
        slope: np.ndarray,
        deviation: np.ndarray,
        sizes: np.ndarray,
        sign: int,
    ) -> None:
        slope, deviation = self._features[kind].unprojected(np.stack([slope, deviation]))
        sums = routes[Route(source, relation, self._topics[kind])]
        sums.contributions += np.column_stack([slope * deviation, sizes[0]])
        sums.deviations += np.column_stack([sign * deviation, sizes[1]])
