"""CSV and its relatives. The first lines tell how a file is laid out; Arrow parses it."""

import codecs
import copy
import csv
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from wavescale.common.errors import UserError
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import File, digest, file_digest, remembered
from wavescale.datasets.tables.cells import Decimal, column_key, flags
from wavescale.datasets.tables.parsed_copy import ParsedCopy
from wavescale.datasets.tables.reading import FilePart, Part, groups_of_at_least, unreadable
from wavescale.datasets.tables.text_ranges import TextRange, find_ranges

SEPARATORS = ",\t;| "
HEAD_LINES = 200
HEAD_CHARACTERS = 2**23
CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_MATRIX_COLUMNS = {"1": "src", "2": "dst", "3": "weight"}
# Numbers that cannot be whole ones with a thousands separator, as 1,234 and 1.234 can.
_FRACTION = r"[-+]?(?![1-9]\d{{0,2}}{0}\d{{3}}$)\d+{0}\d+(e[-+]?\d+)?"


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class Header(NamedTuple):
    """How to know a table's header."""

    wanted: Callable[[set[str]], bool]
    """Whether these column keys include the ones that the table must have."""
    is_data: Callable[[list[str]], bool] | None = None
    """For a table that needs no header: whether its first row is data."""


class TextPart(FilePart):
    def __init__(self, file: File, config: ColumnsConfig, header: Header, kept: ParsedCopy) -> None:
        self.file, self.name, self.encoding, self._kept = file, file.name, config.encoding, kept
        lines = self._head()
        longest = max(map(len, lines), default=0)
        self._block_bytes = max(2**20, 16 * longest, min(2**22, 256 * longest))
        if matrix_market := bool(lines) and lines[0].lower().startswith("%%matrixmarket"):
            lines, header = _only_entries(lines, self.name), Header(lambda _: False, lambda _: True)
        parses = {separator: _rows(lines, separator) for separator in SEPARATORS}
        found = _named_header(parses, header) or _first_full_row(parses)
        if found is None:
            raise UserError(f"{self.name} is empty. Export it again, or leave it out.")
        self.separator, index = found
        first, *body = parses[self.separator][index:]
        names = [first.cells[0].lstrip("#% "), *first.cells[1:]]
        self.has_header = header.wanted(set(map(column_key, names))) or not (
            header.is_data and header.is_data([cell for cell in first.cells if cell])
        )
        if self.has_header:
            self._skip = first.last_line
            self.columns = [re.sub(r"^Unnamed: \d+$", "", name) for name in names]
        else:
            self._refuse_rows_above(parses[self.separator][:index])
            self._skip, body = first.first_line - 1, [first, *body]
            used = [any(any(row.cells[at : at + 1]) for row in body) for at in range(len(names))]
            self.columns = [str(sum(used[: at + 1])) if used[at] else "" for at in range(len(used))]
        if matrix_market:
            self.columns = [_MATRIX_COLUMNS.get(name, name) for name in self.columns]
        self._empty = not body and len(lines) < HEAD_LINES
        comma = self.separator != "," and _shows(body, ",") and not _shows(body, r"\.")
        stated = config.decimal is not None
        self.decimal = Decimal(config.decimal == "comma" if stated else comma, stated)

    def _refuse_rows_above(self, rows: list[Row]) -> None:
        """Without a header to end them, title rows cannot be told from broken data."""
        for row in rows:
            if not row.cells[0].startswith(("#", "%", "sep=")):
                raise UserError(
                    f"Row {row.first_line} of {self.name} is not like the rows below it. If it is "
                    "a title, start it with # or delete it."
                )

    def _head(self) -> list[str]:
        with self._open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, newline="")
            lines, size = [], 0
            for line in islice(iter(lambda: text.readline(HEAD_CHARACTERS), ""), HEAD_LINES):
                lines.append(line.removeprefix("\ufeff"))
                if (size := size + len(line)) > HEAD_CHARACTERS:
                    break
            if lines and "\0" in lines[0]:
                raise UnicodeError("it has zero bytes")
        return lines

    @contextmanager
    def _open(self, inside: TextRange | None = None) -> Iterator[Any]:
        suffix = PurePosixPath(self.file.path).suffix.lower()
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.file.filesystem.open_input_file(self.file.path))
                if inside:
                    stream = stream.get_stream(inside.start, inside.size)
                elif suffix in CODECS:
                    stream = pa.CompressedInputStream(stream, CODECS[suffix])
                elif suffix == ".xz":
                    stream = stack.enter_context(lzma.open(stream))
                elif suffix == ".zip":
                    stream = stack.enter_context(self._only_member(zipfile.ZipFile(stream)))
                yield stream
        except UnicodeError as error:
            raise self._not_text(error) from error
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise unreadable(self.name, error) from error

    def _only_member(self, archive: zipfile.ZipFile) -> Any:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise UserError(f"{self.name} holds {len(names)} files: unpack it and name the table.")
        return archive.open(names[0])

    def _not_text(self, error: Exception) -> UserError:
        return UserError(
            f"{self.name} is neither Parquet nor {self.encoding} text ({error}). Save it as UTF-8 "
            "CSV, or name its encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
        )

    def fingerprint(self, columns: list[str]) -> str:
        return digest(file_digest(self.file), self.encoding, self.decimal, self.columns, self._skip)

    @cached_property
    def _ranges(self) -> list[TextRange]:
        """Each with its rows counted; none if the file is read as one stream."""
        is_packed = PurePosixPath(self.file.path).suffix.lower() in (*CODECS, ".xz", ".zip")
        if is_packed or codecs.lookup(self.encoding).name != "utf-8" or self._empty:
            return []

        def counted() -> list[TextRange]:
            return [
                each._replace(rows=each.rows or sum(map(len, self._parse(each))))
                for each in find_ranges(self.file, self.separator)
            ]

        question = ["ranges", self.separator, self._skip, len(self.columns)]
        return [TextRange(*each) for each in remembered([self.file], question, counted)]

    def count_rows(self) -> int:
        if self.rows is None and self._ranges:
            self.rows = sum(each.rows or 0 for each in self._ranges)
        return super().count_rows()

    def cut(self, rows: int) -> Sequence[Part]:
        parts = []
        for run in groups_of_at_least([each.rows or 0 for each in self._ranges], rows):
            parts.append(part := copy.copy(self))
            part._ranges, part.rows = self._ranges[run.start : run.stop], None
        return parts or [self]

    def batches(self, columns: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        inside: Sequence[TextRange | None] = self._ranges or [None]
        for each in inside:
            for batch in self._kept.batches(f"{self.name} {each}", partial(self._parse, each)):
                yield batch.select([*columns, len(self.columns)])

    def _parse(self, inside: TextRange | None) -> Iterator[pa.RecordBatch]:
        """All columns as text, then the rows' numbers."""
        if self._empty:
            return
        skip, before = (0, inside.lines_before) if inside and inside.start else (self._skip, 0)
        odd, done = _OddRows(), skip + 1
        names = list(map(str, range(len(self.columns))))
        read = arrow_csv.ReadOptions(
            use_threads=False,  # Only so does Arrow know the number of an odd row.
            block_size=self._block_bytes,
            skip_rows=skip,
            column_names=names,
            encoding=self.encoding,
        )
        parse = arrow_csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=odd,
        )
        convert = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            with (
                self._open(inside) as stream,
                arrow_csv.open_csv(stream, read, parse, convert) as reader,
            ):
                for batch in reader:
                    numbers = before + odd.row_numbers(np.arange(done, done + len(batch)))
                    done += len(batch)
                    yield _without_blanks(batch.append_column("row", pa.array(numbers)))
        except pa.ArrowInvalid as error:
            raise self._explained(error, odd.wrong, before) from error

    def _explained(self, error: Exception, row: Any, lines_before: int) -> UserError:
        if row is not None:
            return UserError(
                f"Row {lines_before + row.number} of {self.name} has {row.actual_columns} cell(s), "
                f"but the table has {row.expected_columns} columns, separated by "
                f"{self.separator!r}: {row.text[:80]!r}. Correct the row, or put quotes around a "
                "cell that holds the separator."
            )
        if "UTF8" in str(error):
            return self._not_text(error)
        return UserError(f"{self.name} has an unclosed quote or too long a row ({error}).")


