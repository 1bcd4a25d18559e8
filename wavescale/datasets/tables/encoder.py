"""From feature columns to float32. An encoding is a JSON list with one entry for each column:

- `curve`: `fill` replaces what is missing, then come the `knots` and `scores` of `scaling`;
- `time`: the same for its seconds, then a cosine and a sine for each of its `cycles`;
- `number` and `list`: `fill` replaces what is missing, then comes `(x − centre) / scale`;
- `category`: an indicator for each of `categories`, all zero for an empty or any other cell;
- `sparse`: the cell's values at their indices below `width`, and zero elsewhere;
- `text`: a weight for each of the hashed `terms` of `vocabulary`, scaled to `length`;
- `embedding`: the `width` numbers that `model` gives at `revision`, scaled to `length`.

With `flag`, one more feature is 1 where the cell is empty.
"""

from typing import Any

import numpy as np

from wavescale.datasets.checks import checked_features
from wavescale.datasets.moments import standardise
from wavescale.datasets.sparse_rows import to_dense
from wavescale.datasets.tables.cells import Cells, matrix, number_block, word_key, words
from wavescale.datasets.tables.scaling import apply_curve
from wavescale.datasets.tables.sparse_cells import sparse_matrix
from wavescale.datasets.tables.text_columns import TEXT_CELLS, TEXTS, TextEncoder
from wavescale.datasets.tables.times import seconds

Column = dict[str, Any]
SCALARS = ("number", "curve")
DAY, WEEK = 86_400, 7 * 86_400


def value_width(column: Column) -> int:
    """The numbers in one of its cells."""
    return len(column["fill"]) if column["kind"] == "list" else 1


def batch_width(column: Column) -> int:
    """The values that one of its cells counts as, when batches are sized."""
    return TEXT_CELLS if column["kind"] in TEXTS else value_width(column)


def column_width(column: Column) -> int:
    """The features that it becomes."""
    if column["kind"] == "sparse":
        return column["width"]
    if column["kind"] in TEXTS:
        return (column.get("width") or len(column["terms"])) + column.get("flag", False)
    own = len(column["categories"]) if column["kind"] == "category" else value_width(column)
    return own + 2 * len(column.get("cycles", ())) + column.get("flag", False)


def category_codes(cells: Cells, column: Column) -> np.ndarray:
    """Each cell's index among the categories: −1 if it is empty, and −2 if it is another."""
    index = {category: code for code, category in enumerate(column["categories"])}
    distinct, which = words(cells)
    # A column of whole numbers is written as 7.0 once it has an empty cell, and as 7 before.
    keys = (word_key(word, column["match_case"]) for word in distinct)
    codes = [index.get(k, index.get(k.removesuffix(".0"), index.get(f"{k}.0", -2))) for k in keys]
    return np.array([*codes, -1])[which]


