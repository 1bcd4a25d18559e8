"""A table of one or more parts, read a batch at a time."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.spans import spans
from wavescale.common.threads import buffer_count, ordered_map, read_ahead
from wavescale.datasets.fingerprints import File, digest
from wavescale.datasets.fragments import Fragment
from wavescale.datasets.tables.cells import Cells, Decimal, column_key, is_numeric, is_text

BATCH_CELLS = 2**21
MAX_BATCH_ROWS = 2**17
FRAGMENT_BATCHES = 32
"""Threads idle at a fragment's start and end, so it has at least this many batches."""
CELL_BYTES = 24
READER_BYTES = 2**25
COLUMN_BYTES = 2**22
"""What reading a large Parquet column holds: a page and a dictionary, packed and decoded."""


class Part(ABC):
    """A table in memory, one file of a table, or some of that file's row groups."""

    name: str
    columns: list[str]
    """Empty for a column that has no name."""
    rows: int | None = None
    schema: pa.Schema | None = None
    """None for text."""
    decimal = Decimal()
    has_header = True
    """If not, its columns are named 1, 2, …"""
    constants: dict[str, str] = {}  # noqa: RUF012 (never changed in place)
    """Columns with one value for the whole part, from folders such as `split=train`."""

    @abstractmethod
    def arrays(self, columns: list[int], rows: int) -> Iterator[tuple[list[pa.Array], Any]]:
        """Those columns and the rows' numbers as a person counts, `rows` rows at a time."""

    @abstractmethod
    def fingerprint(self, columns: list[str]) -> str:
        """Changes whenever the content of those columns may have."""

    def count_rows(self) -> int:
        if self.rows is None:
            self.rows = sum(len(numbers) for _, numbers in self.arrays([], MAX_BATCH_ROWS))
        return self.rows

    def cut(self, rows: int) -> Sequence["Part"]:
        """The same rows in parts of at least `rows`, if the format can be entered midway."""
        return [self]


class FilePart(Part):
    """One whose reader decides where batches end."""

    @abstractmethod
    def batches(self, columns: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        """Those columns, then the rows' numbers, in about `rows` rows."""

    def arrays(self, columns: list[int], rows: int) -> Iterator[tuple[list[pa.Array], Any]]:
        for batch in recut(self.batches(columns, rows), rows):
            *arrays, numbers = batch.columns
            yield arrays, numbers


def numbered(columns: Iterable[pa.Array], rows: np.ndarray) -> pa.RecordBatch:
    arrays = [*map(plain_values, columns), pa.array(rows)]
    return pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))


def plain_values(values: pa.Array) -> pa.Array:
    """Without the encodings that only change how values are stored."""
    if isinstance(values, pa.DictionaryArray):
        values = values.dictionary_decode()
    return values.cast(pa.string()) if isinstance(values, pa.StringViewArray) else values


def column_names(names: list[str]) -> list[str]:
    return ["" if name.startswith("__index_level_") else name.strip() for name in names]


class ArrowPart(Part):
    def __init__(self, table: pa.Table, name: str) -> None:
        self.table, self.name, self.columns = table, name, column_names(table.column_names)
        self.rows: int = len(table)
        self.schema = table.schema

    def arrays(self, columns: list[int], rows: int) -> Iterator[tuple[list[pa.Array], Any]]:
        chosen = self.table.select(columns)
        for span in spans(self.rows, rows):
            part = chosen if len(span) == self.rows else chosen.slice(span.start, len(span))
            batches = part.to_batches()
            arrays = (
                (pa.concat_batches(batches) if batches[1:] else batches[0]).columns
                if columns
                else []
            )
            yield [*map(plain_values, arrays)], range(span.start + 1, span.stop + 1)

    def fingerprint(self, columns: list[str]) -> str:
        batches = _cells(self, columns, MAX_BATCH_ROWS)
        return digest([[values_digest(cells.values) for cells in batch] for batch in batches])


def unreadable(name: str, error: Exception) -> UserError:
    return UserError(f"{name} cannot be read ({error}). If it is damaged, save it again.")


def values_digest(values: pa.Array) -> str:
    """A digest of the values alone, however they are sliced and padded in memory."""
    nulls = np.packbits(values.is_null().to_numpy(zero_copy_only=False))
    if is_text(values):
        offsets, content = string_buffers(values.fill_null(""))
        return digest(nulls, np.diff(offsets), content[offsets[0] : offsets[-1]])
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return digest(nulls, values.drop_null().to_numpy(zero_copy_only=False))
    return digest(repr(values.to_pylist()))


def string_buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """int64 offsets [n + 1] into the bytes of the strings."""
    strings = strings if pa.types.is_large_string(strings.type) else strings.cast(pa.large_string())
    _, offsets, content = strings.buffers()
    starts = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return starts, np.frombuffer(content or b"", np.uint8)


