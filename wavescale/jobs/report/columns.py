"""What became of each column of the tables, in words."""

from collections.abc import Mapping
from typing import Any

from wavescale.datasets.tables.encoder import DAY, Column, column_width, value_width
from wavescale.datasets.typed.matching import TYPED


def column_fates(encoding: Mapping[str, Any]) -> list[tuple[str, int, str]]:
    """Each column's name, the features that it gives, and how."""
    source, typed = encoding["source"], encoding["source"].get(TYPED, {})
    others = [*typed.get("nodes", {}).items(), *typed.get("links", ())]
    tables = [("", source), *((f"{name}: ", own) for name, own in others)]
    return [
        (table + name, width, fate)
        for table, own in tables
        for name, width, fate in _table_fates(own, encoding["normalize"])
    ]


def _table_fates(source: Mapping[str, Any], normalize: str) -> list[tuple[str, int, str]]:
    used = [
        (column["name"], column_width(column), _fate(column, normalize))
        for column in source.get("columns", ())
    ]
    return [
        *((name, 0, f"Left out: {why}") for name, why in source.get("left_out", {}).items()),
        *used,
    ]


def _fate(column: Column, normalize: str) -> str:
    match column["kind"]:
        case "curve":
            words = "Ranked, for its long tails" if len(column["knots"]) > 2 else "Standardised"
        case "time":
            words = "A time, with its weekday" + " and hour" * (DAY in column["cycles"])
        case "category":
            words = "An indicator for each common value"
        case "list":
            words = f"A vector of {value_width(column):,} numbers"
        case "sparse":
            words = f"A sparse vector of {column['width']:,} numbers"
        case "text":
            words = f"Text, as {len(column['terms']):,} hashed words and parts of words"
        case "embedding":
            words = f"Text, embedded by {column['model']} at revision {column['revision'][:12]}"
        case _:
            words = (
                "Standardised" if column["scale"] != 1 else f"As data.normalize={normalize} says"
            )
    return words + "; and whether it is empty" * column.get("flag", False)
