"""The passes over the feature columns that check them, digest them and fit their encoding."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from wavescale.common.errors import UserError
from wavescale.common.progress import Progress
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.moments import Moments
from wavescale.datasets.tables.cells import (
    Cells,
    as_text,
    count_formatted_numbers,
    is_list,
    matrix,
    not_a_number,
    number_lists,
    numbers,
    parse_numbers,
    word_key,
    words,
)
from wavescale.datasets.tables.encoder import Column, category_codes, column_width
from wavescale.datasets.tables.reading import Table, listing

MAX_CATEGORIES = 256
MAX_DISTINCT = 10_000
PROBE_CELLS = 2**13
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|key|index|idx|row|no|nr|number))$|[a-z](Id|ID)$")
_REMEDY = (
    " If the column is not numeric, name it in data.categorical_columns or data.ignored_columns."
)


class Survey(NamedTuple):
    columns: list[Column]
    digest: str
    notes: list[str]


@dataclass
class _Tally:
    """What is known of a column from some of its rows; `add` joins the next rows' tally."""

    values: Any = None
    """One batch's numbers or category codes, of which a sum keeps only the `digest`."""
    digest: Any = None
    empty: int = 0
    moments: Moments = field(default_factory=Moments)
    fractions: bool = False
    others: int = 0
    """Cells that hold something else than a number, or than a known category."""
    formatted: int = 0
    """Those of them that a person would read as a number."""
    problem: UserError | None = None
    """Why the column cannot be used as numbers."""

    def add(self, more: "_Tally") -> None:
        self.digest.update(np.ascontiguousarray(more.values).data)
        self.moments += more.moments
        self.empty, self.others = self.empty + more.empty, self.others + more.others
        self.fractions |= more.fractions
        self.formatted += more.formatted
        self.problem = self.problem or more.problem


def fit(table: Table, names: list[str], config: ColumnsConfig) -> Survey:
    """Choose an encoding for each of the columns `names`, or leave it out."""
    key = "data.categorical_columns"
    forced = {
        name for pattern in config.categorical_columns for name in table.require(key, pattern)
    }
    widths, left_out = _probe(table, names)
    names = [name for name in names if name not in left_out]
    guesses = [{"name": name, "kind": "list" if widths[name] else "any"} for name in names]
    tallies = dict(zip(names, _tallies(table, guesses, widths), strict=True))
    textual = [name for name in names if name in forced or _is_text(tallies[name])]
    id_like = [
        name
        for name in names
        if config.feature_columns is None and _ID_NAME.search(name) and not tallies[name].fractions
    ]
    counts = _count_words(table, list(dict.fromkeys(textual + id_like)), config.match_case)
    columns = []
    for name in names:
        tally, found = tallies[name], counts.get(name, Counter())
        if name in forced and len(found) > MAX_DISTINCT:
            raise UserError(f"{name} has over {MAX_DISTINCT:,} values: take it out of {key}.")
        if not (tally.others or tally.moments.count.any()):
            left_out[name] = "empty"
        elif name not in forced and _is_unique(found, name in textual):
            left_out[name] = "free text or unique ids"
        elif name in textual:
            columns.append(_category_column(name, found, config.match_case))
        else:
            columns.append(_number_column(name, tally, widths[name], config.normalize))
    categorical = [column for column in columns if column["kind"] == "category"]
    recounted = _tallies(table, categorical, widths)
    tallies |= {column["name"]: tally for column, tally in zip(categorical, recounted, strict=True)}
    return _summed_up(columns, [tallies[column["name"]] for column in columns], left_out)


def check(table: Table, columns: list[Column]) -> Survey:
    """The same for a new snapshot, whose encoding is given."""
    if absent := [column["name"] for column in columns if not table.find(column["name"])]:
        raise UserError(
            f"{table.name} lacks the feature columns {listing(absent)}, which the model was "
            "trained on. Add them; their cells may be empty."
        )
    widths = {column["name"]: column_width(column) for column in columns}
    return _summed_up(columns, _tallies(table, columns, widths), {})


def _summed_up(columns: list[Column], tallies: list[_Tally], left_out: dict[str, str]) -> Survey:
    notes = [
        f"Left out of the features ({why}): "
        + listing([name for name in left_out if left_out[name] == why], most=50)
        for why in dict.fromkeys(left_out.values())
    ]
    pairs = list(zip(columns, tallies, strict=True))
    for what, counts in (
        ("Empty cells imputed", {column["name"]: tally.empty for column, tally in pairs}),
        ("Cells of a rare or new category", {column["name"]: t.others for column, t in pairs}),
    ):
        if listed := [f"{count:,} in {name}" for name, count in counts.items() if count]:
            notes.append(f"{what}: {listing(listed)}")
    return Survey(columns, digest([tally.digest.hexdigest() for tally in tallies]), notes)