class Table:
    """Parts with the same columns, in any order and letter case."""

    def __init__(
        self, name: str, parts: Sequence[Part], memory: int, files: Sequence[File] = ()
    ) -> None:
        self.name, self.parts, self.memory, self.files = name, parts, memory, files
        self.columns = _all_columns(parts[0])
        self._by_key = dict(zip(map(column_key, self.columns), self.columns, strict=True))
        for part in parts if parts[1:] or len(self._by_key) < len(self.columns) else ():
            keys = [column_key(column) for column in _all_columns(part)]
            if len(set(keys)) < len(keys):
                twice = next(key for key in keys if keys.count(key) > 1)
                raise UserError(f"{part.name} has two columns named {twice}: rename one.")
            if different := set(keys) ^ set(self._by_key):
                raise UserError(
                    f"{part.name} and {parts[0].name} differ in the columns "
                    f"{listing(sorted(different))}. The files of one table must have the same "
                    "columns; a glob such as DIR/edges*.csv picks some of a folder's files. "
                    "Labels in a file of their own go in data.labels=FILE."
                )

    @classmethod
    def in_memory(cls, table: pa.Table, name: str, memory: int) -> "Table":
        return cls(name, [ArrowPart(table, name)], memory)

    def find(self, *names: str) -> str | None:
        """The first of `names` that the table has, in the table's own spelling."""
        for name in names:
            if found := self._by_key.get(column_key(name)):
                return found
        return None

    def matching(self, pattern: str) -> list[str]:
        """The column `pattern`, or else all that match it."""
        if found := self.find(pattern):
            return [found]
        return [name for name in self.columns if fnmatchcase(column_key(name), column_key(pattern))]

    def require(self, key: str, pattern: str) -> list[str]:
        """`matching`, which must find some; `key` is the setting that gives the pattern."""
        if matches := self.matching(pattern):
            return matches
        raise self.no_column(key, pattern)

    def no_column(self, key: str, pattern: str) -> UserError:
        if not self.parts[0].has_header:
            return UserError(
                f"{self.name} has no header, so it has no column {pattern}. Add a first line that "
                f"names the columns, or give {key} a number from 1 to {len(self.columns)}."
            )
        return UserError(
            f"{self.name} has no column {pattern}; its columns are {listing(self.columns)}. "
            f"Name the right one with {key}, or add a header if those are data."
        )

    def typed_as_numbers(self) -> set[str]:
        part = self.parts[0]
        fields = zip(part.columns, part.schema or (), strict=False)
        return {name for name, field in fields if is_numeric(field.type)}

    def count_rows(self) -> int:
        return sum(part.count_rows() for part in self.parts)

    def map[Result](
        self, work: Callable[[list[Cells]], Result], columns: Sequence[str], cells: int = 0
    ) -> Iterator[Result]:
        """`work` on each batch of `columns`, in order and on threads; a row has `cells` values.

        Where batches begin depends only on the arguments, so sums over them are reproducible.
        """
        if not columns:
            return
        ahead = self._batching(max(cells, len(columns)))[1]
        yield from ordered_map(work, read_ahead(self.batches(columns, cells)), ahead)
        pa.default_memory_pool().release_unused()

    def batches(self, columns: Sequence[str], cells: int = 0) -> Iterator[list[Cells]]:
        """Those of `map`, on the caller's thread."""
        rows = _batch_rows(max(cells, len(columns)))
        return (batch for part in self.parts for batch in _cells(part, columns, rows))

    def fragments[Result](
        self, work: Callable[[list[Cells]], Result], columns: Sequence[str], size: int, cells: int
    ) -> list[Fragment[Result]]:
        """`map` in fragments of at least `size` rows: runs of row groups, or of whole files."""
        size = max(size, FRAGMENT_BATCHES * self._batching(max(cells, len(columns)))[0])
        parts = [piece for part in self.parts for piece in part.cut(size)]
        fragments, start = [], 0
        for run in groups_of_at_least([part.count_rows() for part in parts], size):
            table = copy.copy(self)
            table.parts = parts[run.start : run.stop]
            span = range(start, start := start + table.count_rows())
            fragments.append(Fragment(span, partial(table.map, work, columns, cells)))
        return fragments

    def stream_bytes(self, cells: int) -> int:
        """What `map` holds for rows of `cells` values."""
        rows, ahead = self._batching(max(1, cells))
        readers = min(self.memory // 10, READER_BYTES + COLUMN_BYTES * len(self.columns))
        return readers + (ahead + 1) * CELL_BYTES * rows * cells

    def _batching(self, cells: int) -> tuple[int, int]:
        """The rows of a batch, and how many batches may be in work."""
        rows = _batch_rows(cells)
        return rows, buffer_count(self.memory, CELL_BYTES * rows * cells)


def _batch_rows(cells: int) -> int:
    return max(1, min(MAX_BATCH_ROWS, BATCH_CELLS // cells))


def groups_of_at_least(counts: Sequence[int], least: int) -> Iterator[range]:
    """Consecutive indices whose `counts` add up to at least `least`, and then the rest."""
    start, total = 0, 0
    for stop, count in enumerate(counts, 1):
        if (total := total + count) >= least or stop == len(counts):
            yield range(start, stop)
            start, total = stop, 0


def _all_columns(part: Part) -> list[str]:
    named = [*filter(None, part.columns)]
    return [*named, *(name for name in part.constants if name not in named)]


def _cells(part: Part, columns: Sequence[str], rows: int) -> Iterator[list[Cells]]:
    position = {column_key(name): index for index, name in enumerate(part.columns)}
    constants = {column_key(name): value for name, value in part.constants.items()}
    keys = [column_key(name) for name in columns]
    stored = list(dict.fromkeys(key for key in keys if key in position))
    count = 0
    for arrays, numbers in part.arrays([position[key] for key in stored], rows):
        count += len(numbers)
        values = dict(zip(stored, arrays, strict=True))

        def where(row: int, numbers: Any = numbers) -> str:
            return f"Row {numbers[int(row)]} of {part.name}"

        for key in set(keys) - set(stored):
            values[key] = pa.repeat(constants[key], len(numbers))
        yield [
            Cells(name, values[key], where, part.decimal, part.schema is None)
            for name, key in zip(columns, keys, strict=True)
        ]
    if part.rows is None:
        part.rows = count


def recut(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        while len(batch):
            held.append(batch.slice(0, rows - count))
            batch, count = batch.slice(len(held[-1])), count + len(held[-1])
            if count == rows:
                yield held[0] if len(held) == 1 else pa.concat_batches(held)
                held, count = [], 0
    if held:
        yield pa.concat_batches(held)
