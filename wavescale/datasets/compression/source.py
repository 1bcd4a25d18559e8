"""A source whose features are another's, normalised and then projected."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from wavescale.datasets.compression.algebra import project
from wavescale.datasets.compression.fitting import Fitting, Sampled, request_digest
from wavescale.datasets.delegating import Delegating
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Fragment
from wavescale.datasets.moments import Moments, standardise
from wavescale.datasets.source import GraphShape, Source
from wavescale.datasets.sparse_rows import BATCH_CELLS, Rows, compact, normalise_rows


def compressed(source: Source, components: int | None, memory: str | None = None) -> Source:
    """`source` with that many columns, or itself. None leaves it to the policy, and 0 is never."""
    if not ((related := source.related) and related.types):
        return _compressed(source, components, memory, False)
    source = _with_types(source, lambda _, own: _compressed(own, related.components, memory, True))
    return _compressed(source, related.components, memory, True)


def _compressed(source: Source, components: int | None, memory: str | None, narrow: bool) -> Source:
    features = _Normalised(source, source.normalize)
    shape = source.shape.nodes, source.shape.features
    fingerprint = digest(source.graph_fingerprint(), source.normalize) if components is None else ""
    fitting = Fitting(shape, features.sampled, fingerprint, components, memory, narrow)
    return CompressedSource(features, fitting) if fitting.width else source


def projected(source: Source, components: int, memory: str | None) -> "CompressedSource":
    """`source` normalised, with at most that many columns; 0 keeps them all."""
    if isinstance(result := _compressed(source, components, memory, False), CompressedSource):
        return result
    kept = np.eye(source.shape.features, dtype=np.float32)
    return CompressedSource(_Normalised(source, source.normalize), kept)


def compressed_like(
    source: Source,
    encoding: dict[str, Any],
    projection: np.ndarray | None,
    by_type: Mapping[str, np.ndarray] | None = None,
) -> Source:
    """`source` as the store or run that has this `encoding` and `projection` reads it.

    `by_type` has the projections of the other node types.
    """
    if by_type:
        source = _with_types(
            source,
            lambda kind, own: compressed_like(own, encoding["types"][kind], by_type.get(kind)),
        )
    if projection is None:
        return source
    features = _Normalised(source, encoding["normalize"])
    features.moments = encoding["moments"]
    return CompressedSource(features, projection)


def _with_types(source: Source, changed: Callable[[str, Source], Source]) -> Source:
    related, source = source.related, copy.copy(source)
    assert related
    types = {kind: changed(kind, own) for kind, own in related.types.items()}
    source.related = replace(related, types=types)
    return source


class _Normalised:
    def __init__(self, source: Source, normalize: str) -> None:
        self.source, self.normalize = source, normalize

    @cached_property
    def moments(self) -> dict[str, list[float]] | None:
        if self.normalize != "standard":
            return None
        batches = self.source.dense_feature_batches()
        return sum(map(Moments.of, batches), Moments()).saved()

    def __iter__(self) -> Iterator[Rows]:
        if self.moments:  # Centring leaves nothing sparse.
            centre, scale = (np.array(self.moments[key]) for key in ("mean", "deviation"))
            for rows in self.source.dense_feature_batches():
                yield standardise(rows, centre, scale).astype(np.float32)
            return
        for rows in self.source.feature_batches():
            if self.normalize == "row":
                normalise_rows(rows := compact(rows))
            yield rows

    def sampled(self, wanted: np.ndarray) -> Sampled:
        start = 0
        for rows in self:
            places = np.arange(*np.searchsorted(wanted, [start, start + rows.shape[0]]))
            yield places, rows[wanted[places] - start]
            start += rows.shape[0]


class CompressedSource(Delegating):
    """Unlike those of other sources, its features come with `normalize` already applied."""

    def __init__(self, features: _Normalised, projection: Fitting | np.ndarray) -> None:
        super().__init__(features.source)
        self.normalize, self._features = features.normalize, features
        if isinstance(projection, Fitting):
            self._fitting, width = projection, projection.width
            request = {"compression": request_digest(projection.components)}
        else:
            self.projection, width, request = projection, projection.shape[1], {}
        self.settings: dict[str, Any] = {"components": width, **request}
        """What a store's settings say of the projection."""

    def __getstate__(self) -> dict[str, Any]:
        """Workers get the projected features from the spill."""
        return {k: v for k, v in vars(self).items() if k not in ("projection", "_fitting")}

    @cached_property
    def projection(self) -> np.ndarray:
        assert self._fitting.projection is not None
        return self._fitting.projection

    @property
    def moments(self) -> dict[str, list[float]] | None:
        return self._features.moments

    @property
    def shape(self) -> GraphShape:
        return replace(self.inner.shape, features=self.settings["components"])

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return [Fragment(range(self.shape.nodes), self._projected)]

    def _projected(self) -> Iterator[np.ndarray]:
        return (project(rows, self.projection) for rows in self._features)

    def working_bytes(self) -> int:
        projection = 4 * self.inner.shape.features * self.shape.features
        batch = min(BATCH_CELLS, self.shape.nodes * self.inner.shape.features)
        return self.inner.working_bytes() + 2 * projection + 16 * batch
