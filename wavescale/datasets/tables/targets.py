"""The label and split columns of a node table."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.labels import make_labels
from wavescale.datasets.source import NO_SPLIT, TEST, TRAIN, VALID, Labels
from wavescale.datasets.tables.cells import (
    MISSING,
    Cells,
    as_text,
    column_key,
    count_formatted_numbers,
    is_list,
    is_numeric,
    is_text,
    matrix,
    not_a_number,
    number_lists,
    numbers,
    parse_numbers,
    word_key,
    words,
)
from wavescale.datasets.tables.reading import Table, listing

SPLIT_WORDS = {
    **dict.fromkeys((*MISSING, "unlabelled", "unlabeled"), NO_SPLIT),
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}
MAX_TAGS = 1000


def split_columns(table: Table) -> list[str]:
    """`split`, or `split_0`, `split_1`, … in that order."""
    keys = {column_key(name): name for name in table.columns}
    found = {int(key[6:]): name for key, name in keys.items() if re.fullmatch("split_[0-9]+", key)}
    if found and ("split" in keys or max(found) >= len(found)):
        raise UserError(
            f"{table.name} must have either one column named split, or the columns split_0, "
            "split_1 and so on without a gap. Rename them."
        )
    return [keys["split"]] if "split" in keys else [found[index] for index in sorted(found)]


def read_labels(table: Table, columns: list[str], config: ColumnsConfig) -> Labels | None:
    splits = _splits(table)
    first = next(table.map(list, columns[:1], 2**13))[0]
    names: dict[str, Any] = {}
    if len(columns) > 1:
        nodes, values = _present(table.map(_side_by_side, columns))
        names["targets"] = columns
    elif is_list(first.values) and is_text(first.values.flatten()):
        nodes, values, names["targets"] = _tags(table, columns)
    elif number_lists(first) is not None:
        width = max(table.map(lambda batch: matrix(batch[0]).shape[1], columns, 2**7))
        nodes, values = _present(table.map(lambda batch: matrix(batch[0], width), columns, width))
    elif _is_numeric(table, columns, config):
        nodes, values = _present(table.map(_single_number, columns))
        names["targets"] = columns
    else:
        nodes, values, names["classes"] = _classes(table, columns, config.match_case)
    origin = f"the column {listing(columns, 3)} of {table.name}"
    return make_labels(config, origin, nodes, values, splits, **names)


def _splits(table: Table) -> np.ndarray | None:
    def codes(cells: Cells) -> np.ndarray:
        distinct, which = words(cells)
        found = np.array([SPLIT_WORDS.get(column_key(word), -1) for word in (*distinct, "")])[which]
        if (found < 0).any():
            raise cells.error(int(found.argmin()), "a split is train, valid, test or empty.")
        return found.astype(np.int8)

    if not (columns := split_columns(table)):
        return None
    return np.hstack(list(table.map(lambda batch: np.stack([*map(codes, batch)]), columns)))


def _finite(cells: Cells) -> np.ndarray:
    values = numbers(cells)
    if (infinite := np.abs(values) > np.finfo(np.float32).max).any():
        raise cells.error(int(infinite.argmax()), "labels must be finite. Correct it or empty it.")
    return values


def _side_by_side(batch: list[Cells]) -> np.ndarray:
    return np.stack([_finite(cells).astype(np.float32) for cells in batch], axis=1)


def _single_number(batch: list[Cells]) -> np.ndarray:
    return _finite(batch[0])[:, None]


def _present(pieces: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are not all NaN, and their values."""
    nodes, values, start = [], [], 0
    for piece in pieces:
        rows = np.flatnonzero(~np.isnan(piece).all(axis=1))
        nodes.append(start + rows)
        values.append(piece[rows])
        start += len(piece)
    return np.concatenate(nodes), np.concatenate(values)


def _is_numeric(table: Table, columns: list[str], config: ColumnsConfig) -> bool:
    """Whether the labels are numbers, rather than names, some of which may look like numbers."""
    if config.task in ("regression", "multilabel"):
        return True
    filled, fractions, named, mistake = 0, 0, False, None
    for (cells,) in table.map(list, columns):
        values, others = parse_numbers(cells)
        named |= bool(len(others)) or cells.values.type == pa.bool_()
        named |= bool((np.abs(values[np.isfinite(values)]) >= 2**53).any())
        if not is_numeric(cells.values.type):
            text = as_text(cells)
            named |= pc.match_substring_regex(text, r"(?i)^(0\d|true$|false$)").true_count > 0
            filled += len(text) - text.null_count
            fractions += int((values % 1 > 0).sum()) + count_formatted_numbers(text.take(others))
        if len(others) and not mistake:
            remedy = " If the labels are names of classes, set data.task=multiclass."
            mistake = not_a_number(cells, int(others[0]), remedy)
    if mistake and config.task is None and fractions > filled / 2:
        raise mistake
    return not named and not (fractions and config.task)


def _classes(
    table: Table, columns: list[str], match_case: bool
) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Each class is named by its commonest spelling."""
    code_of: dict[str, int] = {}
    spellings: list[Counter[str]] = []
    pieces, kind = [], pa.string()
    for (cells,) in table.map(list, columns):
        distinct, which = words(cells)
        codes = [code_of.setdefault(word_key(word, match_case), len(code_of)) for word in distinct]
        spellings += [Counter() for _ in range(len(code_of) - len(spellings))]
        for word, code, count in zip(distinct, codes, np.bincount(which + 1)[1:], strict=True):
            spellings[code][unicodedata.normalize("NFC", word)] += count
        pieces.append(np.array([*codes, -1], np.int32)[which])
        kind = cells.values.type if distinct else kind
    if merged := [" = ".join(sorted(each)) for each in spellings if len(each) > 1]:
        log.warning("Labels read as one, unless data.match_case=true: %s", listing(merged))
    if doubtful := [key for key in code_of if key.casefold() in MISSING]:
        log.warning("The label %s is a class; only an empty cell means no label", doubtful[0])
    names = [min(each, key=lambda word: (-each[word], word)) for each in spellings]
    order = sorted(code_of)
    rank = np.argsort([code_of[key] for key in order])
    all_codes = np.concatenate(pieces)
    nodes = np.flatnonzero(all_codes >= 0)
    classes = [names[code_of[key]] for key in order]
    if pa.types.is_integer(kind) or kind == pa.bool_():
        with suppress(pa.ArrowInvalid):  # The table's other files may hold text.
            classes = pa.array(classes).cast(kind).to_pylist()
    return nodes, rank[all_codes[nodes]][:, None], classes


def _tags(table: Table, columns: list[str]) -> tuple[np.ndarray, np.ndarray, list[Any]]:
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
    return nodes, values, names.to_pylist()
