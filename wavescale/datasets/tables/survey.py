"""What each feature column is, and its encoding."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.copies import checked_rows
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.free_text.prose import SAMPLE, looks_like_prose
from wavescale.datasets.moments import Moments
from wavescale.datasets.source import Labels
from wavescale.datasets.sparse_rows import Csr, Rows, joined, to_dense
from wavescale.datasets.spread import WIDEST_CHECKED, float16_blurs, sampled_rows
from wavescale.datasets.tables.cells import (
    Cells,
    holds_lists,
    is_list,
    is_text,
    matrix,
    parse_block,
    word_key,
    words,
)
from wavescale.datasets.tables.encoder import DAY, WEEK, Column, value_width
from wavescale.datasets.tables.leaks import refuse_copies
from wavescale.datasets.tables.reading import Table
from wavescale.datasets.tables.scaling import fit_curve
from wavescale.datasets.tables.sparse_cells import holds_sparse
from wavescale.datasets.tables.tallies import Tally, tally_columns
from wavescale.datasets.tables.text_columns import (
    TEXTS,
    embed_column,
    embedded_column,
    hashed_column,
    sample_texts,
)
from wavescale.datasets.tables.times import holds_times, time_format
from wavescale.executor import Executor

MAX_CATEGORIES = 256
MAX_DISTINCT = 10_000
PROBE_CELLS = 2**13
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|key|index|idx|row|no|nr|number))$|[a-z](Id|ID)$")
_CATEGORICAL, _TEXT = "data.categorical_columns", "data.text_columns"
_UNIQUE = "free text or unique ids"


class Survey(NamedTuple):
    columns: list[Column]
    digest: str
    left_out: dict[str, str]
    """Why, by column."""
    notes: list[str]
    kept: dict[str, Csr]
    """The columns that need not be read again."""
    needs_float32: bool = False


def fit(
    table: Table, names: list[str], config: ColumnsConfig, labels: Labels | None, executor: Executor
) -> Survey:
    """Choose an encoding for each of the columns `names`, or leave it out."""
    patterns = config.categorical_columns
    forced = {name for pattern in patterns for name in table.require(_CATEGORICAL, pattern)}
    as_text = _named_as_text(table, config, forced)
    guesses, left_out = _probe(
        table, [n for n in names if n not in as_text], forced, config.normalize
    )
    guesses |= {name: {"name": name, "kind": "text"} for name in names if name in as_text}
    guesses = {name: guesses[name] for name in names if name in guesses}
    count, cells = table.count_rows(), sum(map(value_width, guesses.values()))
    usual, labelled = sampled_rows(count, cells), checked_rows(labels, cells)
    compared = any(value_width(guess) <= WIDEST_CHECKED for guess in guesses.values())
    sampled = np.union1d(usual, labels.nodes[labelled]) if labels and compared else usual
    counted_up = tally_columns(table, [*guesses.values()], sampled, executor)
    tallies = dict(zip(guesses, counted_up, strict=True))

    textual = {name for name in guesses if name in forced or _is_text(tallies[name], count)}
    id_like = {name for name in guesses if _ID_NAME.search(name) and not tallies[name].fractions}
    id_like = {name for name in id_like if guesses[name]["kind"] != "time"}
    counted = textual | id_like if config.feature_columns is None else textual
    counts = count_words(table, sorted(counted - as_text), config.match_case)
    if config.text_columns is None:
        as_text = {name for name in textual - forced if _is_prose(table, name, counts[name])}
    columns, among_sampled = [], np.searchsorted(sampled, usual) if compared else slice(None)
    for name, guess in guesses.items():
        tally, found = tallies[name], counts.get(name, Counter())
        if name in forced and len(found) > MAX_DISTINCT:
            raise UserError(
                f"{name} has over {MAX_DISTINCT:,} values: take it out of {_CATEGORICAL}."
            )
        if tally.width > 0:
            columns.append({**guess, "width": tally.width})
        elif name in as_text and tally.empty < count:
            columns.append(_text_column(table, name, config.text_model))
        elif not tally.others and np.isnan(tally.low):
            left_out[name] = "empty"
        elif name not in forced and _is_unique(found, name in textual):
            left_out[name] = _UNIQUE
        elif name in textual:
            columns.append(_category_column(name, found, config.match_case))
        else:
            columns.append(
                _numeric_column(
                    guess, tally, tally.sample[among_sampled], config.normalize == "standard"
                )
            )

    left_out |= {column["name"]: "without words" for column in columns if column.get("terms") == []}
    columns = [column for column in columns if column["name"] not in left_out]
    recoded = [column for column in columns if column["kind"] in ("category", *TEXTS)]
    recounted = tally_columns(table, recoded, sampled, executor)
    tallies |= {column["name"]: tally for column, tally in zip(recoded, recounted, strict=True)}
    named = {table.find(name) for name in config.feature_columns or ()}
    _refuse_unused(table, {name: why for name, why in left_out.items() if name in named})
    if labels:
        exempt, rows = named | {table.find(config.time_column or "")}, labels.nodes[labelled]
        places = np.searchsorted(sampled, rows)
        suspects = (
            c for c in columns if c["name"] not in exempt and value_width(c) <= WIDEST_CHECKED
        )
        refuse_copies(((c, tallies[c["name"]].sample[places]) for c in suspects), labels, labelled)
    for column in columns if config.normalize is None else ():
        if tallies[column["name"]].empty:
            column["flag"] = True
    own = [tallies[column["name"]] for column in columns]
    _embed(table, columns, own, executor)
    survey = _summed_up(columns, own, left_out)
    blurred = _float16_blurs(columns, tallies, count, config.normalize)
    return survey._replace(needs_float32=blurred)


def check(table: Table, columns: list[Column], executor: Executor) -> Survey:
    """The same for a new snapshot, whose encoding is given."""
    require_columns(table, columns)
    tallies = tally_columns(table, columns, np.empty(0, np.int64), executor)
    if problem := next((tally.problem for tally in tallies if tally.problem), None):
        raise problem
    _embed(table, columns, tallies, executor)
    return _summed_up(columns, tallies, {})


def require_columns(table: Table, columns: list[Column]) -> None:
    if absent := [column["name"] for column in columns if not table.find(column["name"])]:
        raise UserError(
            f"{table.name} lacks the feature columns {listing(absent)}, which the model was "
            "trained on. Add them; their cells may be empty."
        )


def _named_as_text(table: Table, config: ColumnsConfig, categorical: set[str]) -> set[str]:
    named = {name for each in config.text_columns or () for name in table.require(_TEXT, each)}
    if both := named & categorical:
        raise UserError(
            f"{_TEXT} and {_CATEGORICAL} both name {listing(sorted(both))}: choose one."
        )
    return named


def _is_prose(table: Table, name: str, counts: Counter[str]) -> bool:
    """A few sentences that repeat are categories."""
    varied = len(counts) > MAX_CATEGORIES or _is_unique(counts, textual=True)
    return varied and looks_like_prose(sample_texts(table, name, SAMPLE), name)


def _text_column(table: Table, name: str, model: str | None) -> Column:
    return embedded_column(name, model) if model else hashed_column(table, name)


def _embed(table: Table, columns: list[Column], tallies: list[Tally], executor: Executor) -> None:
    """Last, so that no mistake in the table waits for it."""
    for column, tally in zip(columns, tallies, strict=True):
        if column["kind"] == "embedding":
            embed_column(table, column, table.count_rows() - tally.empty, executor)


def _summed_up(columns: list[Column], tallies: list[Tally], left_out: dict[str, str]) -> Survey:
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
    kept = {column["name"]: joined(tally.kept, axis=0) for column, tally in pairs if tally.kept}
    whole = digest([tally.digest for tally in tallies])
    return Survey(columns, whole, left_out, notes, kept)


def _probe(
    table: Table, names: list[str], forced: set[str], normalize: str | None
) -> tuple[dict[str, Column], dict[str, str]]:
    """From each column's first filled cells: its kind, or why it is of no use."""
    scalar = "curve" if normalize is None else "number"
    guesses: dict[str, Column] = {name: {"name": name, "kind": scalar} for name in names}
    undecided, unusable = set(names) - table.typed_as_numbers(), {}
    for batch in table.map(list, sorted(undecided), max(PROBE_CELLS, 4 * len(undecided))):
        for cells in _not_just_numbers([c for c in batch if c.name in undecided], undecided):
            guess, kind = guesses[cells.name], cells.values.type
            if holds_lists(cells, bare=cells.name not in forced):
                if not (width := matrix(cells).shape[1]):
                    continue
                guess |= {"kind": "list", "fill": [0] * width}
            elif holds_sparse(kind):
                guess["kind"] = "sparse"
            elif pa.types.is_nested(kind) or "binary" in str(kind):
                unusable[cells.name] = "neither numbers, lists of numbers nor text"
            elif cells.name not in forced and holds_times(cells):
                guess["kind"] = "time"
            undecided.remove(cells.name)
        if not undecided:
            break
    unusable |= dict.fromkeys(sorted(undecided), "empty")
    for guess in (guess for guess in guesses.values() if guess["kind"] == "time"):
        guess["format"] = time_format(table, guess["name"])
    return {name: guess for name, guess in guesses.items() if name not in unusable}, unusable


