"""Dates and times, typed or written, as seconds since 1970 in UTC."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.datasets.tables.cells import MISSING, Cells, as_text, flags, is_text, numbers
from wavescale.datasets.tables.reading import Table

ISO = "ISO8601"
_DATE = re.compile(
    r"(\w+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})(,?[T ].*)?",
    re.IGNORECASE,
)


def holds_times(cells: Cells) -> bool:
    """Whether most of the first cells are dates, with or without a time of day."""
    if not is_text(cells.values):
        return _is_typed(cells.values)
    words = _written(cells._replace(values=cells.values[:100])).drop_null().to_pylist()
    dates = [word for word in words if _DATE.fullmatch(word)]
    return len(dates) > len(words) / 2 and any(map(_formats, dates[:3]))


def time_format(table: Table, name: str) -> str:
    """The one format that reads the whole column."""
    formats: list[str] = []
    for (cells,) in table.map(list, [name]):
        if _is_typed(cells.values) or not len(written := _written(cells).drop_null()):
            continue
        formats = formats or next(filter(None, map(_formats, written[:100].to_pylist())), [ISO])
        unread = {each: len(_parse(cells, each)[1]) for each in formats}
        seconds(cells, min(formats, key=unread.__getitem__))
        if (formats := [each for each in formats if not unread[each]]) == [ISO]:
            break
    if len(formats) > 1:
        raise UserError(
            f"The dates in the column {name} of {table.name} could have the day or the month "
            "first. Write them as 2025-01-31, or name the column in data.ignored_columns."
        )
    return formats[0] if formats else ISO


def read_times(table: Table, name: str) -> np.ndarray:
    """`data.time_column`, whose cells may also be plain numbers."""
    name = table.require("data.time_column", name)[0]
    if not any(table.map(lambda batch: holds_times(batch[0]), [name])):
        return np.concatenate(list(table.map(lambda batch: numbers(batch[0]), [name])))
    written_as = time_format(table, name)
    return np.concatenate(list(table.map(lambda batch: seconds(batch[0], written_as), [name])))


def seconds(cells: Cells, written_as: str) -> np.ndarray:
    """float64, with NaN for the empty cells."""
    if _is_typed(cells.values):
        values = cells.values.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        return values.to_numpy(zero_copy_only=False) / 1e3
    parsed, unread = _parse(cells, written_as)
    if len(unread) and written_as != ISO:  # A snapshot may have been saved another way.
        again, also_unread = _parse(cells, ISO)
        parsed, unread = np.fmin(parsed, again), np.intersect1d(unread, also_unread)
    if len(unread):
        raise cells.error(
            int(unread[0]),
            "that is not a date like the column's others. Write it as 2025-01-31, or empty it.",
        )
    return parsed


def _is_typed(values: pa.Array) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def _written(cells: Cells) -> pa.Array:
    text = as_text(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array([*MISSING, "nat"])), None, text)


def _formats(word: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(word, dayfirst=first) for first in (False, True)]
    if any(guesses) and re.match(r"\d{4}-\d\d-\d\d", word):
        return [ISO]
    # Nobody writes the day between year and month, or the month first with dots.
    usual = (each for each in guesses if each and not re.match(r"%Y.%d|%m\.", each))
    return list(dict.fromkeys(usual))


def _parse(cells: Cells, written_as: str) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, and the rows that are neither empty nor in that format."""
    import pandas as pd

    text = _written(cells)
    times = pd.to_datetime(text.to_pandas(), format=written_as, utc=True, errors="coerce")
    parsed = seconds(cells._replace(values=pa.array(times)), written_as)
    return parsed, np.flatnonzero(np.isnan(parsed) & flags(text.is_valid()))
