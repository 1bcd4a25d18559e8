"""The compressed copy of an exact store's responses, which is kept inside that store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wavescale.common.errors import UnreadableError
from wavescale.common.progress import log
from wavescale.common.spans import spans
from wavescale.datasets.compression.algebra import project
from wavescale.datasets.compression.fitting import Fitting, Sampled, request_digest
from wavescale.datasets.compression.policy import may_compress
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.sparse_rows import BATCH_CELLS
from wavescale.executor import Executor
from wavescale.filters.bank import apply_bank, column_bytes
from wavescale.filters.graph import Graph
from wavescale.partitioning.added_channels import GroupPlan
from wavescale.partitioning.ownership import STORE
from wavescale.partitioning.spill import Spill
from wavescale.store.copies import COPY_FILE, copy_folder, open_copy
from wavescale.store.files import write_projection
from wavescale.store.manifest import FEATURES, listed_files, write_sealed
from wavescale.store.reader import Store

_WORKING_BYTES = 20 * BATCH_CELLS


def compress_store(
    store: Store,
    components: int | None,
    executor: Executor,
    memory: str | None = None,
    scratch: str | None = None,
) -> Store:
    """`store` with that many columns, or itself. None leaves it to the policy, and 0 is never."""
    if store.compressed or store.types or not may_compress(store.width("x"), components):
        return store
    shape = store.num_rows, store.width("x")
    fitting = Fitting(shape, partial(_sampled, store), store.fingerprint, components, memory)
    if copy := _finished(store, name := request_digest(components)):
        return copy
    if not fitting.width or fitting.projection is None:
        return store
    return _make_copy(store, name, fitting.projection, executor, memory, scratch)


def project_store(
    store: Store,
    projection: np.ndarray,
    executor: Executor,
    memory: str | None = None,
    scratch: str | None = None,
) -> Store:
    """The copy of the exact `store` that has this very projection."""
    wanted = digest(projection)
    for name in copy_folder(store).names():
        if (copy := _finished(store, name)) and copy.encoding["projection"] == wanted:
            return copy
    return _make_copy(store, wanted[:12], projection, executor, memory, scratch)


def _finished(store: Store, name: str) -> Store | None:
    with suppress(UnreadableError):  # One that has lost files is made again.
        return open_copy(store, name)
    return None


def _sampled(store: Store, wanted: np.ndarray) -> Sampled:
    """Rows are counted in the source's order, so that the sample is the one that it would give."""
    nodes = store.nodes[np.argsort(store.source_order(store.nodes))[wanted]]
    order = np.argsort(nodes)
    for span in spans(len(order), _rows_a_read(store)):
        places = order[span.start : span.stop]
        yield places, store.true_values(["x"], nodes[places])[:, 0].numpy()


def _rows_a_read(store: Store) -> int:
    return max(BATCH_CELLS // store.width("x"), 1)


def _make_copy(
    store: Store,
    name: str,
    projection: np.ndarray,
    executor: Executor,
    memory: str | None,
    scratch: str | None,
) -> Store:
    folder, width = copy_folder(store) / name, projection.shape[1]
    with STORE.locked(folder, scratch):
        if copy := _finished(store, name):
            return copy
        log.info("Compressing the %s columns of %s to %d", store.width("x"), store.location, width)
        for file in listed_files(store.manifest["rows"]):
            (store.folder / file["path"]).copy_to(folder / file["path"])
        plan = GroupPlan(
            Store(folder, store.manifest, base=store.base),
            list(store.kinds),
            width,
            executor,
            memory,
            scratch,
            bytes_per_column=4 * store.num_rows
            + column_bytes(store.bank, store.num_rows, store.num_rows) * store.complete,
            fixed_bytes=_WORKING_BYTES + projection.nbytes,
            directions=bool(store.bank.directed),
        )
        with plan.attempt(digest(projection)) as attempt:
            projected = _Projected(store, width, attempt.spill)
            put = partial(projected.put, projection)
            attempt.run("compression", executor, put, projected.pieces(), 1)
            content = {
                "features": plan.compute(attempt, FEATURES, projected),
                "projection": write_projection(folder, projection),
                "encoding": store.encoding | {"projection": digest(projection)},
            }
            write_sealed(folder, COPY_FILE, content)
    copy = open_copy(store, name)
    assert copy
    return copy


@dataclass(frozen=True)
class _Projected:
    """Projected rows wait in the spill, from which the workers take blocks of columns."""

    exact: Store
    width: int
    spill: Spill

    @property
    def _filters(self) -> bool:
        """Where every node is stored, filtering the narrow `x` beats reading the wide channels."""
        return self.exact.complete and not self.exact.schema

    @property
    def channels(self) -> list[str]:
        return ["x"] if self._filters else list(self.exact.kinds)

    @property
    def spans(self) -> list[range]:
        return spans(self.exact.num_rows, max(BATCH_CELLS // self.width, 1))

    def pieces(self) -> list[tuple[str, range]]:
        return [(channel, span) for span in self.spans for channel in self.channels]

    def put(self, projection: np.ndarray, piece: tuple[str, range]) -> None:
        (channel, span), store = piece, self.exact
        if self.spill.has(name := f"projected-{channel}-{span.start}"):
            return
        parts = (span[part.start : part.stop] for part in spans(len(span), _rows_a_read(store)))
        wide = (store.true_values([channel], store.nodes_at(part))[:, 0] for part in parts)
        self.spill.put(name, np.concatenate([project(rows.numpy(), projection) for rows in wide]))

    def __call__(
        self, graph: Graph, columns: range, rows: Tensor | None
    ) -> Iterator[tuple[str, Tensor]]:
        blocks = ((name, self._get(name, columns).to(graph.device)) for name in self.channels)
        if self._filters:
            return apply_bank(graph, next(blocks)[1], self.exact.bank, reuse=True)
        return blocks

    def _get(self, channel: str, columns: range) -> Tensor:
        block = np.empty((self.exact.num_rows, len(columns)), np.float32)
        for span in self.spans:
            name, size = f"projected-{channel}-{span.start}", len(span) * self.width
            piece = self.spill.get(name, np.float32, 0, size).reshape(len(span), -1)
            block[span.start : span.stop] = piece[:, columns.start : columns.stop]
        return torch.from_numpy(block)
