"""Where a large text file can be entered midway, and how many rows lie between those places."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from wavescale.common.resources import threads
from wavescale.common.threads import ordered_map
from wavescale.datasets.fingerprints import File

RANGE_BYTES = 2**23
FEWEST_RANGES = 4
_QUOTE, _NEWLINE = b'"\n'
_MAY_BE_BLANK = np.array([not 32 < byte < 127 or byte in b'"#%,;|' for byte in range(256)])
"""First bytes of a row that may turn out to be blank, or a comment."""


class TextRange(NamedTuple):
    start: int
    size: int
    lines_before: int
    rows: int | None
    """None if only parsing can tell."""


def find_ranges(file: File, separator: str) -> list[TextRange]:
    """Whole lines of UTF-8. There are none if the file is small, or if a line may not be a row."""
    if file.filesystem.get_file_info(file.path).size < FEWEST_RANGES * RANGE_BYTES:
        return []
    ranges, start, lines = [], 0, 0
    for found in ordered_map(partial(_inspect, separator), _blocks(file), min(threads(), 4)):
        if found is None:
            return []
        size, count, all_rows = found
        ranges.append(TextRange(start, size, lines, count if all_rows and start else None))
        start, lines = start + size, lines + count
    return ranges


def _blocks(file: File) -> Iterator[bytes]:
    with file.filesystem.open_input_file(file.path) as stream:
        start, size = 0, stream.size()
        while start < size:
            block = stream.read_at(min(RANGE_BYTES, size - start), start)
            if start + len(block) < size:
                # Without a line's end, `_inspect` must refuse it, as it does a lone return.
                block = block[: block.rfind(b"\n") + 1] or b"\r"
            yield block
            start += len(block)


def _inspect(separator: str, block: bytes) -> tuple[int, int, bool] | None:
    """The size, the lines, and whether each is surely a row; None if one may hold part of a row."""
    if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
        return None
    content = block.removeprefix(b"\xef\xbb\xbf")
    text = np.frombuffer(b"\n" + content + b"\n" * (not content.endswith(b"\n")), np.uint8)
    ends = np.flatnonzero(text == _NEWLINE)
    starts = ends[:-1] + 1
    if b'"' in block:
        quotes = np.flatnonzero(text == _QUOTE)
        # A quote within a cell is a letter like any other, which would upset the count.
        opens_a_cell = np.isin(text[quotes[::2] - 1], [ord(separator), _NEWLINE, _QUOTE])
        if not opens_a_cell.all() or (np.searchsorted(quotes, ends) % 2).any():
            return None
        starts += text[starts] == _QUOTE
    return len(block), len(starts), not _MAY_BE_BLANK[text[starts]].any()