def _probe(table: Table, names: list[str]) -> tuple[dict[str, int], dict[str, str]]:
    """From the first rows: the length of each column's lists or 0, and columns of no use."""
    widths, unusable = dict.fromkeys(names, 0), {}
    undecided = set(names) - table.typed_as_numbers()
    for batch in table.map(list, sorted(undecided), PROBE_CELLS):
        for cells in (cells for cells in batch if cells.name in undecided):
            kind = cells.values.type
            if number_lists(cells) is not None:
                widths[cells.name] = matrix(cells).shape[1]
            elif pa.types.is_nested(kind) or "binary" in str(kind):
                unusable[cells.name] = "neither numbers, lists of numbers nor text"
            if widths[cells.name] or cells.name in unusable or not is_list(cells.values):
                undecided.remove(cells.name)
        if not undecided:
            break
    return widths, unusable | dict.fromkeys(sorted(undecided), "empty")


def _tallies(table: Table, columns: list[Column], widths: dict[str, int]) -> list[_Tally]:
    def work(batch: list[Cells]) -> tuple[int, list[_Tally]]:
        pairs = zip(batch, columns, strict=True)
        return len(batch[0].values), [_tally(c, column, widths[c.name]) for c, column in pairs]

    totals, names = (
        [_Tally(digest=xxhash.xxh3_128()) for _ in columns],
        [column["name"] for column in columns],
    )
    cells = sum(widths[name] or 1 for name in names)
    with Progress("Checking the feature columns", table.count_rows(), "row") as progress:
        for rows, tallies in table.map(work, names, cells):
            for total, tally in zip(totals, tallies, strict=True):
                total.add(tally)
            progress.advance(rows)
    return totals


def _tally(cells: Cells, column: Column, width: int) -> _Tally:
    if column["kind"] == "category":
        codes = category_codes(cells, column)
        return _Tally(codes, empty=int((codes == -1).sum()), others=int((codes == -2).sum()))
    if column["kind"] != "any":
        values = matrix(cells, width) if column["kind"] == "list" else numbers(cells)[:, None]
        tally = _tally_numbers(cells, values)
        if tally.problem:
            raise tally.problem
        return tally
    values, others = parse_numbers(cells)
    tally = _tally_numbers(cells, values[:, None])
    if len(others):
        tally.others, tally.empty = len(others), tally.empty - len(others)
        tally.formatted = count_formatted_numbers(as_text(cells).take(others))
        tally.problem = not_a_number(cells, int(others[0]), _REMEDY)
    return tally


def _tally_numbers(cells: Cells, values: np.ndarray) -> _Tally:
    tally = _Tally(values, fractions=bool((values != np.floor(values))[values == values].any()))
    usable = np.abs(values) <= np.finfo(np.float32).max
    if not (complete := usable.all()):
        if (infinite := ~usable & ~np.isnan(values)).any():
            row = int(infinite.any(axis=1).argmax())
            tally.problem = cells.error(row, "features must be finite. Correct it or empty it.")
        tally.empty = int(np.isnan(values).any(axis=1).sum())
    tally.moments = Moments.of(values, None if complete else usable)
    return tally


def _is_text(tally: _Tally) -> bool:
    """A column mostly of numbers is numeric, and its other cells are mistakes."""
    return tally.others - tally.formatted > tally.moments.count[0] + tally.formatted


def _is_unique(counts: Counter[str], textual: bool) -> bool:
    distinct, total = len(counts), counts.total()
    if distinct == total:
        return total > 2
    return textual and (distinct > MAX_DISTINCT or distinct > max(20, total / 2))


def _count_words(table: Table, names: list[str], match_case: bool) -> dict[str, Counter[str]]:
    """How often each value occurs, until a column has too many to be categories."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    for batch in table.map(list, names):
        for cells in batch:
            if len(found := counts[cells.name]) <= MAX_DISTINCT and not is_list(cells.values):
                distinct, which = words(cells)
                for word, count in zip(distinct, np.bincount(which + 1)[1:].tolist(), strict=True):
                    found[word_key(word, match_case)] += count
        if all(len(found) > MAX_DISTINCT for found in counts.values()):
            break
    return counts


def _category_column(name: str, counts: Counter[str], match_case: bool) -> Column:
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_CATEGORIES]
    return {
        "name": name,
        "kind": "category",
        "categories": sorted(commonest),
        "match_case": match_case,
    }


def _number_column(name: str, tally: _Tally, width: int, normalize: str | None) -> Column:
    if tally.problem:
        raise tally.problem
    means = tally.moments.mean.tolist()
    if width:
        return {"name": name, "kind": "list", "fill": means, "centre": 0, "scale": 1}
    (mean,) = means
    centre, scale = mean, tally.moments.scale(if_constant=max(1.0, abs(mean))).item()
    if normalize in ("none", "row"):
        centre, scale = 0, 1
    return {"name": name, "kind": "number", "fill": mean, "centre": centre, "scale": scale}
