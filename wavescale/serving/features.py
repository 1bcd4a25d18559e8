"""From a request to the channel `x`: that of its new nodes, and the change at their neighbours."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wavescale.datasets.moments import standardise
from wavescale.datasets.sparse_rows import normalise_rows
from wavescale.datasets.typed.end_features import (
    DEGREE_SCALE,
    SIGNATURE_COLUMNS,
    Role,
    roles,
    signatures,
)
from wavescale.serving.columns import ColumnReader
from wavescale.serving.request import EdgeForm, Listed, NewNodes
from wavescale.serving.stored_graph import StoredGraph


class Part(NamedTuple):
    """The features that come from a type's edges in one relation."""

    role: Role
    edge_features: ColumnReader
    counts: slice
    means: list[slice]
    """For each of the role's sides."""


def normalised(encoded: np.ndarray, encoding: dict[str, Any]) -> np.ndarray:
    """As the features of the store with this `encoding` were. `encoded` may be overwritten."""
    if encoding["normalize"] == "standard" and (moments := encoding["moments"]):
        return standardise(encoded, moments["mean"], moments["deviation"]).astype(np.float32)
    if encoding["normalize"] == "row":
        normalise_rows(encoded)
    return encoded


class TypeFeatures:
    """One type's encoded features: its own, then any signature, then what its edges say."""

    def __init__(self, graph: StoredGraph, kind: str, forms: list[EdgeForm]) -> None:
        store, typed = graph.types[kind].store, graph.typed
        self.encoding: dict[str, Any] = store.encoding
        self.projection, self.width = store.projection, graph.store.width("x")
        own = typed["sizes"]["nodes"][kind] if typed else self.encoding["features"]
        source = self.encoding["source"] if kind == graph.target else typed["nodes"][kind]
        self.own, self.signed = ColumnReader(source, own), not own and kind != graph.target
        self.first_of_edges = at = own + self.signed * SIGNATURE_COLUMNS
        self.parts = []
        for role in roles(graph.schema)[kind] if typed else ():
            features = next(form.features for form in forms if role.relation in form.relations)
            counts = slice(at, at := at + role.counts)
            means = [slice(at, at := at + features.width) for _ in role.sides]
            self.parts.append(Part(role, features, counts, means))
        self.encoded_width = at
        moments = self.encoding["moments"] if self.encoding["normalize"] == "standard" else None
        self._moments = moments and [np.array(moments[key]) for key in ("mean", "deviation")]

    def of_new(self, nodes: NewNodes, of_edges: np.ndarray) -> np.ndarray:
        """`of_edges` is from `with_edges`."""
        blocks, start = [], 0
        for own in self.own.read(nodes.table, [nodes.id_column]):
            rows = slice(start, start := start + len(own))
            signs = [signatures(nodes.ids.values[rows].to_pylist())] if self.signed else []
            blocks.append(self.stored(np.hstack([own, *signs, of_edges[rows]])))
        return np.concatenate(blocks)

    def stored(self, encoded: np.ndarray) -> np.ndarray:
        """Normalised, compressed and padded."""
        return self._projected(normalised(encoded, self.encoding), 0)

    def _projected(self, values: np.ndarray, first: int) -> np.ndarray:
        """`values` are the encoded features from the `first` on."""
        result = np.zeros((len(values), self.width), np.float32)
        if self.projection is None:
            result[:, first : first + values.shape[1]] = values
        else:
            used = np.flatnonzero(values.any(0))
            result[:, : self.projection.shape[1]] = values[:, used] @ self.projection[first + used]
        return result

    def unprojected(self, stored: np.ndarray, first: int = 0) -> np.ndarray:
        """The nearest normalised features from the `first` on. The axes are orthonormal."""
        if self.projection is None:
            return stored[..., first : self.encoded_width or None]
        return stored[..., : self.projection.shape[1]] @ self.projection[first:].T

    def with_edges(
        self, edges: dict[int, Listed], new: int, read_stored: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """What `edges` say of the `new` nodes, and how they change the `x` of stored ones.

        The edges number those nodes in that order. `read_stored` gives that `x`.
        """
        first, parts = self.first_of_edges, [p for p in self.parts if p.role.relation in edges]
        if not parts:
            return np.zeros((new, self.encoded_width - first), np.float32), None
        known = self.unprojected(read_stored(), first)
        mean, deviation = (each[first:] for each in self._moments) if self._moments else (0, 1)
        before = np.vstack([np.zeros((new, known.shape[1]), np.float32), known * deviation + mean])
        after = before.copy()
        for part in parts:
            _add_edges(after, first, part, edges[part.role.relation])
        if (
            self.encoding["normalize"] == "row"
        ):  # A stored row no longer says what it was divided by.
            return after[:new], None
        return after[:new], self._projected((after - before)[new:] / deviation, first)


def _add_edges(features: np.ndarray, first: int, part: Part, listed: Listed) -> None:
    """In place. The `features` are the encoded ones from the `first` on."""

    def view(columns: slice) -> np.ndarray:
        return features[:, columns.start - first : columns.stop - first]

    ends = [listed[side] for side in part.role.sides]
    added = np.stack([np.bincount(nodes, minlength=len(features)) for nodes in ends], 1)
    counts = np.expm1(np.maximum(view(part.counts), 0) / DEGREE_SCALE)
    by_side = counts[:, 1:] if part.role.one_way else (counts / len(ends)).repeat(len(ends), 1)
    for side, columns in enumerate(part.means if listed.features.shape[1] else ()):
        sums = view(columns) * by_side[:, side, None]
        np.add.at(sums, ends[side], listed.features)
        total = (by_side + added)[:, side, None]
        np.divide(sums, total, out=view(columns), where=added[:, side, None] > 0)
    counts[:, 0] += added.sum(1)
    if part.role.one_way:
        counts[:, 1:] += added
    view(part.counts)[:] = DEGREE_SCALE * np.log1p(counts)
