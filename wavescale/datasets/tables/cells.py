"""What the cells of a column mean: numbers, text or lists, whichever format they came from."""

import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.common.spans import spans
from wavescale.datasets.checks import Where

MISSING = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", r"\n")
"""How programs write a missing number, in lower case."""
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SPACES = " \u00a0\u202f'"
_FORMATTED_NUMBER = rf"^[-+−(]?[$€£]? ?\d+([,.{_SPACES}]\d{{3}})*([.,]\d+)?(e[-+]?\d+)? ?[%€)]?$"
_BRACKETED_LIST = r"(?i)^[\[({]([-+\s.,;e]|nan)*\d([-+\d\s.,;e]|nan)*[\])}]$"
_GAP = r"\s*[,;|]\s*|\s+"
_ITEM = r"(-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|nan|NaN)"
_PHONE_NUMBER = r"^\d+( \d{3,}){1,3}$"
_BARE_LIST = rf"^{_ITEM}(({_GAP}){_ITEM})+$"
_CELLS_AT_ONCE = 1 << 16
_JOINABLE = {
    pa.type_for_alias(name).id
    for name in "string large_string bool int8 uint8 int16 int32 int64 float double".split()  # noqa: SIM905
}
"""Types without parameters, so that columns with the same id can be concatenated."""


class Decimal(NamedTuple):
    comma: bool = False
    stated: bool = False
    """Only a mark that the user has stated settles what `1,234` and `1.234` mean."""


class Cells(NamedTuple):
    """Consecutive cells of one column."""

    name: str
    values: pa.Array
    where: Where
    decimal: Decimal = Decimal()
    padded: bool = False
    """Whether spaces around an id mean nothing, as in a text file."""

    def error(self, row: int, problem: str) -> UserError:
        value = repr(self.values[row].as_py())
        shown = value if len(value) <= 60 else f"{value[:57]}..."
        return UserError(f"{self.where(row)} has {shown} in the column {self.name}: {problem}")


