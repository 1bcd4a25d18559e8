"""Reading the features once, normalising them, and handing them out by blocks of columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import UserError
from wavescale.common.gpu_memory import upload, upload_into
from wavescale.common.progress import Progress
from wavescale.common.spans import spans
from wavescale.common.threads import ordered_map, read_ahead
from wavescale.datasets import CompressedSource, RandomAccessSource, Source
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Fragment, read_rows
from wavescale.datasets.moments import Moments, standardise
from wavescale.datasets.sharing import repays_sharing
from wavescale.datasets.sparse_rows import normalise_rows
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig, ChannelKind
from wavescale.filters.graph import IN, OUT
from wavescale.filters.schema import channel_kinds
from wavescale.partitioning.attempt import Attempt
from wavescale.store.reader import Store

AHEAD = 2
"""Pieces that are written or fetched while another is being worked on."""

type Runner = Callable[[Sequence[Callable[[], Any]]], list[Any]]
"""From picklable jobs to their results."""


def feature_count(source: Source, bank: BankConfig) -> int:
    """The stored columns. Node types that have fewer than the widest are padded with zeros."""
    others = source.related.types.values() if source.related else ()
    widest = max(each.shape.features for each in (source, *others))
    return widest or (6 if bank.directed else 4)


def stored_kinds(source: Source, bank: BankConfig) -> dict[str, ChannelKind]:
    return channel_kinds(bank, source.related.schema if source.related else None)


def _degrees(store: Store) -> np.ndarray:
    """Each node's degree, and with directed channels its in- and out-degree, in source order."""
    graph = store.graph(directions=bool(store.bank.directed))
    directed = [graph.neighbours(IN), graph.neighbours(OUT)] if store.bank.directed else []
    return np.stack([view.degree.numpy() for view in (graph, *directed)], 1)[
        store.order.positions()
    ]


def structural_features(degrees: np.ndarray) -> np.ndarray:
    """1, log(1 + d), its square and (1 + d)^-½ for the degree d; log(1 + d) for any others."""
    logarithm, *others = np.log1p(degrees.T, dtype=np.float64)
    columns = np.ones_like(logarithm), logarithm, logarithm**2, np.exp(-logarithm / 2), *others
    return np.stack(columns, 1, dtype=np.float32)


