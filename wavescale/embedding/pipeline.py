"""From a stored graph to its vectors, by turns of hops on columns and of algebra on rows.

1. Random columns are smoothed, scaled to unit rows and whitened, `ROUNDS` times. This is subspace
   iteration towards the smoothest signals, in which no small cluster can claim a dimension.
2. They are smoothed once more, which gives the smoother directions more weight.
3. The features, if there are any, are smoothed too, and both are projected together.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import NoRoomError
from wavescale.common.gpu_memory import upload_into
from wavescale.datasets import Source
from wavescale.datasets.compression.algebra import one_blas_thread
from wavescale.embedding.algebra import Whitening, joint_projection, products, unit_rows
from wavescale.embedding.noise import noise
from wavescale.embedding.row_passes import ByColumns, BySource, RowPasses
from wavescale.embedding.smoothing import CHANNEL, Smoothing
from wavescale.executor import Executor
from wavescale.partitioning import propagation
from wavescale.partitioning.added_channels import GroupPlan
from wavescale.partitioning.attempt import Attempt, spill_folder
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.partitioning.ownership import clear_abandoned
from wavescale.partitioning.plan import disk_shortage
from wavescale.partitioning.propagation import Propagation
from wavescale.store.order import NodeOrder
from wavescale.store.reader import Store

ROUNDS = 6
LAST_SMOOTHINGS = 2
OWN_SHARE = 0.15
"""Of a node's own features, added to their smoothed values."""
VERSION = 1
"""Raise it with any change to the vectors, so that no earlier release's work is continued."""


@contextmanager
def node_vectors(
    store: Store,
    features: Source,
    dimensions: int,
    seed: int,
    executor: Executor,
    memory: str | None = None,
    scratch: str | None = None,
) -> Iterator[BySource]:
    """Unit rows for a float32 store's nodes. An interrupted call is continued by the next."""
    nodes, width, held = store.num_nodes, features.shape.features, features.working_bytes()
    spills = spill_folder(store.folder, scratch, executor)
    if shortage := disk_shortage(store.folder, 0, spills, 8 * nodes * (dimensions + width)):
        raise NoRoomError(f"{shortage} Free some, lower dimensions=, or set another scratch=.")
    costs = Smoothing.column_bytes(nodes), held * (executor.device == "cpu")
    plan = GroupPlan(store, [CHANNEL], dimensions, executor, memory, scratch, *costs)
    passes = RowPasses(nodes, dimensions + width, executor, plan.capacity)
    least = held + (passes.least_bytes + 8 * nodes) * executor.workers_per_host
    remedies = "lower dimensions=", *["lower data.components"] * bool(width)
    plan.capacity.require(least, f"Embedding {store.name}", *remedies)
    key = VERSION, store.fingerprint, features.graph_fingerprint(), dimensions, seed
    with plan.attempt(key) as attempt:
        clear_abandoned(attempt, spills)
        # Continued work must not trade a round that is on disk for one that is only in memory.
        spare = 0 if attempt.spill.names() else attempt.spill.hold - passes.bytes
        attempt.spill.limit(max(spare, 0))
        yield _Pipeline(attempt, plan, passes, features, seed).run()


@dataclass(frozen=True)
class _Rows:
    """What the workers read by pieces: smoothed columns, whitened and scaled, and the features."""

    smoothed: Propagation
    whitening: Whitening | None
    """Of the columns before they were smoothed. It commutes with the hops, which saves a pass."""
    features: Propagation | None = None

    def __call__(self, piece: range) -> np.ndarray:
        rows = self.smoothed.read(CHANNEL, piece)
        rows = unit_rows(self.whitening(rows) if self.whitening else rows.copy())
        return np.hstack([rows, self.features.read(CHANNEL, piece)]) if self.features else rows


