"""From feature columns to float32. An encoding is a JSON list with one entry for each column:

- `number` and `list`: `fill` replaces what is missing, then comes `(x − centre) / scale`;
- `category`: an indicator for each of `categories`, all zero for an empty or any other cell.
"""

from typing import Any

import numpy as np

from wavescale.datasets.checks import checked_features
from wavescale.datasets.moments import standardise
from wavescale.datasets.tables.cells import Cells, matrix, numbers, word_key, words

Column = dict[str, Any]


def column_width(column: Column) -> int:
    if column["kind"] == "category":
        return len(column["categories"])
    return len(column["fill"]) if column["kind"] == "list" else 1


def category_codes(cells: Cells, column: Column) -> np.ndarray:
    """Each cell's index among the categories: −1 if it is empty, and −2 if it is another."""
    index = {category: code for code, category in enumerate(column["categories"])}
    distinct, which = words(cells)
    codes = [index.get(word_key(word, column["match_case"]), -2) for word in distinct]
    return np.array([*codes, -1])[which]


def encode(batch: list[Cells], columns: list[Column]) -> np.ndarray:
    """float32 [rows, the columns' widths]."""
    widths = [column_width(column) for column in columns]
    # Filled a column at a time, which wants each column contiguous.
    encoded = np.zeros((sum(widths), len(batch[0].values)), np.float32)
    for cells, column, out in zip(
        batch, columns, np.split(encoded, np.cumsum(widths)), strict=False
    ):
        if column["kind"] == "category":
            codes = category_codes(cells, column)
            rows = np.flatnonzero(codes >= 0)
            out[codes[rows], rows] = 1
            continue
        values = matrix(cells, len(out)) if column["kind"] == "list" else numbers(cells)[:, None]
        if (missing := np.isnan(values)).any():
            values = np.where(missing, np.asarray(column["fill"], np.float64), values)
        if (column["centre"], column["scale"]) != (0, 1):
            values = standardise(values, column["centre"], column["scale"])
        out[:] = checked_features(values, cells.where, lambda _, name=cells.name: name).T  # type: ignore[misc]
    return np.ascontiguousarray(encoded.T)
