"""Writes a stream of record batches as one Parquet, CSV or TSV file."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder

_SEPARATORS = {"csv": ",", "tsv": "\t", "parquet": None}
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$"


class TableFile:
    def __init__(self, location: str, overwrite: bool) -> None:
        self.folder, self.name = Folder.of_file(location)
        self.overwrite = overwrite
        suffix = self.name.rpartition(".")[2].lower()
        if suffix not in _SEPARATORS:
            raise UserError(f"out={location} must end in .parquet, .csv or .tsv.")
        self.separator = _SEPARATORS[suffix]

    def __str__(self) -> str:
        return str(self.folder / self.name)

    def write(self, batches: Iterable[pa.RecordBatch]) -> int:
        """Write at least one batch, all of one schema; return the number of rows."""
        self.folder.remove_drafts()
        stream = map(_as_cells, batches) if self.separator else iter(batches)
        first, rows = next(stream), 0
        with self._sink() as sink, self._writer(sink, first.schema) as writer:
            for batch in chain([first], stream):
                writer.write_batch(batch)
                rows += batch.num_rows
        return rows

    def _writer(self, sink: Any, schema: pa.Schema) -> Any:
        if self.separator:
            return csv.CSVWriter(
                sink, schema, write_options=csv.WriteOptions(delimiter=self.separator)
            )
        # Floats are nearly all distinct, so dictionaries and compression only cost time there.
        return parquet.ParquetWriter(
            sink,
            schema,
            use_dictionary=["prediction"],
            compression={"id": "zstd"},
            write_statistics=["id"],
        )

    @contextmanager
    def _sink(self) -> Iterator[Any]:
        if self.overwrite or not self.folder.exists(self.name):
            with self.folder.create(self.name) as file:
                yield file
            return
        # A repeated command succeeds without touching the file; any other stops at once.
        with self.folder.filesystem.open_input_file(self.folder.path(self.name)) as existing:
            comparison = _Comparison(existing, str(self))
            yield comparison
            if existing.read(1):
                raise comparison.refusal


class _Comparison(io.RawIOBase):
    """A sink that accepts only the bytes that a file already holds."""

    def __init__(self, existing: pa.NativeFile, location: str) -> None:
        self._existing, self._differs = existing, False
        self.refusal = UserError(
            f"{location} exists with other contents. Choose another out=, or add overwrite=true."
        )

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        if not self._differs and self._existing.read(len(content)) != bytes(content):
            self._differs = True
            raise self.refusal
        return len(content)


def _as_cells(batch: pa.RecordBatch) -> pa.RecordBatch:
    """One value to a cell: vectors spread over columns, sets of labels joined, no formulas."""
    cells = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            for index in range(column.type.list_size):
                cells[f"{name}_{index}"] = _inert(pc.list_element(column, index))
        elif pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
            lines = ["; ".join(map(_in_words, own or ())) for own in column.to_pylist()]
            cells[name] = _inert(pa.array(lines, pa.string()))
        elif pa.types.is_list(column.type):
            cells[name] = _inert(pc.binary_join(column.cast(pa.list_(pa.string())), ";"))
        else:
            cells[name] = _inert(column)
    return pa.record_batch(list(cells.values()), names=_inert(pa.array(list(cells))).to_pylist())


def _in_words(record: dict[str, Any]) -> str:
    """Its values in a row. A flag is shown by its name if it is set."""
    shown = (
        f"({key})" if value is True else f"{value:+.3g}" if isinstance(value, float) else str(value)
        for key, value in record.items()
        if value is not None and value is not False
    )
    return " ".join(shown)


def _inert(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    runs = pc.and_not(
        pc.match_substring_regex(column, _FORMULA_START), pc.match_substring_regex(column, _NUMBER)
    )
    return pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)
