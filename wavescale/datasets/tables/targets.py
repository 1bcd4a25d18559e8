"""The label columns of a table."""

import json
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.labels import label_key, without_missing
from wavescale.datasets.tables.cells import (
    MISSING,
    Cells,
    as_text,
    count_formatted_numbers,
    holds_lists,
    is_list,
    is_numeric,
    is_text,
    matrix,
    not_a_number,
    numbers,
    parse_numbers,
    word_key,
    words,
)
from wavescale.datasets.tables.reading import Table

MAX_TAGS = 1000
PLACEHOLDERS = {*MISSING, "unknown", "unk", "unlabelled", "unlabeled", "missing", "?", "-"}
PLACEHOLDERS |= {"not labelled", "not labeled", "no label"}
PLACEHOLDERS |= {"-1", "-9", "-99", "-100", "-999", "-9999"}
"""What people write for no label, and now and then for a class."""
_IF_MISSING = " If it means no label, name it in data.missing_labels."


class Targets(NamedTuple):
    """A table's labels, as `make_labels` takes them."""

    rows: np.ndarray
    values: np.ndarray
    classes: list[Any] | None = None
    names: list[Any] | None = None
    """Of the columns of `values`."""


def read_targets(table: Table, columns: list[str], config: ColumnsConfig) -> Targets:
    missing = config.missing_labels or []

    def read[Result](work: Callable[[list[Cells]], Result], cells: int = 0) -> Iterator[Result]:
        return table.map(lambda batch: work([_emptied(c, missing) for c in batch]), columns, cells)

    first = next(read(list, 2**13))[0]
    if len(columns) > 1:
        targets = Targets(*_present(read(_side_by_side)), names=columns)
    elif is_list(first.values) and is_text(first.values.flatten()):
        targets = _tags(table, columns)
    elif holds_lists(first):
        width = max(read(lambda batch: matrix(batch[0]).shape[1], 2**7))
        lists = read(lambda batch: without_missing(matrix(batch[0], width), missing), width)
        targets = Targets(*_present(lists))
    elif _is_numeric(read(list), config):
        targets = Targets(*_present(read(_side_by_side)), names=columns)
    else:
        targets = _classes(read(list), config.match_case)
    if config.missing_labels is None and not config.snapshot and config.task != "regression":
        _refuse_placeholders(targets, f"The column {listing(columns, 3)} of {table.name}")
    return targets


def _emptied(cells: Cells, missing: list[str]) -> Cells:
    """The cells without the values that mean no label."""
    if not missing or is_list(cells.values):
        return cells
    (distinct, which), keys = words(cells), set(map(label_key, missing))
    dropped = np.array([*(label_key(word) in keys for word in distinct), False])[which]
    return cells._replace(values=pc.if_else(pa.array(dropped), None, cells.values))


def _refuse_placeholders(targets: Targets, origin: str) -> None:
    """Guessing either way could spoil the result: only −1 beside +1 is surely a class."""
    names = targets.classes
    if names is None:
        names = np.unique(targets.values[~np.isnan(targets.values)]).tolist()
        several = targets.values.shape[1] > 1
        if any(name % 1 for name in names) or (several and max(names, default=0) > 1):
            return
    keys = {label_key(name): name for name in names}
    negative = [key for key in keys if re.fullmatch(r"-\d+", key)]
    suspect = PLACEHOLDERS | set(negative if len(negative) == 1 else ())
    doubtful = [
        key if targets.classes is None else str(keys[key]) for key in keys if key in suspect
    ]
    if doubtful and keys.keys() - {"+1", "1"} != {"-1"}:
        quantities = " For quantities, set data.task=regression." * (targets.classes is None)
        raise UserError(
            f"{origin} has the label {listing(doubtful)}, which may mean that a node has none. If "
            f"so, add {shlex.quote(f'data.missing_labels={json.dumps(doubtful)}')}; if it is a "
            f"class, add 'data.missing_labels=[]'.{quantities}"
        )


def _finite(cells: Cells) -> np.ndarray:
    values = numbers(cells, _IF_MISSING)
    if (infinite := np.abs(values) > np.finfo(np.float32).max).any():
        raise cells.error(int(infinite.argmax()), "labels must be finite. Correct it or empty it.")
    return values


