"""What a program passes to a predictor, as Arrow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.tables.cells import Cells
from wavescale.datasets.tables.frames import node_frame
from wavescale.datasets.tables.ids import id_values
from wavescale.datasets.tables.layout import Layout
from wavescale.datasets.tables.reading import Table, plain_values

_FAILURES = AttributeError, OverflowError, TypeError, ValueError


def given_nodes(nodes: Any, id_column: str | None, target: str) -> pa.Table | dict[str, pa.Table]:
    if isinstance(nodes, Mapping) and all(map(_is_table, nodes.values())):
        return {kind: given_table(own, "nodes", id_column, kind) for kind, own in nodes.items()}
    return given_table(nodes, "nodes", id_column, target)


def given_edges(edges: Any) -> pa.Table | dict[tuple[str, str, str], pa.Table] | None:
    if isinstance(edges, Mapping) and all(isinstance(key, tuple) for key in edges):
        return {triple: given_table(own, "edges") for triple, own in edges.items()}
    return None if edges is None else given_table(edges, "edges")


def given_table(
    table: Any, name: str, id_column: str | None = None, kind: str | None = None
) -> pa.Table:
    """A frame of nodes of some `kind` may have their ids as its index."""
    if isinstance(table, pa.Table):
        return table
    try:
        if isinstance(table, list):
            keys = dict.fromkeys(key for row in table for key in row)
            table = {key: [row.get(key) for row in table] for key in keys}
        if isinstance(table, Mapping):
            return pa.table({key: _column(values) for key, values in table.items()})
        if kind and hasattr(table, "reset_index"):
            # An index that only numbers the rows would hide a column of ids by another name.
            has_ids = table.index.name or list(table.index) != list(range(len(table)))
            return pa.table(node_frame(table, id_column, kind, indexed=bool(has_ids)))
        return pa.table(table)
    except _FAILURES as error:
        raise UserError(
            f"{name} must be an Arrow table, a data frame, a dict of columns or a list of rows: "
            f"{error}"
        ) from error


def wanted_ids(ids: Any, config: ColumnsConfig, kind: str, memory: int) -> pa.Array:
    """From a sequence, or from a table of nodes of that `kind`."""
    if hasattr(ids, "columns") or isinstance(ids, Mapping):
        given = given_table(ids, "ids", config.id_column, kind)
        table = Table.in_memory(given, "the table of ids", memory)
        name = Layout(config, Path(), memory, kind).id_column(table)
        ids = given.column(table.parts[0].columns.index(name))
    values = plain_values(_given_ids(ids))
    return id_values(Cells("id", values, lambda row: f"Item {row + 1} of the ids"))


def _given_ids(ids: Any) -> pa.Array:
    try:
        column = _column([ids] if np.isscalar(ids) else ids)
    except _FAILURES as error:
        raise UserError(f"The ids must be all integers or all text: {error}") from error
    if not len(column):
        raise UserError("There are no ids: give at least one.")
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _is_table(value: Any) -> bool:
    is_rows = isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)
    return is_rows or isinstance(value, Mapping) or hasattr(value, "columns")


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str):
        raise TypeError(f"{values!r} is one value, not a list of them")
    if hasattr(values, "__array__") and not hasattr(values, "index"):
        values = np.asarray(values)
        values = list(values) if values.ndim > 1 else values
    try:
        return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())
