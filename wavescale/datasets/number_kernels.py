"""Parsers for the plain rows of numbers in OGB's files, several times faster than a CSV library.

They take eight digits at a time, and return False for a block that holds anything unusual.
The text must end with a line feed and be followed by `PADDING` further bytes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

U64 = np.uint64
PADDING = 32
MAX_DIGITS = 19
"""So many always fit 64 bits."""
MAX_EXPONENT = 300
COMMA, LINE_FEED, MINUS, PLUS, POINT, LOWER_E = b",\n-+.e"
TENS = 10 ** np.arange(MAX_DIGITS + 1, dtype=np.uint64)
POWERS = np.array([float(f"1e{exponent}") for exponent in range(MAX_EXPONENT + 1)])


def _load_word(typing_context: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `text[at]` on, the first one lowest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(text)(context, builder, arguments[0]).data
        address = builder.gep(data, [arguments[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(text, types.uint64), build


def _count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), build


load_word: Any = intrinsic(_load_word)
_trailing_zeros: Any = intrinsic(_count_trailing_zeros)


@njit(inline="always")
def _eight_digits(text: np.ndarray, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The value and the length of the run of at most eight digits at `at`."""
    x = load_word(text, at) ^ U64(0x3030303030303030)
    not_digits = (x | (x + U64(0x7676767676767676))) & U64(0x8080808080808080)
    count = _trailing_zeros(not_digits) >> U64(3)
    half = U64(32) - U64(4) * count  # Two shifts, since one by 64 bits is undefined.
    x = (x << half) << half
    x = (x * U64(10) + (x >> U64(8))) & U64(0x00FF00FF00FF00FF)
    x = (x * U64(100) + (x >> U64(16))) & U64(0x0000FFFF0000FFFF)
    return (x * U64(10_000) + (x >> U64(32))) & U64(0xFFFFFFFF), count


@njit(inline="always")
def _digits(text: np.ndarray, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The same for a run of any length; the value is right up to `MAX_DIGITS`."""
    value, total = _eight_digits(text, at)
    while np.uint8(text[at + total] - 48) < 10:
        more, count = _eight_digits(text, at + total)
        value, total = value * TENS[count] + more, total + count
    return value, total


@njit(nogil=True, cache=True)
def count_lines(text: np.ndarray) -> int:
    count = np.int32(0)
    for at in range(len(text)):
        count = np.int32(count + np.int32(text[at] == LINE_FEED))
    return int(count)


@njit(nogil=True, cache=True)
def parse_integers(text: np.ndarray, out: np.ndarray) -> bool:
    at, last = U64(0), out.shape[1] - 1
    for row in range(len(out)):
        for column in range(last + 1):
            value, count = _digits(text, at)
            at += count
            end = LINE_FEED if column == last else COMMA
            if count == 0 or count >= MAX_DIGITS or text[at] != end:
                return False
            out[row, column] = value
            at += U64(1)
    return True


@njit(nogil=True, cache=True, error_model="numpy")
def parse_floats(text: np.ndarray, out: np.ndarray) -> bool:
    """Up to 15 digits and 22 decimals, the float64 is correctly rounded; beyond, within 2 ulp."""
    at, last = U64(0), out.shape[1] - 1
    for row in range(len(out)):
        for column in range(last + 1):
            negative = U64(text[at] == MINUS)
            at += negative
            if text[at + U64(1)] == POINT and np.uint8(text[at] - 48) < 10:
                value, count = U64(text[at] - 48), U64(1)
            else:
                value, count = _digits(text, at)
            at += count
            exponent, significant = np.int64(0), count if value else U64(0)
            if text[at] == POINT:
                fraction, places = _digits(text, at + U64(1))
                significant += places
                if significant > MAX_DIGITS and not value:
                    while text[at + U64(1) + places - significant] == 48 and significant:
                        significant -= U64(1)
                at, exponent = at + places + U64(1), -np.int64(places)
                value = value * TENS[min(places, U64(MAX_DIGITS))] + fraction
            if text[at] | 32 == LOWER_E:
                sign = text[at + U64(1)]
                at += U64(2) if sign in (MINUS, PLUS) else U64(1)
                power, length = _eight_digits(text, at)
                at += length
                exponent += -np.int64(power) if sign == MINUS else np.int64(power)
                count *= length
            end = LINE_FEED if column == last else COMMA
            if count == 0 or count > MAX_DIGITS or significant > MAX_DIGITS or text[at] != end:
                return False
            if abs(exponent) > MAX_EXPONENT:
                return False
            number = value / POWERS[-exponent] if exponent <= 0 else value * POWERS[exponent]
            out[row, column] = number * (1.0 - 2.0 * negative)
            at += U64(1)
    return True
