"""From a user's ids and tables to the heads and tails of a link store."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.threads import shared_property
from wavescale.datasets.checks import checked_weights
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.pairs.roles import damped, ends_of, pair_keys
from wavescale.datasets.tables.cells import Cells, numbers
from wavescale.datasets.tables.ids import (
    IdLookup,
    distinct_ids,
    filled_ids,
    id_values,
    joined_ids,
    repeated_ids,
)
from wavescale.datasets.tables.layout import Given, Layout
from wavescale.datasets.tables.reading import Table
from wavescale.datasets.tables.two_types import named_types
from wavescale.datasets.typed.links import PLAIN
from wavescale.links.index import Asked, Index
from wavescale.links.walks import Rows
from wavescale.serving.columns import ColumnReader
from wavescale.serving.features import normalised
from wavescale.store.files import from_vector, map_table, read_projection
from wavescale.store.manifest import LinkEnd


class End:
    """The stored nodes of one type, which are numbered from `first`."""

    def __init__(self, index: Index, stored: LinkEnd, first: int, hashed: bool) -> None:
        self.stored, self.first, self._folder, self._hashed = (
            stored,
            first,
            index.store.folder,
            hashed,
        )

    @shared_property
    def lookup(self) -> IdLookup:
        if (file := self.stored["ids"]) is None:
            return IdLookup(from_vector(np.arange(self.stored["nodes"])))
        return IdLookup(map_table(self._folder, file)["id"].combine_chunks(), self._hashed)

    def ids(self, nodes: np.ndarray) -> pa.Array:
        return self.lookup.values.take(from_vector(nodes - self.first))

    def find(self, cells: Cells, remedy: str) -> np.ndarray:
        if (nodes := self.lookup.find(id_values(cells))).min(initial=0) < 0:
            problem = f"the graph has no such {self.stored['name']}. {remedy}"
            raise cells.error(int(nodes.argmin()), problem)
        return nodes + self.first


class NewHeads(NamedTuple):
    ids: IdLookup
    asked: Asked


class LinkReader:
    def __init__(self, index: Index, config: ColumnsConfig, memory: int, hashed: bool) -> None:
        """`hashed` ids repay many calls."""
        self.index, self.config, self._memory = index, config, memory
        self._links = index.store.manifest["links"]
        self._types = self._links["relation"][::2]
        ends, firsts = self._links["ends"], (0, index.first_tail)
        own = [End(index, end, first, hashed) for end, first in zip(ends, firsts, strict=False)]
        self.heads, self.tails = own[0], own[-1]

    def _layout(self, scratch: Path, prefix: str, *ends: End) -> Layout:
        names = [end.stored["name"] for end in ends]
        is_typed = tuple(self._types) != PLAIN[::2]
        return Layout(self.config, scratch, self._memory, *names * is_typed, prefix=prefix)

    def edge_table(self, given: Given, scratch: Path, key: str) -> tuple[Table, list[str]]:
        """With the columns of its ends, and of any weights. `key` is `edges` or `pairs`."""
        layout = self._layout(scratch, "add_" * (key == "edges"), self.heads, self.tails)
        if isinstance(given, str):
            table = layout.open_edges(given, self.tails.lookup.has_any, key)
        else:
            table = Table.in_memory(given, f"the table of {key}", self._memory)
        if all(listed := [*map(table.find, ("id", "candidate"))]):  # As `predict` writes them.
            return table, [*filter(None, listed)]
        if self.index.first_tail and [*(named := named_types(layout, table) or {})] == self._types:
            src, dst = named.values()
            layout.config = replace(self.config, src_column=src, dst_column=dst)
        if key == "pairs" or not table.matching(self.config.weight_column or "*"):
            layout.config = replace(layout.config, weight_column="")
        return table, layout.edge_columns(table)

    def new_heads(self, nodes: Given | None, edges: Given | None, scratch: Path) -> NewHeads:
        """Without `nodes`, they are those in `edges`: within one type, only the unknown ones."""
        table, columns = (None, []) if edges is None else self.edge_table(edges, scratch, "edges")
        if nodes is not None:
            ids, features = self._read_nodes(nodes, scratch)
        else:
            ends = columns[: 1 if self.index.first_tail else 2]
            named = distinct_ids([(table, ends)] if table else [])
            ids = IdLookup(named.filter(self.heads.lookup.find(named) < 0) if ends[1:] else named)
            features = self._average_features(len(ids.values))
        if not len(ids.values):
            raise UserError(
                "There are no new nodes: give each a row, or edges under a new id. For more edges "
                "among stored nodes, give predict the whole graph with data=."
            )
        heads = self.heads.lookup.find(ids.values)
        stored = self.index.stored(heads[known := np.flatnonzero(heads >= 0)])
        features[known] = stored.features
        batches = table.batches(columns) if table else ()
        parts = [self._as_listed(known, stored.edges), *map(partial(self._numbered, ids), batches)]
        keys, weights = map(np.concatenate, zip(*parts, strict=True))
        return NewHeads(ids, Asked(heads, self._rows(len(heads), keys, weights), features))

    def _average_features(self, count: int) -> np.ndarray:
        return np.array([self.index.files["centre"]], np.float32).repeat(count, 0)

    def _as_listed(self, places: np.ndarray, edges: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The keys of stored edges, and their weights before they were damped."""
        keys = pair_keys(places.repeat(np.diff(edges.offsets)), edges.columns)
        weights = np.exp2(edges.weights) - 1 if len(edges.weights) else np.ones(len(keys))
        return keys, weights * self._links["typical_weight"]

    def _read_nodes(self, given: Given, scratch: Path) -> tuple[IdLookup, np.ndarray]:
        layout, stored = self._layout(scratch, "add_", self.heads), self.heads.stored
        if isinstance(given, str):
            table = layout.open_by_node("nodes", given)
        else:
            table = Table.in_memory(given, f"the new {stored['name']} table", self._memory)
        column, pieces = layout.id_column(table), []
        of_heads, of_tails = (
            {table.find(own["name"]) for own in end.stored["encoding"]["source"].get("columns", ())}
            for end in (self.heads, self.tails)
        )
        if of_tails - {None} and not of_heads:
            raise UserError(
                f"{table.name} has the columns of the type {self.tails.stored['name']}. Those "
                "become candidates only if predict is given the whole graph with data=."
            )
        for batch in table.batches([column]):
            pieces.append(filled_ids(batch))
            if (known := self.heads.lookup.find(pieces[-1]) >= 0).any():
                raise batch[0].error(
                    int(known.argmax()),
                    "the graph already has that node. Give the new one another id, or ask for "
                    "the stored one's candidates.",
                )
        ids = IdLookup(
            joined_ids(pieces or [pa.array([], pa.int64())], self.heads.lookup.values.type)
        )
        if ids.has_repeats:
            raise repeated_ids(table, column, ids)
        features = self._average_features(len(ids.values))
        if (file := stored["projection"]) and pieces:
            encoding, projection = (
                stored["encoding"],
                read_projection(self.index.store.folder, file),
            )
            batches = ColumnReader(encoding["source"], encoding["features"]).read(table, [column])
            own = [normalised(rows, encoding) @ projection for rows in batches]
            features[:, : projection.shape[1]] = np.concatenate(own)
        return ids, features

    def _numbered(self, new: IdLookup, batch: list[Cells]) -> tuple[np.ndarray, np.ndarray]:
        """Keys and weights. An edge between two new nodes has no stored end to learn from."""
        first, second = (id_values(cells) for cells in batch[:2])
        heads, tails = new.find(first), self.tails.lookup.find(second)
        kept = np.ones(len(heads), bool)
        if not self.index.first_tail:
            turned = new.find(second)
            kept = (heads < 0) | (turned < 0)
            tails = np.where(heads < 0, self.tails.lookup.find(first), tails)
            heads = np.where(heads < 0, turned, heads)
        if (wrong := heads < 0).any():
            raise batch[0].error(
                int(wrong.argmax()), "that is not a new node. Give only the new nodes' edges."
            )
        if (wrong := kept & (tails < 0)).any():
            raise batch[1].error(
                int(wrong.argmax()),
                f"the graph has no such {self.tails.stored['name']}. Remove the edge, or give "
                "predict the whole graph with data=.",
            )
        weights = np.ones(len(heads), np.float32)
        if len(batch) > 2 and len(self.index.graph.weights):
            weights = checked_weights(numbers(batch[2]), batch[0].where)
        elif self.config.duplicates != "sum":
            weights *= self._links["typical_weight"]
        return pair_keys(heads, tails + self.tails.first)[kept], weights[kept]

    def _rows(self, count: int, keys: np.ndarray, weights: np.ndarray) -> Rows:
        keys, which = np.unique(keys, return_inverse=True)
        merged = np.zeros(len(keys), np.float32)
        merge: Callable[..., Any] = np.add.at if self.config.duplicates == "sum" else np.maximum.at
        merge(merged, which, weights)
        heads, tails = ends_of(keys)
        weights = damped(merged, self._links["typical_weight"])
        offsets = heads.searchsorted(np.arange(count + 1))
        return Rows(offsets, tails, weights if len(self.index.graph.weights) else weights[:0])
