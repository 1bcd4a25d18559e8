"""From a stored graph to its vectors, by turns of hops on columns and of algebra on rows.

1. Random columns are smoothed, scaled to unit rows and whitened, `ROUNDS` times. This is subspace
   iteration towards the smoothest signals, in which no small cluster can claim a dimension.
2. They are smoothed once more, which gives the smoother directions more weight.
3. Other random columns, after short walks, add what tells nearby nodes apart.
4. The features, if there are any, are smoothed too, and both are projected together.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import NoRoomError
from wavescale.common.gpu_memory import upload_into
from wavescale.common.spans import slices
from wavescale.datasets import Source
from wavescale.datasets.compression.algebra import one_blas_thread
from wavescale.embedding.algebra import Whitening, joint_projection, products, unit_rows
from wavescale.embedding.noise import noise
from wavescale.embedding.row_passes import ByColumns, BySource, RowPasses
from wavescale.embedding.smoothing import CHANNEL, LOW_PASS, SHORT_WALKS, Smoothing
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
_VALUES_AT_ONCE = 1 << 20
_BEYOND_SEEDS = 1 << 31


@contextmanager
def node_vectors(
    store: Store,
    features: Source,
    dimensions: int,
    detail: float,
    seed: int,
    executor: Executor,
    memory: str | None = None,
    scratch: str | None = None,
) -> Iterator[BySource]:
    """Unit rows for a float32 store's nodes. An interrupted call is continued by the next."""
    nodes, width, held = store.num_nodes, features.shape.features, features.working_bytes()
    spills = spill_folder(store.folder, scratch, executor)
    if shortage := disk_shortage(store.folder, 0, spills, 4 * nodes * (4 * dimensions + 2 * width)):
        raise NoRoomError(f"{shortage} Free some, lower dimensions=, or set another scratch=.")
    costs = Smoothing.column_bytes(nodes), held * (executor.device == "cpu")
    plan = GroupPlan(store, [CHANNEL], dimensions, executor, memory, scratch, *costs)
    passes = RowPasses(nodes, dimensions + width, executor, plan.capacity)
    least = held + (passes.least_bytes + 8 * nodes) * executor.workers_per_host
    remedies = "lower dimensions=", *["lower data.components"] * bool(width)
    plan.capacity.require(least, f"Embedding {store.name}", *remedies)
    key = VERSION, store.fingerprint, features.graph_fingerprint(), dimensions, detail, seed
    with plan.attempt(key) as attempt:
        clear_abandoned(attempt, spills)
        attempt.spill.limit(max(attempt.spill.hold - passes.bytes, 0))
        yield _Pipeline(attempt, plan, passes, features, detail, seed).run()


