"""Telling that a lone edge table joins two node types, such as users and items."""

import re

import pyarrow as pa

from wavescale.datasets.config import LINK
from wavescale.datasets.tables.cells import column_key
from wavescale.datasets.tables.ids import IdLookup, distinct_ids, filled_ids
from wavescale.datasets.tables.layout import Layout
from wavescale.datasets.tables.reading import Table

_ID = r"(?:[ _.-]?(?:id|idx|index|no|name|code))?"
_TAKERS = re.compile(rf"(user|customer|client|member|visitor|reviewer|session|playlist){_ID}")
_TAKEN = re.compile(
    r"(item|product|sku|asin|movie|film|book|isbn|song|track|artist|album|video|game|app|article"
    rf"|post|page|business|venue|course|recipe|job|ad){_ID}"
)


def named_types(layout: Layout, table: Table) -> dict[str, str] | None:
    """Of a table with one column like `user_id` and one like `item_id`, those two by type."""
    config = layout.config
    heads, tails = (
        {match[1]: name for name in names if (match := words.fullmatch(column_key(name)))}
        for words, key in ((_TAKERS, config.src_column), (_TAKEN, config.dst_column))
        for names in [table.matching(key) if key else table.columns]
    )
    if len(heads) == len(tails) == 1 and not layout.has_usual_ends(table):
        return heads | tails
    return None


def two_types(layout: Layout, table: Table) -> dict[str, str] | None:
    """The column of each type, heads first; None if both ends may be nodes of one type.

    By their names, since user 7 is not item 7. For links, also if no id is at both ends.
    """
    if named := named_types(layout, table):
        return named
    src, dst = layout.edge_columns(table)[:2]
    kinds = [re.sub(f"(?<=.){_ID}$", "", column_key(name)) for name in (src, dst)]
    differ = bool(_TAKERS.fullmatch(kinds[0])) != bool(_TAKERS.fullmatch(kinds[1]))
    if (differ and any(map(_TAKEN.fullmatch, kinds))) or (
        layout.config.task == LINK and _are_disjoint(table, src, dst)
    ):
        is_named = table.parts[0].has_header and kinds[0] != kinds[1]
        return dict(zip(kinds if is_named else ("src", "dst"), (src, dst), strict=True))
    return None


def _are_disjoint(table: Table, src: str, dst: str) -> bool:
    def overlap(first: pa.Array, second: pa.Array) -> bool:
        return bool((IdLookup(first).find(second) >= 0).any())

    start = next(iter(table.batches([src, dst])), None)
    if start is None or overlap(*(filled_ids([cells]) for cells in start)):
        return False
    return not overlap(*(distinct_ids([(table, [name])]) for name in (src, dst)))
