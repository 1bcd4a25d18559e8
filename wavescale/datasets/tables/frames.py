"""Tables that a program holds in memory."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.datasets.tables.cells import column_key
from wavescale.datasets.tables.layout import ID_NAMES


def arrow_tables(edges: Any, nodes: Any, id_column: str | None) -> tuple[Any, Any]:
    """From Arrow tables, or anything that converts to one, such as pandas' data frames.

    A typed graph is two mappings to such tables: from `(head, relation, tail)`, and from the type.
    """
    try:
        if isinstance(edges, Mapping) and edges and all(isinstance(key, tuple) for key in edges):
            links = {(head, name, tail): pa.table(own) for (head, name, tail), own in edges.items()}
            by_type = {} if nodes is None else nodes
            return links, {kind: _nodes(own, id_column, kind) for kind, own in by_type.items()}
        return pa.table(edges), None if nodes is None else _nodes(nodes, id_column, None)
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"The pair (edges, nodes) must be two Arrow tables: {error}") from error


def _nodes(nodes: Any, id_column: str | None, kind: str | None) -> pa.Table:
    return pa.table(node_frame(nodes, id_column, kind) if hasattr(nodes, "reset_index") else nodes)


def node_frame(frame: Any, id_column: str | None, kind: str | None, indexed: bool = True) -> Any:
    """Ready for Arrow. If it is `indexed`, its index gives the ids unless a column does."""
    names = {column_key(str(name)) for name in frame.columns} & {f"{kind}_id", kind}
    return _in_plain_types(frame if names or not indexed else _with_index_as_ids(frame, id_column))


def _in_plain_types(frame: Any) -> Any:
    """Arrow has no sparse columns, and no text for intervals, periods or mixed objects."""
    import pandas as pd

    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if isinstance(column.dtype, pd.SparseDtype):
            frame[name] = column.sparse.to_dense()
        values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        kind = pd.api.types.infer_dtype(values)
        mixed = kind.startswith("mixed") and any(isinstance(cell, str) for cell in values)
        if mixed or kind in ("interval", "period"):
            frame[name] = column.astype("string")
    return frame


def _with_index_as_ids(frame: Any, id_column: str | None) -> Any:
    wanted, index = {*map(column_key, [id_column] if id_column else ID_NAMES)}, frame.index
    if wanted & {column_key(str(name)) for name in frame.columns} or index.nlevels > 1:
        return frame
    if index.name is not None:
        named = column_key(str(index.name)) in wanted
        return frame.reset_index(names=None if named or id_column else "id")
    # An index that only numbers the rows may hide the real ids, in a column of another name.
    rivals = frame.select_dtypes("integer").items()
    if id_column or any(set(column) == set(index) for _, column in rivals):
        return frame
    return frame.reset_index(names="id")
