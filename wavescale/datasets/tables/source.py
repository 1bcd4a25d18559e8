"""An edge table and a node table as a source."""

import copy
import threading
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.checks import checked_weights
from wavescale.datasets.config import ColumnsConfig, TablesConfig
from wavescale.datasets.fingerprints import File, digest, remembered
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.labels import labels_digest, make_labels
from wavescale.datasets.source import GraphShape, Labels, Source
from wavescale.datasets.sparse_rows import Csr, Rows, dense_batches, held_bytes
from wavescale.datasets.tables import survey
from wavescale.datasets.tables.cells import Cells, as_text, is_numeric, is_text, numbers
from wavescale.datasets.tables.encoder import Encoder, column_width
from wavescale.datasets.tables.ids import (
    SHOWN_ROWS,
    NodeIds,
    distinct_ids,
    id_bytes,
    id_values,
    shown_rows,
)
from wavescale.datasets.tables.layout import Layout
from wavescale.datasets.tables.reading import (
    CELL_BYTES,
    ArrowPart,
    Table,
    values_digest,
)
from wavescale.datasets.tables.sparse_encoder import sparse_batches
from wavescale.datasets.tables.split_columns import read_splits, split_columns
from wavescale.datasets.tables.targets import read_targets
from wavescale.datasets.tables.times import read_times
from wavescale.executor import Executor, InProcess

VERSION = 1
"""Part of the fingerprints: raise it whenever the same files and encoding give other features."""
_SURVEY = 3
"""Raise it whenever the same files get another encoding or other labels."""
_TRIED_IDS, _TRIED_COLUMNS = 100, 50
_INDEXING = threading.Lock()
"""Of a fragment's threads, only one reads the ids in a process that lacks them."""