class Encoder:
    """From a batch of the `columns` to float32 [rows, their widths]."""

    def __init__(self, columns: list[Column], caches: bool = True) -> None:
        """Unless it `caches`, embedded texts are neither looked up on disk nor kept there."""
        self.columns = columns
        self.starts = np.cumsum([0, *map(column_width, columns)])
        self.scalars = [at for at, column in enumerate(columns) if column["kind"] in SCALARS]
        self._places = self.starts[self.scalars]
        self.others = sorted(set(range(len(columns))) - set(self.scalars))
        self.texts = {
            at: TextEncoder(c, caches) for at, c in enumerate(columns) if c["kind"] in TEXTS
        }
        scalars = [columns[at] for at in self.scalars]
        self.fills = np.array([column["fill"] for column in scalars], np.float64)[:, None]
        self.flagged = np.array([column.get("flag", False) for column in scalars], bool)
        # A wide table's batches have few rows, so its columns are taken together where they can be.
        lines = np.array([_line(column) for column in scalars], np.float64).reshape(-1, 4)
        self.centres, self.scales, self.lows, self.highs = lines.T[..., None]
        self.curves = [
            np.array([column["knots"], column["scores"]]) if "knots" in column else None
            for column in scalars
        ]

    def __call__(self, batch: list[Cells]) -> np.ndarray:
        # Filled a column at a time, which wants each column contiguous.
        encoded = np.zeros((self.starts[-1], len(batch[0].values)), np.float32)
        if self.scalars:
            self._put_scalars([batch[at] for at in self.scalars], encoded)
        for at in self.others:
            out = encoded[self.starts[at] : self.starts[at + 1]]
            if at in self.texts:
                rows, empty = self.texts[at](batch[at])
                out[: rows.shape[1]], out[rows.shape[1] :] = to_dense(rows).T, empty
            else:
                _put(batch[at], self.columns[at], out)
        return np.ascontiguousarray(encoded.T)

    def _put_scalars(self, batch: list[Cells], encoded: np.ndarray) -> None:
        values = number_block(batch)
        if (infinite := np.isinf(values)).any():
            at, row = np.argwhere(infinite)[0]
            raise batch[at].error(int(row), "features must be finite. Correct it or empty it.")
        scaled, where = self._scaled(values, encoded), batch[0].where
        encoded[self._places] = checked_features(scaled.T, where, lambda at: batch[at].name).T

    def of_numbers(self, values: np.ndarray) -> np.ndarray | None:
        """From float64 [columns, rows], if all are scalars. None if some value is to be refused."""
        encoded = np.zeros((self.starts[-1], values.shape[1]), np.float32)
        with np.errstate(over="ignore"):
            encoded[self._places] = self._scaled(values, encoded)
        return None if np.isinf(values).any() or np.isinf(encoded).any() else encoded.T

    def _scaled(self, values: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """It also sets the flags in `encoded`."""
        if (missing := np.isnan(values)).any():
            values = np.where(missing, self.fills, values)
            encoded[self._places[self.flagged] + 1] = missing[self.flagged]
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = standardise(values, self.centres, self.scales)
        for at in np.flatnonzero(((values < self.lows) | (values > self.highs)).any(1)):
            scaled[at] = apply_curve(values[at], *self.curves[at])  # type: ignore[misc]
        return scaled


def _line(column: Column) -> tuple[float, float, float, float]:
    """A centre and a scale, and the range of values for which they are the whole encoding."""
    if column["kind"] == "number":
        return column["centre"], column["scale"], -np.inf, np.inf
    if len(column["knots"]) > 2:
        return 0, 1, np.inf, -np.inf
    (low, high), (first, last) = column["knots"], column["scores"]
    scale = (high - low) / (last - first)
    return low - first * scale, scale, low, high


def filled_lists(cells: Cells, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """float32 [rows, length], and which cells are empty."""
    values = matrix(cells, value_width(column))
    empty = (missing := np.isnan(values)).all(1)
    if missing.any():
        values = np.where(missing, np.asarray(column["fill"], np.float64), values)
    return checked_features(values, cells.where, lambda _: cells.name), empty


def _put(cells: Cells, column: Column, out: np.ndarray) -> None:
    if column["kind"] == "category":
        codes = category_codes(cells, column)
        rows, empty = np.flatnonzero(codes >= 0), codes == -1
        out[codes[rows], rows] = 1
    elif column["kind"] == "time":
        empty = np.isnan(times := seconds(cells, column["format"]))
        times = np.where(empty, column["fill"], times)
        out[0] = apply_curve(times, np.array(column["knots"]), np.array(column["scores"]))
        for at, period in enumerate(column["cycles"]):
            within = times % period if period == DAY else times // DAY * DAY % period
            angles = 2 * np.pi * within / period
            out[1 + 2 * at : 3 + 2 * at] = np.where(empty, 0, [np.cos(angles), np.sin(angles)])
    elif column["kind"] == "sparse":
        entries = sparse_matrix(cells)[:, : column["width"]].tocoo()
        out[entries.col, entries.row] = entries.data
    else:
        values, empty = filled_lists(cells, column)
        out[: values.shape[1]] = values.T
    if column.get("flag"):
        out[-1] = empty