@dataclass
class _Pipeline:
    attempt: Attempt
    plan: GroupPlan
    passes: RowPasses
    features: Source
    seed: int
    _started: float = field(default_factory=time.monotonic)

    def run(self) -> BySource:
        attempt, store, passes = self.attempt, self.plan.store, self.passes
        features = self._smoothed_features()  # First, so that a fault in them is found early.
        for index in range(self._finished_rounds(), ROUNDS):
            rows = _Rows(*self._smoothed(index))
            work = partial(_keep_round, rows, self._round(index + 1))
            attempt.spill.put(f"totals-{index + 1}", passes.run(attempt, "whitening", work))
            rows.smoothed.discard()
            attempt.spill.drop(self._round(index).arrays())
        rows, projection = _Rows(*self._smoothed(ROUNDS), features), None
        if features:
            totals = passes.run(attempt, "joining", partial(_products_of, rows))
            with one_blas_thread():
                projection = joint_projection(totals, self.plan.width, self.seed)
        attempt.spill.drop(self._round(ROUNDS).arrays())
        vectors = BySource(attempt.spill, "vectors", passes.pieces, self.plan.width, store.order)
        passes.run(attempt, "sorting", partial(_keep_vectors, rows, projection, vectors))
        return vectors

    def _round(self, count: int) -> ByColumns:
        """The unit rows after that many rounds."""
        return ByColumns(self.attempt.spill, f"round-{count}", self.passes.pieces, self.plan.width)

    def _finished_rounds(self) -> int:
        present = self.attempt.spill.names()
        for count in range(ROUNDS, 0, -1):
            needed = self._round(count).arrays() if self._responses(count).pending() else []
            if present.issuperset([f"totals-{count}", *needed]):
                return count
        return 0

    def _responses(self, rounds: int) -> Propagation:
        return self.plan.propagation(self.attempt, f"round-{rounds}")

    def _smoothed(self, rounds: int) -> tuple[Propagation, Whitening | None]:
        """The columns after that many rounds, smoothed, and the whitening that they still need."""
        responses, stage = self._responses(rounds), f"smoothing {rounds + 1} of {ROUNDS + 1}"
        if not rounds:
            fill = partial(_fill_noise, self.plan.store.order, self.passes.pieces, self.seed)
            return self._propagate(responses, Smoothing(fill), stage), None
        size = self.plan.width + 1
        totals = self.attempt.spill.get(f"totals-{rounds}", np.float64, 0, size**2)
        with one_blas_thread():
            whitening = Whitening.of(totals.reshape(size, size))
        smoothing = Smoothing(self._round(rounds).fill, LAST_SMOOTHINGS if rounds == ROUNDS else 1)
        return self._propagate(responses, smoothing, stage), whitening

    def _smoothed_features(self) -> Propagation | None:
        if not (width := self.features.shape.features):
            return None
        responses = self.plan.propagation(self.attempt, "features", width)
        sizes = width, self.passes.rows, responses.plan.width
        pieces = FeaturePieces(self.attempt, self.features, *sizes, None)
        if responses.pending():
            with self.attempt.stage("reading"):
                pieces.load()
        smoothing = Smoothing(partial(pieces.fill, self.plan.store), own=OWN_SHARE)
        self._propagate(responses, smoothing, "smoothing the features")
        pieces.discard()
        return responses

    def _propagate(self, responses: Propagation, smoothing: Smoothing, stage: str) -> Propagation:
        self.plan.propagate(responses, smoothing, stage)
        if time.monotonic() - self._started > propagation.SECONDS_AT_RISK:
            self.attempt.spill.limit(0)  # From now on, all that is finished outlives a kill.
        return responses


def _fill_noise(
    order: NodeOrder, pieces: list[range], seed: int, columns: range, x: Tensor
) -> None:
    for piece in pieces:
        values = noise(seed, order.sources()[piece.start : piece.stop], columns)
        upload_into(x[piece.start : piece.stop], torch.from_numpy(values))


def _keep_round(rows: _Rows, kept: ByColumns, piece: range) -> np.ndarray:
    kept.put(piece, values := rows(piece))
    return products(values)


def _products_of(rows: _Rows, piece: range) -> np.ndarray:
    return products(rows(piece))


def _keep_vectors(rows: _Rows, projection: np.ndarray | None, kept: BySource, piece: range) -> int:
    kept.put(piece, rows(piece) if projection is None else unit_rows(rows(piece) @ projection))
    return len(piece)
