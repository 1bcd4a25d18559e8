"""What the cells of a column mean: numbers, text or lists, whichever format they came from."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.datasets.checks import Where

MISSING = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", r"\n")
"""How programs write a missing number, in lower case."""
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SPACES = " \u00a0\u202f'"
_FORMATTED_NUMBER = rf"^[-+−(]?[$€£]? ?\d+([,.{_SPACES}]\d{{3}})*([.,]\d+)?(e[-+]?\d+)? ?[%€)]?$"
_NUMBER_LIST = r"^\[[-+\d\s.,eE]*\d[-+\d\s.,eE]*\]$"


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
    if is_numeric(values.type):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), none
    text = _with_point(as_text(cells), cells.decimal)
    try:
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False), none
    except pa.ArrowInvalid:
        text = pc.ascii_lower(text)
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    valid = pc.match_substring_regex(text, _NUMBER)
    missing = pc.or_(text.is_null(), pc.is_in(text, pa.array(MISSING)))
    parsed = pc.if_else(valid, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return parsed, np.flatnonzero(~(flags(valid) | flags(missing)))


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


def number_lists(cells: Cells) -> pa.Array | None:
    """The cells as lists of numbers, also from text such as `[0.5, 1]`; None if they are not."""
    values = cells.values
    if is_list(values):
        return values if is_numeric(values.type.value_type) else None
    if not is_text(values):
        return None
    sample = as_text(cells._replace(values=values[:100])).drop_null()
    if not pc.all(pc.match_substring_regex(sample, _NUMBER_LIST)).as_py():
        return None
    return pc.split_pattern_regex(pc.utf8_trim(as_text(cells), "[] \n"), r"\s*,\s*|\s+")


def matrix(cells: Cells, width: int | None = None) -> np.ndarray:
    """Lists of one length as floats [rows, length], with NaN for what is missing."""
    lists = number_lists(cells)
    if lists is None:
        if filled := as_text(cells).is_valid().true_count:
            raise cells.error(0, f"{filled:,} cells from here on should be lists of numbers.")
        return np.full((len(cells.values), width or 0), np.nan)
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