class _OddRows:
    """Arrow's handler for rows with the wrong number of cells: skips blanks and comments."""

    def __init__(self) -> None:
        self.wrong: Any = None
        self._rows_before_skipped: list[int] = []

    def __call__(self, row: Any) -> str:
        if re.fullmatch(rf'[\s"{SEPARATORS}\x1a]*|\s*[#%].*', row.text):
            self._rows_before_skipped.append(row.number - len(self._rows_before_skipped))
            return "skip"
        self.wrong = row
        return "error"

    def row_numbers(self, without_skipped: np.ndarray) -> np.ndarray:
        skipped = np.searchsorted(self._rows_before_skipped, without_skipped, side="right")
        return without_skipped + skipped


def _without_blanks(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drops the rows of empty cells, and comments that fit; the last column numbers them."""
    first = pc.utf8_ltrim_whitespace(batch.column(0))
    blank = np.flatnonzero(flags(pc.or_(pc.equal(first, ""), pc.starts_with(first, "# "))))
    for index in range(1, batch.num_columns - 1):
        if not len(blank):
            break
        cells = batch.column(index).take(blank)
        blank = blank[flags(pc.equal(pc.utf8_trim_whitespace(cells), ""))]
    return batch.take(np.delete(np.arange(len(batch)), blank)) if len(blank) else batch


def _rows(lines: list[str], separator: str) -> list[Row]:
    """The rows that are not blank, up to the first one that Python's reader gives up on."""
    reader, rows, start = csv.reader(lines, delimiter=separator), [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(Row(start, reader.line_num, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error:
        pass  # A wrong separator, or an unclosed quote, makes one cell too long for it.
    return rows


def _only_entries(lines: list[str], name: str) -> list[str]:
    """A Matrix Market file's lines, with the banner, the comments and the sizes left blank."""
    if "coordinate" not in lines[0].lower():
        raise UserError(f"{name} is a dense Matrix Market file: save it in coordinate format.")
    sizes = next((at for at, line in enumerate(lines) if line.strip()[:1] not in "%"), len(lines))
    return ["\n"] * (sizes + 1) + lines[sizes + 1 :]


def _is_comment(row: Row) -> bool:
    return bool(re.match(r"[#%]+(\s|$)", row.cells[0]))


def _named_header(parses: dict[str, list[Row]], header: Header) -> tuple[str, int] | None:
    """The separator and the row that give the wanted names, best if the next row is as wide."""
    found = []
    for order, (separator, rows) in enumerate(parses.items()):
        for index, row in enumerate(rows):
            keys = {column_key(cell.lstrip("#% ")) for cell in row.cells}
            if header.wanted(keys):
                below = next((each for each in rows[index + 1 :] if not _is_comment(each)), row)
                uneven = len(below.cells) != len(row.cells)
                # Prose, such as a comment or a title, may have the wanted words in it.
                if sum((uneven, separator == " ", _is_comment(row))) < 2:
                    found.append((uneven, separator == " ", index, order, separator))
    return (min(found)[-1], min(found)[2]) if found else None


def _first_full_row(parses: dict[str, list[Row]]) -> tuple[str, int] | None:
    """The separator that splits most rows alike, and the first of those rows."""
    best, most = None, 0.0
    for separator, rows in parses.items():
        plain = [(at, row.cells) for at, row in enumerate(rows) if not _is_comment(row)]
        full = [(at, len(cells)) for at, cells in plain if sum(map(bool, cells)) > 1]
        widths = [width for _, width in full]
        usual = max(reversed(widths), key=widths.count, default=0)
        score = widths.count(usual) / len(plain) if full else 1e-9 * bool(plain)
        if score > most:
            start = next((at for at, width in full if width == usual), plain[0][0])
            best, most = (separator, start), score
    return best


def _shows(rows: list[Row], mark: str) -> bool:
    fraction = re.compile(_FRACTION.format(mark), re.IGNORECASE)
    return any(fraction.fullmatch(cell) for row in rows for cell in row.cells)