def _not_just_numbers(batch: list[Cells], undecided: set[str]) -> list[Cells]:
    """The columns that need a closer look. Those of plain numbers are taken out of `undecided`."""
    texts = [cells for cells in batch if is_text(cells.values)]
    values, others = parse_block(texts) if texts else (np.empty((0, 0)), {})
    filled = np.flatnonzero(~np.isnan(values).all(1))
    undecided -= {texts[at].name for at in filled if at not in others}
    typed = (c for c in batch if not is_text(c.values) and c.values.null_count < len(c.values))
    return [*typed, *(texts[at] for at in others)]


def _is_text(tally: Tally, rows: int) -> bool:
    """A column mostly of numbers is numeric, and its other cells are mistakes."""
    return tally.others - tally.formatted > rows - tally.empty - tally.others + tally.formatted


def _is_unique(counts: Counter[str], textual: bool) -> bool:
    distinct, total = len(counts), counts.total()
    if distinct == total:
        return total > 2
    return textual and (distinct > MAX_DISTINCT or distinct > max(20, total / 2))


def count_words(
    table: Table, names: list[str], match_case: bool, most: int = MAX_DISTINCT
) -> dict[str, Counter[str]]:
    """How often each value occurs, until a column has more than `most`."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    for batch in table.map(list, names):
        for cells in batch:
            if len(found := counts[cells.name]) <= most and not is_list(cells.values):
                distinct, which = words(cells)
                for word, count in zip(distinct, np.bincount(which + 1)[1:].tolist(), strict=True):
                    found[word_key(word, match_case)] += count
        if all(len(found) > most for found in counts.values()):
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


def _numeric_column(guess: Column, tally: Tally, sample: Rows, standard: bool) -> Column:
    if tally.problem:
        raise tally.problem
    if guess["kind"] == "list":
        return guess | {"fill": _means(sample).tolist(), "centre": 0, "scale": 1}
    known = ~np.isnan(sample)
    if guess["kind"] == "number":
        mean = _means(sample).item() if known.any() else tally.low
        # The exact moments come later, from float32, which must not round a large mean first.
        centre = float(np.median(sample[known])) if standard and known.any() else 0
        return guess | {"fill": mean, "centre": centre, "scale": 1}
    knots, scores = fit_curve(sample[:, 0], tally.low, tally.high)
    fill = float(np.median(sample[known])) if known.any() else tally.low
    column = guess | {"fill": fill, "knots": knots, "scores": scores}
    if guess["kind"] == "time":
        column["cycles"] = [WEEK, DAY] if (sample[known] % DAY).any() else [WEEK]
    return column


def _means(sample: Rows) -> np.ndarray:
    """Of each column's known values. Both forms add in the same order."""
    if not (isinstance(sample, np.ndarray) or np.isnan(sample.data).any()):
        return np.bincount(sample.indices, sample.data, sample.shape[1]) / sample.shape[0]
    dense = to_dense(sample).astype(np.float64, copy=False)
    return dense.mean(0) if (known := ~np.isnan(dense)).all() else Moments.of(dense, known).mean


def _refuse_unused(table: Table, named: dict[str, str]) -> None:
    for name, why in named.items():
        remedy = f", or name it in {_CATEGORICAL} or {_TEXT} too" if why == _UNIQUE else ""
        raise UserError(
            f"data.feature_columns names {name}, but that column of {table.name} cannot be used: "
            f"it is {why}. Take it out{remedy}. Vectors must be numbers, all of one length."
        )


def _float16_blurs(
    columns: list[Column], tallies: dict[str, Tally], rows: int, normalize: str | None
) -> bool:
    """Only columns that keep their units can be blurred."""
    for column in columns if normalize != "row" else ():
        if column["kind"] in ("list", "number") and value_width(column) <= WIDEST_CHECKED:
            tally = tallies[column["name"]]
            sample = np.where(np.isnan(tally.sample), column["fill"], tally.sample)
            peak = np.array(max(-tally.low, tally.high) - abs(sample).min())
            if float16_blurs(sample, peak if normalize == "standard" else None, rows):
                return True
    return False
