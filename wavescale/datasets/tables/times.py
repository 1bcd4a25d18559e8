"""Dates and times, typed or written, as seconds since 1970 in UTC."""

import re
import threading
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.datasets.tables.cells import MISSING, Cells, as_text, flags, is_text, numbers
from wavescale.datasets.tables.reading import Table

ISO = "ISO8601"
_FILTERS = threading.Lock()
"""Threads that catch warnings at once would restore each other's filters."""
_DATE = re.compile(
    r"(\w+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{4}"
    r"|\d\d?[-/](\d\d?|[a-z]{3})[-/]\d\d|\d\d\.\d\d\.\d\d|[a-z]{3,9} \d\d?,?( [\d:+ ]+)? \d{4})"
    r"(,?[T :].*)?|(19|20)\d\d-[01]\d|\d{8}T\d{6}Z?|([01]\d|2[0-3]):[0-5]\d:[0-5]\d",
    re.IGNORECASE,
)
_UNGUESSED = [
    *(
        day + time
        for day in ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y")
        for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
    ),
    *("%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%H:%M:%S"),
]
"""Usual formats that pandas does not propose."""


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
        if (formats := [each for each in formats if unread[each] == min(unread.values())]) == [ISO]:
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
    # Such as a date without its time, or a snapshot that was saved another way.
    for other in (ISO, "mixed") if len(unread) else ():
        rest = cells._replace(values=cells.values.take(unread))
        dated = flags(pc.match_substring_regex(_written(rest), f"(?i)^({_DATE.pattern})$"))
        again, _ = _parse(rest, other, day_first=bool(re.match(r"(%a\W+)?%d", written_as)))
        parsed[unread] = np.where(dated, again, np.nan)
        unread = unread[np.isnan(parsed[unread])]
    if len(unread):
        raise cells.error(
            int(unread[0]),
            "that is not a date like the column's others. Write it as 2025-01-31 or empty it, or "
            "name the column in data.categorical_columns or data.ignored_columns.",
        )
    return parsed


def _is_typed(values: pa.Array) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def _written(cells: Cells) -> pa.Array:
    text = pc.replace_substring_regex(as_text(cells), r" (UTC|GMT)$", "")
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array([*MISSING, "nat"])), None, text)


def _formats(word: str) -> list[str]:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    with _FILTERS, warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(word, dayfirst=first) for first in (False, True)]
    if re.match(r"\d{4}-\d\d|\d{8}T", word):
        return [] if pd.isna(pd.to_datetime(word, "coerce", utc=True)) else [ISO]
    if not any(guesses):
        return [
            each for each in _UNGUESSED if pd.notna(pd.to_datetime(word, "coerce", format=each))
        ]
    # Nobody writes the day between year and month, or the month first with dots.
    usual = (each for each in guesses if each and not re.match(r"%Y.%d|%m\.", each))
    # May is its own abbreviation.
    return list(
        dict.fromkeys(each.replace("%B", "%b") if "May" in word else each for each in usual)
    )


def _parse(cells: Cells, written_as: str, day_first: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, and the rows that are neither empty nor in that format."""
    import pandas as pd

    text = _written(cells)
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(text.to_pandas(), "coerce", day_first, format=written_as, utc=True)
    parsed = np.array(seconds(cells._replace(values=pa.array(times)), written_as))
    return parsed, np.flatnonzero(np.isnan(parsed) & flags(text.is_valid()))