class TableSource(Source):
    """Tables are streamed. Only the nodes' ids, labels and splits are held in memory."""

    def __init__(
        self,
        config: ColumnsConfig,
        scratch: Path,
        memory: int,
        encoding: dict[str, Any] | None,
        tables: tuple[pa.Table, pa.Table | None] | None = None,
        executor: Executor | None = None,
    ) -> None:
        self._executor = executor or InProcess()
        self._id_table: Table | None = None
        self.config, self.scratch, self.memory = config, scratch, memory
        self.name, self.duplicates = config.name, config.duplicates
        self.normalize = config.normalize or "none"
        self._given = (encoding or {}).get("columns")
        self._kept: dict[str, Csr] = {}
        layout = Layout(config, scratch, memory)
        edges, nodes = tables or _locations(config)
        labels = layout.open_by_node("labels", config.labels) if config.labels else None
        self.has_nodes = nodes is not None
        if isinstance(nodes, str):
            self.nodes = layout.open_by_node("nodes", nodes)
        elif nodes is not None:
            self.nodes = self._in_memory(nodes, "the node table")
        if self.has_nodes:
            self._id = layout.id_column(self.nodes)
        if isinstance(edges, str):
            self.links = layout.open_edges(edges, self._has_node if self.has_nodes else None)
        else:
            self.links = self._in_memory(edges, "the edge table")
        self._edge_columns = layout.edge_columns(self.links)
        self._labels_apart = labels and (labels, layout.id_column(labels))
        if not self.has_nodes:
            mentions = [(self.links, self._edge_columns[:2])]
            ids = distinct_ids(
                mentions + ([(labels, [layout.id_column(labels)])] if labels else [])
            )
            self.nodes, self._id = self._in_memory(pa.table({"id": ids}), self.links.name), "id"
        holder = labels or (self.nodes if self.has_nodes else None)
        self._label_columns = layout.label_columns(holder, bool(labels)) if holder else []
        self._files = layout.files if tables is None else []

    def __getstate__(self) -> dict[str, Any]:
        """Workers rebuild what is as large as the graph."""
        small = {key: value for key, value in vars(self).items() if key not in ("_ids", "_labels")}
        return small | {"_kept": {}, "_executor": InProcess()}

    def _in_memory(self, table: pa.Table, name: str) -> Table:
        return Table(name, [ArrowPart(table, name)], self.memory)

    def _has_node(self, ids: list[str]) -> bool:
        return bool((self._ids.find(pa.array(ids, pa.large_string())) >= 0).any())

    def _feature_names(self) -> list[str]:
        table, config = self.nodes, self.config
        labels = {table.find(name) for name in self._label_columns} - {None}
        reserved = {self._id, *labels, *split_columns(table)}
        ignored = {
            name
            for pattern in config.ignored_columns
            for name in table.require("data.ignored_columns", pattern)
        }
        if config.feature_columns is None:
            return [name for name in table.columns if name not in reserved | ignored]
        for name in config.feature_columns:
            if table.find(name) in labels:
                raise UserError(f"data.feature_columns names the label, {name}: take it out.")
        chosen = (
            name
            for pattern in config.feature_columns
            for name in table.require("data.feature_columns", pattern)
            if name not in ignored and (name not in reserved or table.find(pattern))
        )
        return list(dict.fromkeys(chosen))

    @cached_property
    def _ids(self) -> NodeIds:
        return NodeIds(self._id_table or self.nodes, self._id)

    @cached_property
    def _labels(self) -> Labels | None:
        if not (columns := self._label_columns):
            return None
        table, ids = self._labels_apart[0] if self._labels_apart else self.nodes, self._ids.values
        (nodes, values, classes, names), splits = read_targets(table, columns, self.config), None
        if self._labels_apart:
            nodes, values, splits = self._joined(*self._labels_apart, nodes, values)
        splits = read_splits(self.nodes) if splits is None else splits
        return make_labels(
            self.config,
            f"the column {listing(columns, 3)} of {table.name}",
            nodes,
            values,
            splits,
            classes=classes,
            targets=names,
            ids=lambda nodes: ids.take(nodes).to_pylist(),
            times=self._times(nodes, splits is None),
        )

    def _joined(
        self, table: Table, id_column: str, rows: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The nodes, labels and splits of a table of their own, in the node table's order."""
        ids = NodeIds(table, id_column).values
        nodes, splits = self._ids.find(ids), None
        if len(unknown := np.flatnonzero(nodes < 0)):
            examples = listing([repr(each) for each in ids.take(unknown[:3]).to_pylist()])
            raise UserError(
                f"{len(unknown):,} ids of {table.name} are not in the column {self._id} of "
                f"{self.nodes.name}, such as {examples}. Add those nodes, or remove their labels."
            )
        if (own := read_splits(table)) is not None:
            splits = np.zeros((len(own), len(self._ids.values)), np.int8)
            splits[:, nodes] = own
        order = np.argsort(nodes[rows])
        return nodes[rows][order], values[order], splits

    def _times(self, nodes: np.ndarray, needed: bool) -> np.ndarray | None:
        """`data.time_column` at the labelled `nodes`, from either table that has it."""
        if not (name := self.config.time_column) or self.config.snapshot:
            return None
        if self._labels_apart and not self.nodes.find(name):
            times = np.full(len(self._ids.values), np.nan)
            places = self._ids.find(NodeIds(*self._labels_apart).values)
            times[places] = read_times(self._labels_apart[0], name)
        else:
            times = read_times(self.nodes, name)
        if needed and len(empty := nodes[np.isnan(times[nodes])]):
            raise UserError(
                f"{len(empty):,} labelled nodes have no {name}, such as "
                f"{self._ids.values[empty[0]].as_py()!r}, so data.time_column cannot place them. "
                "Give them one, or empty their labels."
            )
        return times[nodes]

    @cached_property
    def _summary(self) -> dict[str, Any]:
        """All that takes a pass over the tables to learn."""
        settings = asdict(self.config) | dict.fromkeys(("split", "components", "edges", "nodes"))
        parts = [*self.nodes.parts, *self.links.parts]
        layout = self.nodes.columns, self.links.columns, len(self.nodes.parts)
        question = [VERSION, _SURVEY, settings, self._given, layout]
        summary = remembered(self._files, question, self._summarise)
        for part, rows in zip(parts, summary["rows"], strict=True):
            part.rows = rows
        for note in summary["notes"]:
            log.warning(note)
        return summary

    def _summarise(self) -> dict[str, Any]:
        ids, labels = self._ids.values, labels_digest(self._labels)
        if self._given is None:
            names = self._feature_names()
            found = survey.fit(self.nodes, names, self.config, self._labels, self._executor)
        else:
            found = survey.check(self.nodes, self._given, self._executor)
        self._kept = found.kept
        edges = [
            (part.fingerprint(self._edge_columns), part.constants) for part in self.links.parts
        ]
        nodes = values_digest(ids), found.digest, found.columns
        width = sum(map(column_width, found.columns))
        unused = [name for name in self.links.columns if name not in self._edge_columns]
        return {
            "shape": [len(ids), self.links.count_rows(), width, len(self._edge_columns) == 3],
            "rows": [part.count_rows() for part in (*self.nodes.parts, *self.links.parts)],
            "graph": digest(VERSION, edges, self._edge_columns, nodes),
            "labels": labels,
            "id_bytes": id_bytes(ids),
            "columns": found.columns,
            "left_out": found.left_out,
            "needs_float32": found.needs_float32,
            "notes": found.notes + [f"Edge columns not used: {listing(unused)}"] * bool(unused),
        }

    @property
    def shape(self) -> GraphShape:
        return GraphShape(*self._summary["shape"])

    def graph_fingerprint(self) -> str:
        return self._summary["graph"]

    def label_fingerprint(self) -> str:
        return self._summary["labels"]

    def working_bytes(self) -> int:
        shape = self.shape
        buffers = self.nodes.stream_bytes(shape.features) + self.links.stream_bytes(3)
        cells = shape.nodes * shape.features + 3 * shape.edges
        kept = sum(map(held_bytes, self._kept.values()))
        return self._summary["id_bytes"] + kept + min(buffers, CELL_BYTES * cells)

    def encoding(self) -> dict[str, Any]:
        left_out = {"left_out": self._summary["left_out"]} if self._summary["left_out"] else {}
        return {"columns": self._summary["columns"]} | left_out

    def files(self) -> list[File]:
        return self._files

    def needs_float32(self) -> bool:
        return self._summary["needs_float32"]

    def ids(self) -> pa.ChunkedArray | None:
        return None if self._ids.are_positions else pa.chunked_array([self._ids.values])

    def labels(self) -> Labels | None:
        return self._labels

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        cells, reader = 2 + self.shape.weighted, copy.copy(self)
        reader._ids = self._ids
        if self.nodes.parts[0].schema is None:  # In text, a worker would parse all to find them.
            ids = pa.table({self._id: self._ids.values})
            reader._id_table = self._in_memory(ids, self.nodes.name)
        return self.links.fragments(reader._edges_in, self._edge_columns, size, cells)

    def _edges_in(self, batch: list[Cells]) -> Edges:
        with _INDEXING:
            ids = self._ids
        src, dst = (ids.find(id_values(cells)) for cells in batch[:2])
        where = batch[0].where
        if min(src.min(), dst.min()) < 0:
            rows = np.flatnonzero((src < 0) | (dst < 0))
            lines = (
                f"{where(row)} has {cells.values[int(row)].as_py()!r} in the column {cells.name}"
                for row in rows[:SHOWN_ROWS]
                for cells in [batch[0] if src[row] < 0 else batch[1]]
            )
            raise UserError(
                f"Edges refer to unknown nodes. {self._remedy(batch[0], len(rows))}:"
                f"{shown_rows(lines, len(rows))}"
            )
        return Edges(src, dst, checked_weights(numbers(batch[2]), where) if batch[2:] else None)

    def _remedy(self, ends: Cells, unknown: int) -> str:
        """For a batch with that many edges to unknown nodes."""
        if unknown <= len(ends.values) / 2:
            return f"Add those to {self.nodes.name}, or remove the edges"
        wanted = as_text(ends).unique()[:_TRIED_IDS]
        for name in self.nodes.columns[:_TRIED_COLUMNS]:
            batches = self.nodes.map(lambda batch: batch[0], [name])
            plain = (as_text(c) for c in batches if is_text(c.values) or is_numeric(c.values.type))
            found = {
                each
                for text in plain
                for each in text.filter(pc.is_in(text, wanted)).unique().to_pylist()
            }
            if name != self._id and len(found) == len(wanted):
                return (
                    f"They are in the column {name} of {self.nodes.name}: set data.id_column={name}"
                )
        return (
            f"Most are not in the column {self._id} of {self.nodes.name}. Add them there, or name "
            "the right columns with data.id_column, data.src_column and data.dst_column"
        )

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        if not (columns := self._summary["columns"]):
            return []
        if self._kept:
            return [Fragment(range(self.shape.nodes), self._dense_batches)]
        names = [column["name"] for column in columns]
        return self.nodes.fragments(Encoder(columns), names, size, self.shape.features)

    def feature_batches(self) -> Iterator[Rows]:
        return sparse_batches(self.nodes, self._summary["columns"], self._kept, self._id)

    def _dense_batches(self) -> Iterator[np.ndarray]:
        return dense_batches(self.feature_batches())


def _locations(config: ColumnsConfig) -> tuple[str, str | None]:
    assert isinstance(config, TablesConfig)
    if not config.edges:
        raise UserError("data=tables needs data.edges=FILE, and usually data.nodes=FILE.")
    return config.edges, config.nodes or None
