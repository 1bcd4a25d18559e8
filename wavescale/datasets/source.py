"""The streaming interface behind which every kind of graph is read.

Nodes are numbered 0 … n − 1 in the source's own order. Opening a source is cheap. Its shape and
fingerprints may take passes over its files, but are remembered for large ones, so that a cached
store is found without reading the graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wavescale.common.options import require, require_choice
from wavescale.common.spans import spans
from wavescale.datasets.fingerprints import File
from wavescale.datasets.fragments import Edges, Fragment, read_edges, read_rows
from wavescale.datasets.sparse_rows import BATCH_CELLS, Rows, dense_batches
from wavescale.filters.schema import Schema

NO_SPLIT, TRAIN, VALID, TEST = range(4)
PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}


@dataclass(frozen=True)
class GraphShape:
    nodes: int
    edges: int
    """Edges as listed, before symmetrising and removing repeats."""
    features: int
    """Columns after encoding; 0 for a graph without features."""
    weighted: bool


@dataclass(frozen=True)
class Task:
    kind: str
    """`multiclass` (binary too), `multilabel` or `regression`."""
    outputs: int
    """Classes, binary tasks or regression targets."""
    metric: str
    """One of `data.metric`'s values."""
    names: list[Any]
    """The user's own name or value for each output."""
    evaluator: str | None = None
    """The dataset whose OGB evaluator gives the final score."""
    rare: int | None = None
    """Of two classes, the one that few nodes have. It counts as the positive one."""
    offset: list[float] | None = None
    """What is taken off targets that lie far from zero, so that float32 can tell them apart."""

    def saved(self) -> dict[str, Any]:
        """As JSON, without the unset fields that format 1 lacks: fingerprints include it."""
        optional = ("rare", "offset")
        return {k: v for k, v in vars(self).items() if v is not None or k not in optional}


@dataclass(frozen=True)
class Labels:
    """The nodes that have a label, ascending, with every split of the dataset."""

    task: Task
    nodes: np.ndarray
    """int64 [m]."""
    values: np.ndarray
    """Class indices, int64 [m]; for other tasks float32 [m, outputs], NaN where missing.

    They are float64 if the task has an offset.
    """
    splits: np.ndarray
    """int8 [splits, m], each one of NO_SPLIT, TRAIN, VALID and TEST."""
    drawn: bool = False
    """Whether the source has no split, so that this one is Wavescale's."""

    def part(self, name: str, split: int) -> "Examples":
        """The `train`, `valid` or `test` nodes of one of the splits."""
        require_choice("split", name, PARTS)
        last = len(self.splits) - 1
        require("data.split", split, 0 <= split <= last, f"one of the splits 0 to {last}")
        rows = self.splits[split] == PARTS[name]
        return Examples(self.nodes[rows], self.values[rows])


class Examples(NamedTuple):
    """Some nodes with their labels, in the forms of `Labels`."""

    nodes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Related:
    """What a typed graph has beyond the target type's nodes and the edges among them."""

    schema: Schema
    edges: "Source"
    """All relations side by side, each with the nodes that `TypedGraph` gives it."""
    types: Mapping[str, "Source"]
    """The other node types, without edges."""
    components: int | None
    """`data.components`. The types share one width, so they are compressed for every model."""

    def counts(self, targets: int) -> dict[str, int]:
        """The nodes of each type."""
        others = {kind: own.shape.nodes for kind, own in self.types.items()}
        return {self.schema.target: targets} | others


class Source(ABC):
    """A graph to be read by fragments. Picklable, so that workers can read it too."""

    name: str
    normalize: str
    """`none`, `row` or `standard`: what the reader of the features is to apply."""
    duplicates: str
    """`max` or `sum`: how the weights of a repeated edge combine."""
    related: Related | None = None

    @property
    @abstractmethod
    def shape(self) -> GraphShape: ...

    @abstractmethod
    def graph_fingerprint(self) -> str:
        """Changes whenever the ids, the edges or the encoded features may have."""

    @abstractmethod
    def label_fingerprint(self) -> str:
        """Changes whenever the labels or the splits may have."""

    @abstractmethod
    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        """All edges, in order. A fragment has `size`, or more if the format wants: gzip has one."""

    @abstractmethod
    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        """Likewise the nodes' finite float32 [rows, features]; none if there are no features."""

    def edges(self, chunk: int) -> Iterator[Edges]:
        """All edges in new arrays of `chunk`, the last ones shorter."""
        return read_edges(self.edge_fragments(chunk), spans(self.shape.edges, chunk))

    def features(self, chunk: int) -> Iterator[np.ndarray]:
        """All features in new arrays of `chunk` rows, the last one shorter."""
        nodes = self.shape.nodes if self.shape.features else 0
        return read_rows(self.feature_fragments(chunk), spans(nodes, chunk))

    def feature_batches(self) -> Iterator[Rows]:
        """All features in new batches that stay sparse if they are. No setting moves their cuts."""
        return self.features(max(BATCH_CELLS // self.shape.features, 1))

    def dense_feature_batches(self) -> Iterator[np.ndarray]:
        return dense_batches(self.feature_batches())

    @abstractmethod
    def labels(self) -> Labels | None:
        """None for a graph that is only to be predicted on."""

    def ids(self) -> pa.ChunkedArray | None:
        """The user's own id of each node; None where the ids are 0 … n − 1."""
        return None

    def files(self) -> list[File]:
        """Those that the fragments read."""
        return []

    def needs_float32(self) -> bool:
        """Whether float16 would leave the usual values of some feature indistinguishable."""
        return False

    def working_bytes(self) -> int:
        """About the most memory that the source takes while it is read, besides what it gives."""
        return 0

    def encoding(self) -> dict[str, Any]:
        """JSON from which another snapshot's columns are encoded in the same way."""
        return {}


class RandomAccessSource(Source):
    """A source of which any part is cheap to read again, so that it needs no copy on disk."""

    @abstractmethod
    def edge_range(self, start: int, stop: int) -> Edges:
        """The edges `start` … `stop` − 1."""

    @abstractmethod
    def feature_block(self, nodes: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        """float32 [len(nodes), columns], for nodes in any order and consecutive columns."""

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return [Fragment(s, partial(self._edges_of, s)) for s in spans(self.shape.edges, size)]

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        nodes = self.shape.nodes if self.shape.features else 0
        return [Fragment(s, partial(self._features_of, s)) for s in spans(nodes, size)]

    def _edges_of(self, span: range) -> Iterator[Edges]:
        yield self.edge_range(span.start, span.stop)

    def _features_of(self, span: range) -> Iterator[np.ndarray]:
        yield self.feature_block(np.arange(span.start, span.stop))
