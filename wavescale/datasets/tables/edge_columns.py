"""What the columns of an edge table are, besides the ends and the weight."""

import re

from wavescale.common.errors import UserError
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.tables.encoder import Column, column_width
from wavescale.datasets.tables.leaks import names_a_split
from wavescale.datasets.tables.reading import Table
from wavescale.datasets.tables.split_columns import split_columns
from wavescale.datasets.tables.survey import count_words

MOST_VALUES = 64
_TYPE_NAMES = ("type", "relation")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NEVER = re.compile(
    r"(e|u|uu|gu|edge|row|order|user|item|txn|transaction|event|session|record)?ids?"
    r"|key|index|idx|no|nr|unnamed"
    r"|ts|timestamps?|date|datetime|year|epoch|created|updated"
    r"|split|fold|mask|train|label"
)
"""Words in the name of an id, a time, a split or a label."""
_NEVER_ALONE = {"weight", "weights", "day", "month", "step", "test", "valid", "val"}
_DURATIONS = {"watch", "dwell", "play", "travel", "wait", "response", "spent", "elapsed", "total"}
"""Beside one of these, `time` is a length of time."""


def type_column(table: Table, taken: list[str], config: ColumnsConfig) -> Column | None:
    """The column that gives the relations, as a category. An empty cell is one more relation."""
    if config.type_column is None:
        ignored = {name for pattern in config.ignored_columns for name in table.matching(pattern)}
        names = [name for name in map(table.find, _TYPE_NAMES) if name not in (*taken, *ignored)]
    else:
        names = [table.find(config.type_column)] if config.type_column else []
    for name in filter(None, names):
        counts = count_words(table, [name], config.match_case, MOST_VALUES)[name]
        has_empty = len(counts) <= MOST_VALUES and counts.total() < table.count_rows()
        if 1 < (values := len(counts) + has_empty) <= MOST_VALUES:
            column = {"name": name, "categories": sorted(counts), "match_case": config.match_case}
            return column | {"flag": has_empty}
        if config.type_column and values > MOST_VALUES:
            raise UserError(
                f"data.type_column={name} has over {MOST_VALUES} values in {table.name}. Merge the "
                "rare ones, or leave the key out to read the column as a feature."
            )
    return None


def feature_candidates(table: Table, taken: list[str], config: ColumnsConfig) -> list[str]:
    """By their names. A label on an edge would give those of its ends away."""
    if not table.parts[0].has_header:
        return []
    turned_off = _TYPE_NAMES * (config.type_column == "")
    patterns = (config.label_column, config.time_column, *turned_off)
    never = {*taken, *split_columns(table)}
    for pattern in filter(None, (*patterns, *config.ignored_columns)):
        never |= set(table.matching(pattern))
    wanted = ["*"] if config.feature_columns is None else config.feature_columns
    chosen = dict.fromkeys(name for pattern in wanted for name in table.matching(pattern))
    return [n for n in chosen if n not in never and not _is_bookkeeping(n)]


def _is_bookkeeping(name: str) -> bool:
    parts = [word.lower() for word in _WORD.findall(name)]
    own = [word for word in parts if word not in ("edge", "is")]
    is_moment = parts[-1:] == ["at"] or ("time" in parts and _DURATIONS.isdisjoint(parts))
    alone = len(own) == 1 and own[0] in _NEVER_ALONE
    return is_moment or alone or any(map(_NEVER.fullmatch, parts))


def describes_ends(column: Column) -> bool:
    """By its values. One category on every edge says no more than their count."""
    if column["kind"] == "category":
        return column_width(column) > 1 and not names_a_split(column)
    return column["kind"] != "time"
