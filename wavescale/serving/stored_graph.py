"""A store as a loaded run looks things up in it: ids, degrees and neighbours."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from wavescale.common.ascending import locate
from wavescale.common.compiling import repays_numba
from wavescale.common.threads import shared_property
from wavescale.datasets.tables.edges import PLAIN
from wavescale.datasets.tables.ids import IdLookup
from wavescale.datasets.typed.matching import TYPED
from wavescale.filters.graph import IN, OUT, Graph
from wavescale.filters.relations import TypedGraph
from wavescale.filters.schema import Relation, Schema, Step
from wavescale.store import Store
from wavescale.store.files import from_vector, map_table, pin
from wavescale.store.manifest import listed_files
from wavescale.store.mapped_rows import MappedRows

UNDIRECTED, OUTGOING, INCOMING = Step(-1, "both"), Step(-1, "forward"), Step(-1, "backward")
"""Steps along all edges among the target's nodes, whatever their relation."""


class StoredType:
    """The nodes of one type."""

    def __init__(self, store: Store, many_calls: bool) -> None:
        self.store, self._many_calls = store, many_calls

    @shared_property
    def _ids(self) -> IdLookup:
        if (file := self.store.manifest["ids"]) is None:
            return IdLookup(from_vector(np.arange(self.store.num_nodes)))
        values = map_table(self.store.base, file)["id"]
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        return IdLookup(values, hashed=self._many_calls or repays_numba(len(values)))

    @shared_property
    def _sources(self) -> np.ndarray:
        return self.store.order.sources()

    @shared_property
    def _x(self) -> MappedRows:
        return MappedRows(self.store, self.store.channels[:1], self._many_calls)

    def x(self, nodes: np.ndarray) -> np.ndarray:
        """Their own features, as stored."""
        return self._x(nodes)[:, 0]

    def lacking(self, nodes: np.ndarray) -> np.ndarray:
        """Those that have no stored rows."""
        if not self.store.groups:
            return nodes
        return nodes[:0] if self.store.complete else nodes[~locate(nodes, self.store.nodes)[1]]

    @property
    def id_type(self) -> pa.DataType:
        return self._ids.values.type

    def find(self, ids: pa.Array, exactly: bool = False) -> np.ndarray:
        """The node of each id, or −1."""
        indices = self._ids.find_exactly(ids) if exactly else self._ids.find(ids)
        return np.where(indices < 0, np.int64(-1), self.store.order.positions()[indices])

    def ids(self, nodes: np.ndarray) -> pa.Array:
        return self._ids.values.take(from_vector(self._sources[nodes]))


class StoredEdges:
    """One step's entries. Its near and far nodes begin at `starts` among those of `graph`."""

    def __init__(self, graph: Graph, starts: tuple[int, int] = (0, 0)) -> None:
        self.graph, (self._near, self._far) = graph, starts

    @shared_property
    def degree(self) -> np.ndarray:
        return self.graph.degree.numpy()[self._near :]

    @shared_property
    def _blocks(self) -> tuple[list[int], list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]]:
        blocks = list(self.graph)
        arrays = [
            (b.offsets.numpy(), b.columns.numpy(), None if b.weights is None else b.weights.numpy())
            for b in blocks
        ]
        return [block.start for block in blocks], arrays

    def neighbours(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """The far nodes, and their weights."""
        (starts, blocks), row = self._blocks, node + self._near
        at = bisect_right(starts, row) - 1
        offsets, columns, weights = blocks[at]
        entries = slice(*offsets[row - starts[at] : row - starts[at] + 2])
        far = columns[entries].astype(np.int64) - self._far
        if weights is None:
            return far, np.ones(len(far), np.float32)
        return far[weights[entries] > 0], weights[entries][weights[entries] > 0]


class StoredGraph:
    """A plain graph is a typed one with one type and one relation."""

    def __init__(self, store: Store, many_calls: bool) -> None:
        """With `many_calls`, ids are indexed, and the files stay readable if they are deleted."""
        self.store, self.typed = store, store.encoding["source"].get(TYPED)
        self.many_calls = many_calls
        self.sums_repeats: bool = store.manifest["settings"]["data"]["duplicates"] == "sum"
        files = listed_files([store.manifest, store.added]) if many_calls else ()
        self._pinned = pin(store.folder, files)
        plain = Schema(PLAIN[:1], (Relation(*PLAIN),))
        self.schema = Schema.load(self.typed["schema"]) if self.typed else plain
        self.target = self.schema.target
        stores = {self.target: store, **store.types}
        self.types = {kind: StoredType(own, many_calls) for kind, own in stores.items()}
        self._edges: dict[Step, StoredEdges] = {}

    def near(self, step: Step) -> str:
        return self.target if step.relation < 0 else self.schema.near(step)

    def far(self, step: Step) -> str:
        return self.target if step.relation < 0 else self.schema.far(step)

    @shared_property
    def whole(self) -> Graph:
        return self.store.graph()

    def edges(self, step: Step) -> StoredEdges:
        return self._edges.get(step) or self._edges.setdefault(step, self._open(step))

    def _open(self, step: Step) -> StoredEdges:
        if step == UNDIRECTED:
            return StoredEdges(self.whole)
        if step.relation < 0:
            graph = self.store.graph(directions=True)
            return StoredEdges(graph.neighbours(OUT if step == OUTGOING else IN))
        assert isinstance(self.whole, TypedGraph)
        head, _, tail, _ = self.schema.relations[step.relation]
        starts = 0, self.whole.counts[head] * (head != tail)
        return StoredEdges(
            self.whole.of_step(step)[0], starts[::-1] if step.way == "backward" else starts
        )


def directed_path(hops: Iterable[str]) -> tuple[Step, ...]:
    """From a node back to where a signal began that took these hops, each `i` or `o`."""
    return tuple(INCOMING if hop == "i" else OUTGOING for hop in hops)[::-1]