def _side_by_side(batch: list[Cells]) -> np.ndarray:
    return np.stack([_finite(cells) for cells in batch], axis=1)


def _present(pieces: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are not all NaN, and their values."""
    nodes, values, start = [], [], 0
    for piece in pieces:
        rows = np.flatnonzero(~np.isnan(piece).all(axis=1))
        nodes.append(start + rows)
        values.append(piece[rows])
        start += len(piece)
    return np.concatenate(nodes), np.concatenate(values)


def _is_numeric(batches: Iterable[list[Cells]], config: ColumnsConfig) -> bool:
    """Whether the labels are numbers, rather than names, some of which may look like numbers."""
    if config.task in ("regression", "multilabel"):
        return True
    filled, fractions, named, mistake = 0, 0, False, None
    for (cells,) in batches:
        values, others = parse_numbers(cells)
        named |= bool(len(others)) or cells.values.type == pa.bool_()
        named |= bool((np.abs(values[np.isfinite(values)]) >= 2**53).any())
        if not is_numeric(cells.values.type):
            text = as_text(cells)
            named |= pc.match_substring_regex(text, r"(?i)^(0\d|true$|false$)").true_count > 0
            filled += len(text) - text.null_count
            fractions += int((values % 1 > 0).sum()) + count_formatted_numbers(text.take(others))
        if len(others) and not mistake:
            remedy = f"{_IF_MISSING} If the labels are names of classes, set data.task=multiclass."
            mistake = not_a_number(cells, int(others[0]), remedy)
    if mistake and config.task is None and fractions > filled / 2:
        raise mistake
    return not named and not (fractions and config.task)


def _classes(batches: Iterable[list[Cells]], match_case: bool) -> Targets:
    """Each class is named by its commonest spelling."""
    code_of: dict[str, int] = {}
    spellings: list[Counter[str]] = []
    pieces, kind = [], pa.string()
    for (cells,) in batches:
        distinct, which = words(cells)
        codes = [code_of.setdefault(word_key(word, match_case), len(code_of)) for word in distinct]
        spellings += [Counter() for _ in range(len(code_of) - len(spellings))]
        for word, code, count in zip(distinct, codes, np.bincount(which + 1)[1:], strict=True):
            spellings[code][unicodedata.normalize("NFC", word)] += count
        pieces.append(np.array([*codes, -1], np.int32)[which])
        kind = cells.values.type if distinct else kind
    if merged := [" = ".join(sorted(each)) for each in spellings if len(each) > 1]:
        log.warning("Labels read as one, unless data.match_case=true: %s", listing(merged))
    names = [min(each, key=lambda word: (-each[word], word)) for each in spellings]
    order = sorted(code_of)
    rank = np.argsort([code_of[key] for key in order])
    all_codes = np.concatenate(pieces)
    nodes = np.flatnonzero(all_codes >= 0)
    classes = [names[code_of[key]] for key in order]
    if pa.types.is_integer(kind) or kind == pa.bool_():
        with suppress(pa.ArrowInvalid):  # The table's other files may hold text.
            classes = pa.array(classes).cast(kind).to_pylist()
    return Targets(nodes, rank[all_codes[nodes]][:, None], classes)


def _tags(table: Table, columns: list[str]) -> Targets:
    """Lists of names as one binary task for each name; only a null list is unlabelled."""
    lists = pa.chunked_array(list(table.map(lambda batch: batch[0].values, columns)))
    nodes = np.flatnonzero(lists.is_valid().to_numpy())
    lists = lists.drop_null().combine_chunks()
    tags, rows = lists.flatten(), pc.list_parent_indices(lists)
    names = tags.drop_null().unique().sort()
    if len(names) > MAX_TAGS:
        raise UserError(
            f"{columns[0]} has {len(names):,} different tags; the limit is {MAX_TAGS:,}."
        )
    values = np.zeros((len(nodes), len(names)), np.float32)
    values[rows.filter(tags.is_valid()), pc.index_in(tags.drop_null(), names)] = 1
    return Targets(nodes, values, names=names.to_pylist())