@dataclass(frozen=True)
class _Rows:
    """What the workers read by pieces: smoothed columns, whitened and scaled, and the features."""

    smoothed: Propagation
    whitening: Whitening | None
    """Of the columns before they were smoothed. It commutes with the hops, which saves a pass."""
    walks: Propagation | None = None
    detail: float = 0.0
    """The length at which the rows of `walks` are added."""
    features: Propagation | None = None

    def __call__(self, piece: range) -> Iterator[np.ndarray]:
        """In batches that the allocator can reuse, where a large piece would fault its pages in."""
        width = self.smoothed.width + (self.features.width if self.features else 0)
        for part in slices(len(piece), max(_VALUES_AT_ONCE // width, 1)):
            rows = self.smoothed.read(CHANNEL, piece[part])
            rows = unit_rows(self.whitening(rows) if self.whitening else rows.copy())
            if self.walks:
                rows += self.detail * unit_rows(self.walks.read(CHANNEL, piece[part]).copy())
                unit_rows(rows)
            if self.features:
                rows = np.hstack([rows, self.features.read(CHANNEL, piece[part])])
            yield rows


@dataclass
class _Pipeline:
    attempt: Attempt
    plan: GroupPlan
    passes: RowPasses
    features: Source
    detail: float
    seed: int
    _secured: int = 0
    """The last round that is on disk, where it outlives a kill."""
    _secured_at: float = field(default_factory=time.monotonic)

    def run(self) -> BySource:
        attempt, store, passes = self.attempt, self.plan.store, self.passes
        self._secured = self._finished_rounds()
        features = self._smoothed_features()  # First, so that a fault in them is found early.
        self._checkpoint(self._secured)
        for done in range(self._secured, ROUNDS):
            rows = _Rows(*self._smoothed(done))
            work = partial(_keep_round, rows, self._round(done + 1))
            attempt.spill.put(f"totals-{done + 1}", passes.run(attempt, "whitening", work))
            rows.smoothed.discard()
            self._checkpoint(done + 1)
        smoothed = self._smoothed(ROUNDS)
        self._checkpoint(self._secured)
        rows, projection = _Rows(*smoothed, self._walks(), self.detail, features), None
        if features:
            totals = passes.run(attempt, "joining", partial(_products_of, rows))
            with one_blas_thread():
                projection = joint_projection(totals, self.plan.width, self.seed)
        vectors = BySource(attempt.spill, "vectors", passes.pieces, self.plan.width, store.order)
        passes.run(attempt, "sorting", partial(_keep_vectors, rows, projection, vectors))
        return vectors

    def _round(self, count: int) -> ByColumns:
        """The unit rows after that many rounds."""
        return ByColumns(self.attempt.spill, f"round-{count}", self.passes.pieces, self.plan.width)

    def _finished_rounds(self) -> int:
        present = self.attempt.spill.names()
        for count in range(ROUNDS, 0, -1):
            if present.issuperset([f"totals-{count}", *self._round(count).arrays()]):
                return count
        return 0

    def _checkpoint(self, rounds: int) -> None:
        """Move what is in memory to disk if much time is at risk, and drop the round before."""
        spill = self.attempt.spill
        if spill.held and time.monotonic() - self._secured_at < propagation.SECONDS_AT_RISK:
            return
        spill.persist(spill.names())
        if rounds > self._secured:
            spill.drop(self._round(self._secured).arrays())
        self._secured, self._secured_at = rounds, time.monotonic()

    def _smoothed(self, rounds: int) -> tuple[Propagation, Whitening | None]:
        """The columns after that many rounds, smoothed, and the whitening that they still need."""
        attempt, size = self.attempt, self.plan.width + 1
        responses, whitening = self.plan.propagation(attempt, f"round-{rounds}"), None
        if rounds:
            totals = attempt.spill.get(f"totals-{rounds}", np.float64, 0, size**2)
            with one_blas_thread():
                whitening = Whitening.of(totals.reshape(size, size))
            times = LAST_SMOOTHINGS if rounds == ROUNDS else 1
            smoothing = Smoothing(self._round(rounds).fill, LOW_PASS * times)
        else:
            smoothing = Smoothing(self._noise(self.seed))
        self.plan.propagate(responses, smoothing, f"smoothing {rounds + 1} of {ROUNDS + 1}")
        if rounds != self._secured:
            attempt.spill.drop(self._round(rounds).arrays())
        return responses, whitening

    def _noise(self, seed: int) -> Callable[[range, Tensor], None]:
        return partial(_fill_noise, self.plan.store.order, self.passes.pieces, seed)

    def _walks(self) -> Propagation | None:
        if not self.detail:
            return None
        responses = self.plan.propagation(self.attempt, "walks")
        smoothing = Smoothing(self._noise(self.seed + _BEYOND_SEEDS), SHORT_WALKS)
        self.plan.propagate(responses, smoothing, "short walks")
        return responses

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
        self.plan.propagate(responses, smoothing, "smoothing the features")
        pieces.discard()
        return responses


def _fill_noise(
    order: NodeOrder, pieces: list[range], seed: int, columns: range, x: Tensor
) -> None:
    for piece in pieces:
        values = noise(seed, order.sources()[piece.start : piece.stop], columns)
        upload_into(x[piece.start : piece.stop], torch.from_numpy(values))


def _keep_round(rows: _Rows, kept: ByColumns, piece: range) -> np.ndarray:
    totals = np.zeros((kept.width + 1,) * 2)

    def summed(batch: np.ndarray) -> np.ndarray:
        totals[:] += products(batch)
        return batch

    kept.put(piece, map(summed, rows(piece)))
    return totals


def _products_of(rows: _Rows, piece: range) -> np.ndarray | int:
    return sum(map(products, rows(piece)))


def _keep_vectors(rows: _Rows, projection: np.ndarray | None, kept: BySource, piece: range) -> int:
    kept.put(
        piece, (own if projection is None else unit_rows(own @ projection) for own in rows(piece))
    )
    return len(piece)
