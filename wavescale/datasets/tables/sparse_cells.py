"""Cells that list only their nonzero values: `map<int, number>` or `struct<indices, values>`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.datasets.sparse_rows import Csr, csr
from wavescale.datasets.tables.cells import Cells, flags, is_numeric, numbers

MOST_COLUMNS = 1 << 24
_LISTS = pa.ListType | pa.LargeListType
_SPARK_DENSE = 1
"""The `type` of one of Spark's vectors that lists every value, and no indices."""


def holds_sparse(kind: pa.DataType) -> bool:
    if pa.types.is_map(kind):
        return pa.types.is_integer(kind.key_type) and is_numeric(kind.item_type)
    fields = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    indices, values = fields.get("indices"), fields.get("values")
    if not (isinstance(indices, _LISTS) and isinstance(values, _LISTS)):
        return False
    has_indices = pa.types.is_integer(indices.value_type) or pa.types.is_null(indices.value_type)
    return has_indices and is_numeric(values.value_type)


def sparse_matrix(cells: Cells) -> Csr:
    """float32 [rows, `MOST_COLUMNS`]. An empty cell is all zeros, and a repeated index adds up."""
    if not holds_sparse(cells.values.type):
        if cells.values.null_count < len(cells.values):
            raise cells.error(0, "it must be a map<int, float> or a struct of indices and values.")
        cells = cells._replace(values=pa.nulls(len(cells.values), pa.map_(pa.int8(), pa.int8())))
    lengths, indices, values = _entries(cells)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    with np.errstate(over="ignore"):
        single = numbers(cells._replace(values=values)).astype(np.float32)
    for usable, problem in (
        ((indices >= 0) & (indices < MOST_COLUMNS), f"indices must be 0 to {MOST_COLUMNS - 1:,}"),
        (np.isfinite(single), "values must be finite in float32"),
    ):
        if not usable.all():
            row = int(np.searchsorted(starts, usable.argmin(), "right")) - 1
            raise cells.error(row, f"{problem}. Correct it.")
    matrix = csr((len(lengths), MOST_COLUMNS), starts, indices, single)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _entries(cells: Cells) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """Each row's number of entries, and all their indices and values."""
    column = cells.values
    if pa.types.is_map(column.type):
        pairs = column.cast(pa.list_(column.type.field(0)))
        keys, values = pairs.flatten().flatten()
        return _lengths(pairs), _integers(keys), values
    keys, values = (pc.struct_field(column, name) for name in ("indices", "values"))
    lengths, whole = _lengths(values), np.zeros(len(column), bool)
    if column.type.get_field_index("size") >= 0 and column.type.get_field_index("type") >= 0:
        whole = flags(pc.equal(pc.struct_field(column, "type"), _SPARK_DENSE))
    if (uneven := _lengths(keys) != lengths * ~whole).any():
        raise cells.error(int(uneven.argmax()), "give it as many indices as values.")
    indices = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    indices[np.repeat(~whole, lengths)] = _integers(keys.flatten())
    return lengths, indices, values.flatten()


def _lengths(lists: pa.Array) -> np.ndarray:
    return _integers(pc.list_value_length(lists).fill_null(0))


def _integers(values: pa.Array) -> np.ndarray:
    return values.cast(pa.int64(), safe=False).fill_null(-1).to_numpy()
