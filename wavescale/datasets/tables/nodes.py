"""A node table as a source without edges."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import File, digest
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.labels import labels_digest, make_labels
from wavescale.datasets.source import GraphShape, Labels, Source
from wavescale.datasets.sparse_rows import Csr, Rows, held_bytes
from wavescale.datasets.tables import survey
from wavescale.datasets.tables.encoder import Encoder, column_width
from wavescale.datasets.tables.ids import (
    IdIndex,
    NodeIds,
    id_bytes,
)
from wavescale.datasets.tables.reading import (
    CELL_BYTES,
    Table,
    values_digest,
)
from wavescale.datasets.tables.sparse_encoder import sparse_batches
from wavescale.datasets.tables.split_columns import read_splits, split_columns
from wavescale.datasets.tables.surveys_kept import VERSION, surveyed
from wavescale.datasets.tables.targets import read_targets
from wavescale.datasets.tables.times import read_times
from wavescale.executor import Executor, InProcess


class LabelColumns(NamedTuple):
    names: list[str]
    apart: tuple[Table, str] | None = None
    """The table that has them and its column of ids, if that is not the node table."""


class NodeTable(Source):
    """It is streamed. Only the ids, labels and splits are held in memory."""

    def __init__(
        self,
        config: ColumnsConfig,
        index: IdIndex,
        labels: LabelColumns,
        encoding: dict[str, Any] | None,
        executor: Executor,
    ) -> None:
        self.config, self.index, self._executor = config, index, executor
        self.nodes, self._id = index.table, index.column
        self._label_columns, self._labels_apart = labels
        self.name, self.duplicates = config.name, config.duplicates
        self.normalize = config.normalize or "none"
        self._given = (encoding or {}).get("columns")
        self._kept: dict[str, Csr] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Workers rebuild what is as large as the graph."""
        small = {key: value for key, value in vars(self).items() if key != "_labels"}
        return small | {"_kept": {}, "_executor": InProcess()}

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

    @property
    def _ids(self) -> NodeIds:
        return self.index.ids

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
        question = [self._given, self._id, self._label_columns]
        files = self.files() if self.nodes.files else []
        return surveyed(self.nodes, files, self.config, question, self._summarise)

    def _summarise(self) -> dict[str, Any]:
        ids, labels = self._ids.values, labels_digest(self._labels)
        if self._given is None:
            names = self._feature_names()
            found = survey.fit(self.nodes, names, self.config, self._labels, self._executor)
        else:
            found = survey.check(self.nodes, self._given, self._executor)
        self._kept = found.kept
        width = sum(map(column_width, found.columns))
        return {
            "shape": [len(ids), 0, width, False],
            "content": [values_digest(ids), found.digest, found.columns],
            "labels": labels,
            "id_bytes": id_bytes(ids),
            "columns": found.columns,
            "left_out": found.left_out,
            "needs_float32": found.needs_float32,
            "notes": found.notes,
        }

    @property
    def shape(self) -> GraphShape:
        return GraphShape(*self._summary["shape"])

    @property
    def content(self) -> list[Any]:
        """What identifies the ids and the features."""
        return self._summary["content"]

    def graph_fingerprint(self) -> str:
        return digest(VERSION, self.content)

    def label_fingerprint(self) -> str:
        return self._summary["labels"]

    def working_bytes(self) -> int:
        shape = self.shape
        buffers, cells = self.nodes.stream_bytes(shape.features), shape.nodes * shape.features
        kept = sum(map(held_bytes, self._kept.values()))
        return self._summary["id_bytes"] + kept + min(buffers, CELL_BYTES * cells)

    def encoding(self) -> dict[str, Any]:
        left_out = {"left_out": self._summary["left_out"]} if self._summary["left_out"] else {}
        return {"columns": self._summary["columns"]} | left_out

    def files(self) -> list[File]:
        return [*self.nodes.files, *(self._labels_apart[0].files if self._labels_apart else ())]

    def needs_float32(self) -> bool:
        return self._summary["needs_float32"]

    def ids(self) -> pa.ChunkedArray | None:
        return None if self._ids.are_positions else pa.chunked_array([self._ids.values])

    def labels(self) -> Labels | None:
        return self._labels

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        return []

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        if not (columns := self._summary["columns"]):
            return []
        # Other hosts lack this one's cache of embeddings.
        if self._kept or any(column["kind"] == "embedding" for column in columns):
            return [Fragment(range(self.shape.nodes), self.dense_feature_batches)]
        names = [column["name"] for column in columns]
        return self.nodes.fragments(Encoder(columns), names, size, self.shape.features)

    def feature_batches(self) -> Iterator[Rows]:
        return sparse_batches(self.nodes, self._summary["columns"], self._kept, self._id)
