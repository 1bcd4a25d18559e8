"""One pass over feature columns: their checks, their digests, and a sample of their values.

Nothing here depends on where batches or files begin.
"""

import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from wavescale.common.errors import UserError
from wavescale.common.progress import Progress
from wavescale.common.spans import slices
from wavescale.datasets.sharing import repays_sharing, share
from wavescale.datasets.sparse_rows import Csr, Rows, compact, held_bytes, joined, to_csr
from wavescale.datasets.spread import WIDEST_CHECKED
from wavescale.datasets.tables.cells import (
    Cells,
    as_text,
    count_formatted_numbers,
    matrix,
    not_a_number,
    parse_block,
)
from wavescale.datasets.tables.encoder import (
    SCALARS,
    Column,
    batch_width,
    category_codes,
    value_width,
)
from wavescale.datasets.tables.parquet import ParquetPart
from wavescale.datasets.tables.reading import Table
from wavescale.datasets.tables.sparse_cells import sparse_matrix
from wavescale.datasets.tables.text_columns import TEXTS, text_hashes
from wavescale.datasets.tables.times import seconds
from wavescale.executor import Executor

_CHECKING = "Checking the feature columns"
_REMEDY = (
    " If the column is not numeric, name it in data.categorical_columns or data.ignored_columns."
)
_LARGEST = {"curve": 1e307, "time": 1e307}
"""Other kinds reach float32 as they are."""
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_LONG_LIST = 128
_WIDE_SURCHARGE = 3
"""Wide lists go in smaller batches, whose memory is reused and not mapped anew."""
_KEPT_SHARE = 0.05
"""Of `memory=`, for the sparse vectors of all columns."""


@dataclass
class Tally:
    """What is known of a column. Its values are numbers, seconds, categories' codes or hashes."""

    sample: Rows
    """[the sampled rows, the numbers in a cell]; NaN where missing. Dense float64 unless wide."""
    hasher: Any = field(default_factory=xxhash.xxh3_128)
    digest: str = ""
    """Takes the place of `hasher` at the end."""
    empty: int = 0
    low: float = np.nan
    high: float = np.nan
    fractions: bool = False
    others: int = 0
    """Cells that hold something else than a number, or than a known category."""
    formatted: int = 0
    """Those of them that a person would read as a number."""
    problem: UserError | None = None
    """Why the column cannot be used as numbers."""
    rows: int = 0
    width: int = 0
    """Of sparse cells: how many there were, and one more than their largest index."""
    kept: list[Csr] | None = field(default_factory=list)
    """All of a column of long, mostly-zero lists, if there was room, so that it is decoded once."""


class _Block(NamedTuple):
    """Some columns of one batch."""

    members: list[int]
    values: np.ndarray
    """[members, rows, the numbers in a cell]."""
    single: list[bool]
    """Whether each was float32, as which it is digested."""
    empty: np.ndarray
    low: np.ndarray
    high: np.ndarray
    fractions: np.ndarray
    faults: dict[int, tuple[int, int, UserError | None]]
    """By column: `others`, `formatted` and `problem`."""
    nonzero: Csr | None = None
    """Of sparse cells, or of long lists that are mostly zero."""


