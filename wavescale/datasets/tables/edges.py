"""An edge table between two node tables."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.checks import checked_weights
from wavescale.datasets.config import LINK, ColumnsConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.sparse_rows import Rows
from wavescale.datasets.tables import survey
from wavescale.datasets.tables.cells import Cells, as_text, is_numeric, is_text, numbers
from wavescale.datasets.tables.edge_columns import describes_ends, feature_candidates, type_column
from wavescale.datasets.tables.encoder import category_codes, column_width
from wavescale.datasets.tables.ids import SHOWN_ROWS, IdIndex, id_values, shown_rows
from wavescale.datasets.tables.nodes import NodeTable
from wavescale.datasets.tables.reading import CELL_BYTES, Table
from wavescale.datasets.tables.sparse_encoder import sparse_batches
from wavescale.datasets.tables.split_columns import read_splits, split_columns
from wavescale.datasets.tables.surveys_kept import VERSION, surveyed
from wavescale.datasets.tables.times import read_times
from wavescale.datasets.typed.links import PLAIN, Links
from wavescale.executor import Executor

_TRIED_IDS, _TRIED_COLUMNS = 100, 50


class EdgeTable(Links):
    def __init__(
        self,
        config: ColumnsConfig,
        triple: tuple[str, str, str],
        table: Table,
        columns: list[str],
        nodes: dict[str, NodeTable],
        encoding: dict[str, Any] | None,
        executor: Executor,
    ) -> None:
        """`columns` are those of the ends, and of the weight if there is one."""
        self.head, self.name, self.tail = triple
        self.table, self.columns, self.files = table, columns, table.files
        ends = nodes[self.head], nodes[self.tail]
        self._indices = [each.index for each in ends]
        self.head_nodes, self.tail_nodes = (each.shape.nodes for each in ends)
        self.weighted = len(columns) == 3
        self._summary = surveyed(
            table,
            table.files,
            config,
            [encoding, columns],
            lambda: self._summarise(config, encoding, executor),
        )
        self.count, self._types = table.count_rows(), self._summary["types"]
        if self._types:
            log.info(
                "The column %s of %s gives %d relations: %s. data.type_column='' ignores it.",
                *(self._types["name"], table.name, len(self.relations), listing(self.relations)),
            )

    def _summarise(
        self, config: ColumnsConfig, given: dict[str, Any] | None, executor: Executor
    ) -> dict[str, Any]:
        table = self.table
        types = type_column(table, self.columns, config) if given is None else given.get("types")
        read = self.columns + ([types["name"]] if types else [])
        if given is None:
            found = survey.fit(
                table, feature_candidates(table, read, config), config, None, executor
            )
            features = [each for each in found.columns if describes_ends(each)]
        else:
            features = given.get("columns", [])
            category = [types | {"kind": "category"}] if types else []
            found = survey.check(table, [*features, *category], executor)
        used = read + [column["name"] for column in features]
        splitting = [*split_columns(table), config.time_column or ""] * (config.task == LINK)
        spelt = {*map(table.find, used + splitting)}
        unused = [name for name in table.columns if name not in spelt]
        return {
            "content": [(part.fingerprint(used), part.constants) for part in table.parts],
            "types": types,
            "columns": features,
            "notes": found.notes + [f"Edge columns not used: {listing(unused)}"] * bool(unused),
        }

    @property
    def type_column(self) -> str | None:
        return self._types["name"] if self._types else None

    @property
    def content(self) -> list[Any]:
        """What identifies the edges."""
        return self._summary["content"]

    @cached_property
    def relations(self) -> list[str]:
        if not self._types:
            return [self.name]
        values = self._types["categories"] + ["untyped"] * self._types["flag"]
        is_unnamed = (self.head, self.name, self.tail) == PLAIN
        return values if is_unnamed else [f"{self.name}_{value}" for value in values]

    @property
    def feature_names(self) -> list[str]:
        return [c["name"] for c in self._summary["columns"] for _ in range(column_width(c))]

    def fingerprint(self) -> str:
        return digest(VERSION, self.content, self.columns, self.encoding())

    def encoding(self) -> dict[str, Any]:
        return {"types": self._types, "columns": self._summary["columns"]}

    @property
    def has_splits(self) -> bool:
        return bool(split_columns(self.table))

    def has_column(self, name: str) -> bool:
        return bool(self.table.matching(name))

    def splits(self) -> np.ndarray:
        splits = read_splits(self.table)
        assert splits is not None
        return splits

    def times(self, column: str) -> np.ndarray:
        return read_times(self.table, column)

    def working_bytes(self) -> int:
        return min(self.table.stream_bytes(3), 3 * CELL_BYTES * self.count)

    def feature_batches(self) -> Iterator[Rows]:
        return sparse_batches(self.table, self._summary["columns"], {}, self.columns[0])

    def fragments(self, size: int) -> list[Fragment[Edges]]:
        reader = copy.copy(self)
        names = [*self.columns, self.type_column] if self.type_column else self.columns
        portable = {index: index.portable() for index in self._indices}
        reader._indices = [portable[index] for index in self._indices]
        return self.table.fragments(reader._edges_in, names, size, len(names))

    def _edges_in(self, batch: list[Cells]) -> Edges:
        pairs = zip(self._indices, batch, strict=False)
        src, dst = (index.ids.find(id_values(cells)) for index, cells in pairs)
        if min(src.min(), dst.min()) < 0:
            raise self._unknown(batch, src, dst)
        weight = checked_weights(numbers(batch[2]), batch[0].where) if self.weighted else None
        if self.tail_start:
            dst = dst + np.int32(self.tail_start)
        if self._types:
            codes = relation_codes(batch[-1], self._types)
            # A relation that the run does not know becomes a self-loop, which is dropped.
            start = (codes.clip(0) * self.span).astype(np.int32)
            src, dst = start + src, start + np.where(codes < 0, src, dst)
        return Edges(src, dst, weight)

    def _unknown(self, batch: list[Cells], src: np.ndarray, dst: np.ndarray) -> UserError:
        is_plain = (self.head, self.name, self.tail) == PLAIN
        side = int(src.min() >= 0)
        same_type = self.head == self.tail
        rows = np.flatnonzero((src < 0) | (dst < 0) if same_type else (src, dst)[side] < 0)
        lines = (
            f"{cells.where(row)} has {cells.values[int(row)].as_py()!r} in the column {cells.name}"
            for row in rows[:SHOWN_ROWS]
            for cells in [batch[0] if src[row] < 0 else batch[1]]
        )
        kind = "" if is_plain else f" of the type {(self.head, self.tail)[side]}"
        remedy = _remedy(self._indices[side], batch[0 if same_type else side], len(rows))
        return UserError(
            f"Edges refer to unknown nodes{kind}. {remedy}:{shown_rows(lines, len(rows))}"
        )


def relation_codes(cells: Cells, types: dict[str, Any]) -> np.ndarray:
    """Each edge's place among its table's relations, or −2. Empty cells may be the last one."""
    codes = category_codes(cells, types)
    codes[codes == -1] = len(types["categories"]) if types["flag"] else -2
    return codes


def _remedy(index: IdIndex, ends: Cells, unknown: int) -> str:
    """For a batch with that many edges to unknown nodes."""
    nodes = index.origin
    if unknown <= len(ends.values) / 2:
        return f"Add those to {nodes.name}, or remove the edges"
    wanted = as_text(ends).unique()[:_TRIED_IDS]
    for name in nodes.columns[:_TRIED_COLUMNS]:
        batches = nodes.map(lambda batch: batch[0], [name])
        plain = (as_text(c) for c in batches if is_text(c.values) or is_numeric(c.values.type))
        found = {
            each
            for text in plain
            for each in text.filter(pc.is_in(text, wanted)).unique().to_pylist()
        }
        if name != index.column and len(found) == len(wanted):
            return f"They are in the column {name} of {nodes.name}: set data.id_column={name}"
    return (
        f"Most are not in the column {index.column} of {nodes.name}. Add them there, or name "
        "the right columns with data.id_column, data.src_column and data.dst_column"
    )
