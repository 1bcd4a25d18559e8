"""The features of `encoder`, in batches that keep categories, words and sparse vectors sparse."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby

import numpy as np

from wavescale.datasets.sparse_rows import Csr, Rows, compact, csr, joined
from wavescale.datasets.tables.cells import Cells
from wavescale.datasets.tables.encoder import (
    Column,
    Encoder,
    batch_width,
    category_codes,
    filled_lists,
)
from wavescale.datasets.tables.reading import Table
from wavescale.datasets.tables.sparse_cells import sparse_matrix
from wavescale.datasets.tables.text_columns import TEXTS, TextEncoder

_APART = ("category", "list", "sparse", *TEXTS)
_LEAST_CELLS = 256
"""A row counts as at least this wide, which bounds what its batch is projected to."""


def sparse_batches(
    table: Table, columns: list[Column], kept: Mapping[str, Csr], id_column: str
) -> Iterator[Rows]:
    """The columns that are `kept` whole, with no cell missing, are not read again."""
    groups = [
        group
        for apart, run in groupby(columns, lambda column: column["kind"] in _APART)
        for group in ([[column] for column in run] if apart else [list(run)])
    ]
    read = [group for group in groups if group[0]["name"] not in kept]
    encoders = [*map(_encoder, read)]

    def encode(batch: list[Cells]) -> tuple[int, Iterator[Rows]]:
        cells = iter(batch)
        shares = ([next(cells) for _ in group] for group in read)
        return len(batch[0].values), iter([e(s) for e, s in zip(encoders, shares, strict=True)])

    # Even with nothing to read, the table says where the batches are cut.
    names = [column["name"] for group in read for column in group] or [id_column]
    start, width = 0, max(sum(map(batch_width, columns)), _LEAST_CELLS)
    for count, blocks in table.map(encode, names, width):
        rows = slice(start, start := start + count)
        held = (kept.get(group[0]["name"]) for group in groups)
        yield joined([next(blocks) if whole is None else whole[rows] for whole in held], axis=1)


def _encoder(group: list[Column]) -> Callable[[list[Cells]], Rows]:
    if group[0]["kind"] in TEXTS:
        return partial(_encode_text, TextEncoder(group[0]))
    return partial(_encode, group[0]) if group[0]["kind"] in _APART else Encoder(group)


def _encode_text(encoder: TextEncoder, batch: list[Cells]) -> Rows:
    return _flagged(encoder.column, *encoder(batch[0]))


def _encode(column: Column, batch: list[Cells]) -> Rows:
    (cells,) = batch
    if column["kind"] == "sparse":
        return sparse_matrix(cells)[:, : column["width"]]
    if column["kind"] == "list":
        values, empty = filled_lists(cells, column)
        block = compact(values)
        block = block.copy() if block is values else block  # It may be Arrow's memory.
    else:
        codes = category_codes(cells, column)
        known, empty = codes >= 0, codes == -1
        starts, ones = np.append(0, np.cumsum(known)), np.ones(known.sum(), np.float32)
        block = csr((len(codes), len(column["categories"])), starts, codes[known], ones)
    return _flagged(column, block, empty)


def _flagged(column: Column, block: Rows, empty: np.ndarray) -> Rows:
    return joined([block, empty[:, None].astype(np.float32)], 1) if column.get("flag") else block