def tally_columns(
    table: Table, columns: list[Column], sampled: np.ndarray, executor: Executor
) -> list[Tally]:
    """`sampled` are ascending rows. Workers each take some of a Parquet table's plain numbers."""
    plain = [column for column in columns if column["kind"] in SCALARS]
    files = [part.file for part in table.parts if isinstance(part, ParquetPart)]
    by_column = len(files) == len(table.parts)
    if not (by_column and repays_sharing(executor, len(plain), len(plain) * table.count_rows())):
        return _tally(table, columns, sampled)
    lean = copy.copy(table)
    lean.memory //= executor.workers_per_host
    shares = slices(len(plain), -(-len(plain) // executor.workers))
    jobs = [partial(_tally, lean, plain[each], sampled) for each in shares]
    shared = chain.from_iterable(share(executor, jobs, files, _CHECKING))
    others = iter(_tally(table, [c for c in columns if c["kind"] not in SCALARS], sampled))
    return [next(shared if column["kind"] in SCALARS else others) for column in columns]


def _tally(table: Table, columns: list[Column], sampled: np.ndarray) -> list[Tally]:
    scalars = [at for at, column in enumerate(columns) if column["kind"] in SCALARS]
    singles = sorted(set(range(len(columns))) - set(scalars))
    groups = [*[scalars] * bool(scalars), *([at] for at in singles)]
    limits = np.array([_LARGEST.get(column["kind"], _LARGEST_FLOAT32) for column in columns])
    # A dense sample of a bag of words would take longer to allocate than the column to read.
    wide: dict[int, list[Rows]] = {
        at: [] for at in singles if value_width(columns[at]) > WIDEST_CHECKED
    }
    samples = [
        np.empty((len(g), 0 if g[0] in wide else len(sampled), value_width(columns[g[0]])))
        for g in groups
    ]
    found = {
        at: own for g, s in zip(groups, samples, strict=True) for at, own in zip(g, s, strict=True)
    }
    tallies = [Tally(found[at]) for at in range(len(columns))]
    empty, fractions = np.zeros(len(columns), np.int64), np.zeros(len(columns), bool)
    low, high = np.full((2, len(columns)), np.nan)

    def work(batch: list[Cells]) -> list[_Block]:
        return [_block(batch, columns[g[0]], g, limits[g]) for g in groups]

    names, cells, start = [c["name"] for c in columns], sum(map(batch_width, columns)), 0
    cells += _WIDE_SURCHARGE * sum(value_width(columns[at]) for at in wide)
    room = _KEPT_SHARE * table.memory
    with Progress(_CHECKING, table.count_rows(), "row") as progress:
        for blocks in table.map(work, names, cells):
            rows = blocks[0].values.shape[1]
            inside = slice(*np.searchsorted(sampled, [start, start + rows]))
            for block, sample in zip(blocks, samples, strict=True):
                members, values = block.members, block.values[:, sampled[inside] - start]
                if members[0] in wide:
                    wide[members[0]].append(compact(values[0]))
                else:
                    sample[:, inside] = values
                empty[members] += block.empty
                fractions[members] |= block.fractions
                low[members] = np.fmin(low[members], block.low)
                high[members] = np.fmax(high[members], block.high)
                _add(tallies, block, columns[members[0]])
                room = _keep(tallies[members[0]], block.nonzero, columns[members[0]], room)
            start += rows
            progress.advance(rows)
    for at, tally in enumerate(tallies):
        tally.empty, tally.fractions = int(empty[at]), bool(fractions[at])
        if parts := wide.get(at):
            tally.sample = joined(parts, axis=0)
        tally.low, tally.high = float(low[at]), float(high[at])
        tally.digest, tally.hasher = tally.hasher.hexdigest(), None
    return tallies


def _keep(tally: Tally, nonzero: Csr | None, column: Column, room: float) -> float:
    """Gives the room that is left."""
    if tally.kept is None:
        return room
    if column["kind"] == "list" and nonzero is not None and held_bytes(nonzero) <= room:
        tally.kept.append(nonzero)
        return room - held_bytes(nonzero)
    freed, tally.kept = sum(map(held_bytes, tally.kept)), None
    return room + freed


def _add(tallies: list[Tally], block: _Block, column: Column) -> None:
    if column["kind"] == "sparse" and block.nonzero is not None:
        tally, entries = tallies[block.members[0]], block.nonzero.tocoo()
        rows = entries.row.astype(np.int64) + tally.rows
        tally.hasher.update(np.column_stack([rows, entries.col, entries.data.view(np.int32)]))
        tally.width = max(tally.width, int(entries.col.max(initial=-1)) + 1)
        tally.rows += entries.shape[0]
        return
    for at, values, single in zip(block.members, block.values, block.single, strict=True):
        tallies[at].hasher.update(values.astype(np.float32) if single else values)
    for at, (others, formatted, problem) in block.faults.items():
        tally = tallies[at]
        tally.others, tally.formatted = tally.others + others, tally.formatted + formatted
        tally.problem = tally.problem or problem


def _block(batch: list[Cells], column: Column, members: list[int], limits: np.ndarray) -> _Block:
    """`column` is the first of the `members`, which are several only if they are scalars."""
    own, faults = [batch[at] for at in members], dict[int, tuple[int, int, UserError | None]]()
    single, wrong = [False] * len(own), np.zeros(len(own), np.int64)
    if column["kind"] == "category":
        codes, unknown = category_codes(own[0], column), np.full(1, np.nan)
        empty, faults[members[0]] = (codes == -1).sum(keepdims=True), ((codes == -2).sum(), 0, None)
        values = codes[None, :, None]
        return _Block(members, values, single, empty, unknown, unknown, wrong > 0, faults)
    if column["kind"] in TEXTS:
        texts, unknown = as_text(own[0]), np.full(1, np.nan)
        values, empty = text_hashes(texts)[None, :, None], np.array([texts.null_count])
        return _Block(members, values, single, empty, unknown, unknown, wrong > 0, {})
    if column["kind"] == "sparse":
        nonzero, unknown = sparse_matrix(own[0]), np.full(1, np.nan)
        values = np.zeros((1, nonzero.shape[0], 1))
        return _Block(members, values, single, wrong, unknown, unknown, wrong == 0, {}, nonzero)
    if column["kind"] == "time":
        values = seconds(own[0], column["format"])[None, :, None]
    elif column["kind"] == "list":
        values = np.ascontiguousarray(matrix(own[0], value_width(column))[None])
        if block := _mostly_zero(values, members, limits):
            return block
    else:
        parsed, others = parse_block(own)
        values, float32 = parsed[..., None], pa.float32().id
        single = [cells.values.type.id == float32 for cells in own]
        for place, rows in others.items():
            formatted = count_formatted_numbers(as_text(own[place]).take(rows))
            problem = not_a_number(own[place], int(rows[0]), _REMEDY)
            faults[members[place]], wrong[place] = (len(rows), formatted, problem), len(rows)
    low, high = (extreme.reduce(values, (1, 2)) for extreme in (np.fmin, np.fmax))
    for place in np.flatnonzero(np.fmax(-low, high) > limits).tolist():
        row = int((abs(values[place]) > limits[place]).any(1).argmax())
        problem = own[place].error(
            row, f"features must be finite and below {limits[place]:.0e}. Correct it or empty it."
        )
        faults.setdefault(members[place], (0, 0, problem))
    empty = np.isnan(values).any(2).sum(1) - wrong
    listed = column["kind"] == "list"
    fractions = np.ones(1, bool) if listed else (values > np.floor(values)).any((1, 2))
    return _Block(members, values, single, empty, low, high, fractions, faults)


def _mostly_zero(values: np.ndarray, members: list[int], limits: np.ndarray) -> _Block | None:
    """Long lists that are mostly zero and have no fault, from one pass over their zeros."""
    if values.shape[2] <= _LONG_LIST or 2 * np.count_nonzero(values[0, :8]) > values[0, :8].size:
        return None
    nonzero = to_csr(values[0])
    low, high = np.array([[nonzero.data.min(initial=0)], [nonzero.data.max(initial=0)]])
    if nonzero.nnz == values.size or not np.maximum(-low, high) <= limits:  # Nor is NaN.
        return None
    empty, nonzero = np.zeros(1, np.int64), nonzero.astype(np.float32, copy=False)
    return _Block(members, values, [False], empty, low, high, empty == 0, {}, nonzero)
