"""The feature columns of a request's table, encoded as the run's were."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.datasets.checks import checked_features
from wavescale.datasets.tables.cells import Cells, holds_lists, matrix, numbers
from wavescale.datasets.tables.encoder import Encoder
from wavescale.datasets.tables.reading import ArrowPart, Table
from wavescale.datasets.tables.split_columns import split_columns
from wavescale.datasets.tables.survey import require_columns

_FEW_ROWS = 256


class ColumnReader:
    """A run that was not trained from tables takes any columns that give `width` numbers."""

    def __init__(self, encoding: Mapping[str, Any], width: int) -> None:
        self.columns, self.width = encoding.get("columns"), width
        self._names = [column["name"] for column in self.columns or ()]
        self._encoder = Encoder(self.columns, caches=False) if self.columns else None

    def read(self, table: Table, reserved: Sequence[str]) -> Iterator[np.ndarray]:
        """Batches of float32 [rows, `width`]. The `reserved` columns are no features."""
        if not self.width:
            return iter([np.empty((table.count_rows(), 0), np.float32)])
        if self.columns and self._encoder:
            if (encoded := self._all_at_once(table, self._encoder)) is not None:
                return iter([encoded])
            require_columns(table, self.columns)
            return map(self._encoder, table.batches(self._names, self.width))
        others = {*reserved, table.find("label"), table.find("y"), *split_columns(table)}
        if not (names := [name for name in table.columns if name not in others]):
            raise self._mismatch(table, names, 0)
        return (self._as_given(table, batch) for batch in table.batches(names, self.width))

    def _all_at_once(self, table: Table, encoder: Encoder) -> np.ndarray | None:
        """A few rows of plain numbers in one step, where each column would take as long."""
        (part, *_), names = table.parts, self._names
        if encoder.others or not isinstance(part, ArrowPart) or part.rows > _FEW_ROWS:
            return None
        try:
            (batch,) = part.table.select(names).to_batches()
            values = batch.to_tensor(null_to_nan=True).to_numpy()
        except (KeyError, TypeError, ValueError):  # Such as other spellings, or text.
            return None
        return encoder.of_numbers(values.T.astype(np.float64))

    def _as_given(self, table: Table, batch: list[Cells]) -> np.ndarray:
        blocks = [
            matrix(cells) if holds_lists(cells, bare=True) else numbers(cells)[:, None]
            for cells in batch
        ]
        if (values := np.hstack(blocks)).shape[1] != self.width:
            raise self._mismatch(table, [cells.name for cells in batch], values.shape[1])
        return checked_features(values, batch[0].where)

    def _mismatch(self, table: Table, names: list[str], found: int) -> UserError:
        source = f", in the columns {listing(names)}" * bool(names)
        return UserError(
            f"The run reads {self.width:,} features, but {table.name} has {found:,}{source}. Give "
            "them as one column of lists, or as a column each in the order of training."
        )
