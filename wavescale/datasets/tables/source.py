"""An edge table and a node table as a source."""

import threading
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.datasets.checks import checked_weights
from wavescale.datasets.config import ColumnsConfig, TablesConfig
from wavescale.datasets.fingerprints import File, digest, remembered
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.labels import labels_digest
from wavescale.datasets.source import GraphShape, Labels, Source
from wavescale.datasets.tables import survey
from wavescale.datasets.tables.cells import Cells, column_key, numbers
from wavescale.datasets.tables.encoder import column_width, encode
from wavescale.datasets.tables.files import find_files
from wavescale.datasets.tables.ids import SHOWN_ROWS, NodeIds, id_bytes, id_values, shown_rows
from wavescale.datasets.tables.parquet import ParquetPart
from wavescale.datasets.tables.parsed_copy import ParsedCopy
from wavescale.datasets.tables.reading import (
    CELL_BYTES,
    ArrowPart,
    Part,
    Table,
    listing,
    unreadable,
    values_digest,
)
from wavescale.datasets.tables.targets import read_labels, split_columns
from wavescale.datasets.tables.text import Header, TextPart

VERSION = 1
"""Part of the fingerprints: raise it whenever the same files come to be read differently."""
ID_NAMES = ("id", "node_id", "node")
END_NAMES = (("src", "dst"), ("source", "target"), ("source", "destination"), ("from", "to"))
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
        tables: tuple[pa.Table, pa.Table] | None = None,
    ) -> None:
        self.config, self.scratch, self.memory = config, scratch, memory
        self.name, self.duplicates = config.name, config.duplicates
        self.normalize = config.normalize or "none"
        self._given = (encoding or {}).get("columns")
        self._files: list[File] = []
        if tables is None:
            self.nodes = self._open("nodes", Header(self._names_ids), ParsedCopy(scratch))
        else:
            self.nodes = Table("the node table", [ArrowPart(tables[1], "the node table")], memory)
        self._id = self.nodes.find(*self._id_names) or self._one(self.nodes, "id_column", "id")
        self._label_columns = self._find_labels()
        if tables is None:
            self.links = self._open(
                "edges", Header(self._names_ends, self._is_edge), ParsedCopy(None)
            )
        else:
            self.links = Table("the edge table", [ArrowPart(tables[0], "the edge table")], memory)
        self._edge_columns = self._find_edge_columns()

    def __getstate__(self) -> dict[str, Any]:
        """Workers rebuild what is as large as the graph."""
        return {key: value for key, value in vars(self).items() if key not in ("_ids", "_labels")}

    def _open(self, key: str, header: Header, kept: ParsedCopy) -> Table:
        assert isinstance(self.config, TablesConfig)
        if not (location := getattr(self.config, key)):
            raise UserError("data=tables needs both data.edges=FILE and data.nodes=FILE.")
        files = find_files(f"data.{key}", location)
        parts: list[Part] = []
        # Spark and Dask leave empty files for partitions without rows.
        for file, constants in [each for each in files if _start_of(each[0])] or files:
            parts.append(
                ParquetPart(file, self.scratch, self.memory)
                if _is_parquet(file)
                else TextPart(file, self.config, header, kept)
            )
            parts[-1].constants = constants
            self._files.append(file)
        name = parts[0].name + (f" and {len(parts) - 1:,} more files" if parts[1:] else "")
        return Table(name, parts, self.memory)

    @property
    def _id_names(self) -> tuple[str, ...]:
        return (self.config.id_column,) if self.config.id_column else ID_NAMES

    @property
    def _end_names(self) -> list[tuple[str, str]]:
        config = self.config
        return [(config.src_column or src, config.dst_column or dst) for src, dst in END_NAMES]

    def _names_ids(self, keys: set[str]) -> bool:
        return any(column_key(name) in keys for name in self._id_names)

    def _names_ends(self, keys: set[str]) -> bool:
        names = (pair for pair in self._end_names if not "".join(pair).isdigit())
        return any({*map(column_key, pair)} <= keys for pair in names)

    def _is_edge(self, cells: list[str]) -> bool:
        """A first row is an edge, not a header, if it has a number or a node's id in it."""
        if any(cell.lstrip("-").isdigit() for cell in cells):
            return True
        return bool((self._ids.find(pa.array(cells, pa.large_string())) >= 0).any())

    def _one(self, table: Table, key: str, default: str) -> str:
        name = getattr(self.config, key) or default
        found = table.require(f"data.{key}", name)
        if len(found) > 1:
            raise UserError(f"data.{key}={name} matches {listing(found)}: name one column.")
        return found[0]

    def _find_labels(self) -> list[str]:
        pattern = self.config.label_column or "label"
        found = self.nodes.matching(pattern)
        if not found and self._given is None:  # A new snapshot needs no labels.
            error = self.nodes.no_column("data.label_column", pattern)
            if self.config.label_column:
                raise error
            log.warning("%s Without it, all nodes are unlabelled.", error)
        return found

    def _find_edge_columns(self) -> list[str]:
        """The columns of an edge's start and end, and of its weight if it has one."""
        table, config = self.links, self.config
        pairs = ([table.find(name) for name in pair] for pair in self._end_names)
        ends = next(([*filter(None, pair)] for pair in pairs if all(pair)), None)
        headerless = table.columns[:2] == ["1", "2"]
        if headerless and len(table.columns) > 2 and config.weight_column is None:
            raise UserError(
                f"{table.name} has {len(table.columns)} columns and no header. Set "
                "data.weight_column=3 if the third holds weights, or data.weight_column='' if not."
            )
        if ends is None and not (config.src_column or config.dst_column):
            if headerless or len(table.columns) == 2:
                ends = table.columns[:2]
            if ends and not headerless:
                log.info("Taking %s as the names of the columns of %s", listing(ends), table.name)
        ends = ends or [
            self._one(table, "src_column", "src"),
            self._one(table, "dst_column", "dst"),
        ]
        if config.weight_column:
            return [*ends, self._one(table, "weight_column", "")]
        weight = table.find("weight", "weights") if config.weight_column is None else None
        return [*ends, weight] if weight and weight not in ends else ends

    def _feature_names(self) -> list[str]:
        table, config = self.nodes, self.config
        reserved = {self._id, *self._label_columns, *split_columns(table)}
        ignored = {
            name
            for pattern in config.ignored_columns
            for name in table.require("data.ignored_columns", pattern)
        }
        if config.feature_columns is None:
            return [name for name in table.columns if name not in reserved | ignored]
        for name in config.feature_columns:
            if table.find(name) in self._label_columns:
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
        return NodeIds(self.nodes, self._id)

    @cached_property
    def _labels(self) -> Labels | None:
        columns = self._label_columns
        return read_labels(self.nodes, columns, self.config) if columns else None

    @cached_property
    def _summary(self) -> dict[str, Any]:
        """All that takes a pass over the tables to learn."""
        settings = asdict(self.config) | {"split": None, "edges": None, "nodes": None}
        parts = [*self.nodes.parts, *self.links.parts]
        layout = self.nodes.columns, self.links.columns, len(self.nodes.parts)
        summary = remembered(self._files, [VERSION, settings, self._given, layout], self._summarise)
        for part, rows in zip(parts, summary["rows"], strict=True):
            part.rows = rows
        for note in summary["notes"]:
            log.warning(note)
        return summary

    def _summarise(self) -> dict[str, Any]:
        ids, labels = self._ids.values, labels_digest(self._labels)
        if self._given is None:
            found = survey.fit(self.nodes, self._feature_names(), self.config)
        else:
            found = survey.check(self.nodes, self._given)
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
        return self._summary["id_bytes"] + min(buffers, CELL_BYTES * cells)

    def encoding(self) -> dict[str, Any]:
        return {"columns": self._summary["columns"]}

    def ids(self) -> pa.ChunkedArray | None:
        return None if self._ids.are_positions else pa.chunked_array([self._ids.values])

    def labels(self) -> Labels | None:
        return self._labels

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        cells = 2 + self.shape.weighted
        return self.links.fragments(self._edges_in, self._edge_columns, size, cells)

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
                f"Edges refer to unknown nodes. Add those to {self.nodes.name}, or remove the "
                f"edges:{shown_rows(lines, len(rows))}"
            )
        return Edges(src, dst, checked_weights(numbers(batch[2]), where) if batch[2:] else None)

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        if not (columns := self._summary["columns"]):
            return []
        names, work = [column["name"] for column in columns], partial(encode, columns=columns)
        return self.nodes.fragments(work, names, size, self.shape.features)


def arrow_tables(edges: Any, nodes: Any) -> tuple[pa.Table, pa.Table]:
    """From Arrow tables, or anything that converts to one, such as pandas' data frames."""
    try:
        return pa.table(edges), pa.table(nodes)
    except (TypeError, ValueError) as error:
        raise UserError(f"The pair (edges, nodes) must be two Arrow tables: {error}") from error


def _start_of(file: File) -> bytes:
    try:
        with file.filesystem.open_input_file(file.path) as stream:
            return stream.read(4)
    except OSError as error:
        raise unreadable(file.name, error) from error


def _is_parquet(file: File) -> bool:
    suffixes = PurePosixPath(file.path.lower()).suffixes
    if _start_of(file) == b"PAR1" or suffixes[-1:] == [".parquet"]:
        return True
    if {".parquet", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather"} & {*suffixes[-2:]}:
        raise UserError(f"{file.name} is not CSV, TSV or plain Parquet. Save it as one of those.")
    return False