@dataclass
class FeaturePieces:
    """Pieces of rows, spilled as tiles of columns: gzip and npz cannot be read by column."""

    attempt: Attempt
    source: Source
    columns: int
    rows: int
    """Of a piece."""
    tile: int
    like: dict[str, Any] | None
    """The encoding to repeat, for another snapshot of a graph."""
    scope: str = ""
    """Tells the work of several node types in one attempt apart."""

    @property
    def normalize(self) -> str:
        """What is still to be applied."""
        if isinstance(self.source, CompressedSource):
            return "none"
        return self.like["normalize"] if self.like else self.source.normalize

    @property
    def direct(self) -> bool:
        """Whether any block can be had from the source itself."""
        plain = self.source.shape.features > 0 and self.normalize == "none"
        return plain and isinstance(self.source, RandomAccessSource)

    def __post_init__(self) -> None:
        nodes = self.source.shape.nodes
        pieces = [span for fragment in self._fragments() for span in fragment.pieces(self.rows)]
        self.spans = pieces or spans(nodes, self.rows)

    def _fragments(self) -> list[Fragment[np.ndarray]]:
        return self.source.feature_fragments(self.rows) if self.source.shape.features else []

    def is_shared(self, executor: Executor) -> bool:
        """Whether the workers had better read the features."""
        if isinstance(self.source, RandomAccessSource):
            return False
        values = self.source.shape.nodes * self.columns
        return repays_sharing(executor, len(self._fragments()), values)

    def load(self, store: Store | None = None, run: Runner | None = None) -> None:
        """Spill the pieces unless they are there. Structural features need the `store`'s graph."""
        if self.direct or not (self.source.shape.features or store):
            return
        receipt, spill = self.attempt.receipt(f"{self.scope}features"), self.attempt.spill
        if receipt and spill.names() >= {self._name(receipt["tile"], s) for s in self.spans}:
            self.tile = receipt["tile"]
            return
        if run:
            jobs = [partial(self._spill_fragment, fragment) for fragment in self._fragments()]
            each: Iterable[Moments] = chain.from_iterable(run(jobs))
        elif store is None or self.source.shape.features:
            each = self._spill_all(read_rows(self._fragments(), self.spans))
        else:
            degrees = _degrees(store)
            each = self._spill_all(
                structural_features(degrees[s.start : s.stop]) for s in self.spans
            )
        total = sum(each, Moments())
        moments = total.saved() if self.normalize == "standard" else None
        self.attempt.record(f"{self.scope}features", {"tile": self.tile, "moments": moments})

    def discard(self) -> None:
        self.attempt.spill.drop(self._name(self.tile, span) for span in self.spans)

    def encoding(self) -> dict[str, Any]:
        """Everything that turns the source's columns into `x`."""
        if self.like:
            return self.like
        source, receipt = self.source, self.attempt.receipt(f"{self.scope}features")
        encoding = {
            "source": source.encoding(),
            "features": _encoded_columns(source),
            "normalize": source.normalize,
            "moments": receipt and receipt["moments"],
        }
        if isinstance(source, CompressedSource):
            encoding |= {"moments": source.moments, "projection": digest(source.projection)}
        return encoding

    def _spill_all(self, pieces: Iterable[np.ndarray]) -> Iterator[Moments]:
        with Progress("Reading features", self.source.shape.nodes, "node") as progress:
            written = ordered_map(self._put, zip(self.spans, pieces, strict=True), AHEAD)
            for span, moments in zip(self.spans, written, strict=True):
                progress.advance(len(span))
                yield moments

    def _spill_fragment(self, fragment: Fragment[np.ndarray]) -> list[Moments]:
        own = fragment.pieces(self.rows)
        pieces = zip(own, read_rows([fragment], own), strict=True)
        return list(ordered_map(self._put, pieces, AHEAD))

    def _put(self, item: tuple[range, np.ndarray]) -> Moments:
        span, piece = item
        moments = Moments.of(piece) if self.normalize == "standard" else Moments()
        if self.normalize == "row":
            normalise_rows(piece)
        if self.tile < self.columns:
            tiled = np.empty(piece.size, np.float32)
            for tile in spans(self.columns, self.tile):
                target = tiled[tile.start * len(span) : tile.stop * len(span)]
                target.reshape(len(span), -1)[:] = piece[:, tile.start : tile.stop]
            piece = tiled
        self.attempt.spill.put(self._name(self.tile, span), piece)
        return moments

    def fill(self, store: Store, columns: range, x: Tensor) -> Tensor:
        """Fill the float32 `x`, [n, len(columns)], in the store's order."""
        if columns.stop > self.columns:
            own = range(columns.start, max(columns.start, self.columns))
            x[:, len(own) :] = 0
            if own:
                self.fill(store, own, x[:, : len(own)])
            return x
        if self.direct:
            parts = spans(store.num_nodes, self.rows * self.columns // len(columns))
            fetched = read_ahead(map(partial(self._fetch, store, columns), parts), AHEAD)
            for span, values in zip(parts, fetched, strict=True):
                upload_into(x[span.start : span.stop], values)
            return x
        positions = torch.from_numpy(store.order.positions())
        moments = store.encoding["moments"] if self.normalize == "standard" else None
        tiles = ordered_map(partial(self._get, columns, moments), self.spans, AHEAD)
        for span, values in zip(self.spans, tiles, strict=True):
            places = upload(positions[span.start : span.stop], x.device).long()
            x.index_copy_(0, places, upload(values, x.device))
        return x

    def _fetch(self, store: Store, columns: range, span: range) -> Tensor:
        assert isinstance(self.source, RandomAccessSource)
        nodes = store.order.sources()[span.start : span.stop]
        return torch.from_numpy(
            self.source.feature_block(nodes, slice(columns.start, columns.stop))
        )

    def _get(self, columns: range, moments: dict[str, list[float]] | None, span: range) -> Tensor:
        parts = []
        for first in range(columns.start // self.tile * self.tile, columns.stop, self.tile):
            start, stop = first * len(span), min(first + self.tile, self.columns) * len(span)
            tile = self.attempt.spill.get(self._name(self.tile, span), np.float32, start, stop)
            inside = slice(max(columns.start - first, 0), columns.stop - first)
            parts.append(tile.reshape(len(span), -1)[:, inside])
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
        if moments:
            own = slice(columns.start, columns.stop)
            centre, scale = moments["mean"][own], moments["deviation"][own]
            values = standardise(values, centre, scale).astype(np.float32)
        return torch.from_numpy(values)

    def _name(self, tile: int, span: range) -> str:
        return f"{self.scope}features-{tile}-{span.start}-{span.stop}"


def same_encoding(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Equal but for float64's rounding of the moments, which depends on the release."""
    if not (first["moments"] and second["moments"]):
        return first == second
    if first | {"moments": None} != second | {"moments": None}:
        return False
    ours, theirs = ([m["mean"], m["deviation"]] for m in (first["moments"], second["moments"]))
    return np.allclose(ours, theirs, rtol=1e-12, atol=1e-12 * np.array(theirs[1]))


def _encoded_columns(source: Source) -> int:
    return (source.inner if isinstance(source, CompressedSource) else source).shape.features


def check_like(source: Source, like: dict[str, Any] | None, name: str | None = None) -> None:
    for kind, own in source.related.types.items() if like and source.related else ():
        check_like(own, like and like["types"][kind], f"The type {kind}")
    if like and like["features"] != (columns := _encoded_columns(source)):
        raise UserError(
            f"{name or source.name} has {columns} feature columns, but the graph that the "
            f"model was trained on has {like['features']}."
        )