@lru_cache(1 << 16)
def column_key(name: str) -> str:
    """What a column's name is compared by."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def is_list(values: pa.Array) -> bool:
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests) or pa.types.is_null(kind)


def flags(values: pa.Array) -> np.ndarray:
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def parse_numbers(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Floats with NaN where a cell holds no number, and the rows that hold something else."""
    values, none = cells.values, np.empty(0, np.int64)
    if values.type == pa.float32():
        return values.to_numpy(zero_copy_only=False), none
    if pa.types.is_duration(values.type) or pa.types.is_time(values.type):
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.values.type.unit]
        return values.cast(pa.float64(), safe=False).to_numpy(
            zero_copy_only=False
        ) / per_second, none
    if is_numeric(values.type):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), none
    text = _with_point(as_text(cells), cells.decimal)
    try:
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False), none
    except pa.ArrowInvalid:
        distinct = text.dictionary_encode(null_encoding="encode")  # Such columns repeat themselves.
    text, which = pc.ascii_lower(distinct.dictionary), distinct.indices.to_numpy()
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    valid = pc.match_substring_regex(text, _NUMBER)
    missing = pc.or_(text.is_null(), pc.is_in(text, pa.array(MISSING)))
    parsed = pc.if_else(valid, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return parsed[which], np.flatnonzero(~(flags(valid) | flags(missing))[which])


def parse_block(batch: list[Cells]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """`parse_numbers` for many columns at once: float64 [columns, rows], and `others` by column."""
    rows, alike = len(batch[0].values), defaultdict(list)
    for at, cells in enumerate(batch):
        alike[kind if (kind := cells.values.type.id) in _JOINABLE else ~at].append(at)
    block, others = np.empty((len(batch), rows)), {}
    for members in alike.values():
        for span in spans(len(members), max(_CELLS_AT_ONCE // max(rows, 1), 1)):
            some = members[span.start : span.stop]
            arrays = [batch[at].values for at in some]
            joined = pa.concat_arrays(arrays) if arrays[1:] else arrays[0]
            values, wrong = parse_numbers(batch[some[0]]._replace(values=joined))
            block[some] = values.reshape(len(some), rows)
            for place in np.unique(wrong // rows):
                others[some[place]] = wrong[wrong // rows == place] % rows
    return block, others


def number_block(batch: list[Cells]) -> np.ndarray:
    """`numbers` for many columns at once: float64 [columns, rows]."""
    block, others = parse_block(batch)
    for at, rows in others.items():
        raise not_a_number(batch[at], int(rows[0]), "")
    return block


def _with_point(text: pa.Array, decimal: Decimal) -> pa.Array:
    if decimal.stated:
        gap, mark = (f"[.{_SPACES}]", ",") if decimal.comma else (f"[,{_SPACES}]", r"\.")
        grouped = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}({gap}\d{{3}})+({mark}\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, gap, ""), text)
    if decimal.comma:
        # A point among decimal commas is left as something that is no number.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text


def numbers(cells: Cells, remedy: str = "") -> np.ndarray:
    """Floats, with NaN for the empty cells."""
    parsed, others = parse_numbers(cells)
    if len(others):
        raise not_a_number(cells, int(others[0]), remedy)
    return parsed


def not_a_number(cells: Cells, row: int, remedy: str) -> UserError:
    if re.fullmatch(_FORMATTED_NUMBER, str(cells.values[row].as_py())):
        remedy = (
            " For decimal commas or thousands separators, state the decimal mark with "
            f"data.decimal=comma or data.decimal=point.{remedy}"
        )
    return cells.error(row, f"that is not a plain number. Correct it.{remedy}")


def count_formatted_numbers(text: pa.Array) -> int:
    """Cells that a person would read as a number, such as `1.234,5` or `$12`."""
    return int(flags(pc.match_substring_regex(text, _FORMATTED_NUMBER)).sum())


def as_text(cells: Cells) -> pa.Array:
    """Trimmed strings, null where a cell is empty."""
    values = cells.values
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    try:
        text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise cells.error(0, f"values of the type {values.type} cannot be used here.") from None
    return pc.if_else(pc.equal(text, ""), None, text)


def words(cells: Cells) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each cell's index among them, or −1 if it is empty."""
    encoded = as_text(cells).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def word_key(word: str, match_case: bool) -> str:
    """What labels and categories are compared by."""
    composed = unicodedata.normalize("NFC", word)
    return composed if match_case else composed.casefold()


def holds_lists(cells: Cells, bare: bool = False) -> bool:
    """Whether the first cells are lists of numbers: as text `[0.5, 1]`, or if `bare` `0.5;1`."""
    if not is_text(cells.values):
        return is_list(cells.values) and is_numeric(cells.values.type.value_type)
    sample = _list_text(cells._replace(values=cells.values[:100])).drop_null()
    if _mostly(pc.match_substring_regex(sample, _BRACKETED_LIST)):
        return True
    if not (bare and _mostly(pc.match_substring_regex(sample, _BARE_LIST))):
        return False
    # Not sets of ids, nor phone numbers, nor numbers such as 1,234.5.
    lengths = pc.count_substring_regex(sample, _GAP)
    written = as_text(cells._replace(values=cells.values[:100])).drop_null()
    return (
        _mostly(pc.equal(lengths, pc.mode(lengths)[0]["mode"]))
        and not _mostly(pc.match_substring_regex(sample, _PHONE_NUMBER))
        and count_formatted_numbers(written) < len(written)
    )


def _mostly(holds: pa.Array) -> bool:
    """The exceptions are then mistakes, to be named."""
    return holds.true_count > 0.8 * len(holds)


def _list_text(cells: Cells) -> pa.Array:
    text = as_text(cells)
    if len(text.drop_null()) and pc.any(pc.less(pc.binary_length(text), 5)).as_py():
        text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), None, text)
    if (semicolons := pc.match_substring(text, ";")).true_count:  # Commas are then decimal marks.
        text = pc.if_else(semicolons, pc.replace_substring(text, ",", "."), text)
    return text


def matrix(cells: Cells, width: int | None = None) -> np.ndarray:
    """Lists of one length as floats [rows, length], with NaN for what is missing."""
    lists = cells.values
    if not is_list(lists):
        inside = pc.utf8_trim(_list_text(cells), "[](){} \n")
        lists = pc.split_pattern_regex(pc.if_else(pc.equal(inside, ""), None, inside), _GAP)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = np.flatnonzero(lengths)
    width = width or (int(lengths[present[0]]) if len(present) else 0)
    if len(wrong := present[lengths[present] != width]):
        problem = f"the list has {lengths[wrong[0]]} values, but the others have {width}."
        raise cells.error(int(wrong[0]), problem)
    where = cells.where
    flat = numbers(Cells(cells.name, lists.flatten(), lambda i: where(present[i // width])))
    if len(present) == len(lists):
        return flat.reshape(len(lists), width)
    result = np.full((len(lists), width), np.nan, flat.dtype)
    result[present] = flat.reshape(len(present), width)
    return result
