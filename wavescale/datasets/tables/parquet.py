"""A Parquet file as a part of a table."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wavescale.datasets.fingerprints import File, file_digest
from wavescale.datasets.tables.reading import (
    COLUMN_BYTES,
    FilePart,
    Part,
    column_names,
    groups_of_at_least,
    numbered,
    recut,
    unreadable,
)


class ParquetPart(FilePart):
    def __init__(self, file: File, scratch: Path, memory: int) -> None:
        self.file, self.name, self._scratch = file, file.name, scratch
        try:
            with self._open() as parquet:
                self.schema, footer = parquet.schema_arrow, parquet.metadata
        except (OSError, pa.ArrowException) as error:
            raise unreadable(self.name, error) from error
        self._fields = self.schema.names
        self.columns, self.rows = column_names(self._fields), footer.num_rows
        self._groups = range(footer.num_row_groups)
        self._counts = [footer.row_group(group).num_rows for group in self._groups]
        self._first_row = 1
        largest = max(self._counts, default=0)
        self._columns_at_once = max(3, memory // 10 // min(COLUMN_BYTES, 16 * largest + 1))

    def _open(self) -> pq.ParquetFile:
        # With these settings memory holds a page of each column, not a whole row group.
        path, filesystem = self.file.path, self.file.filesystem
        buffer = 2**16 if filesystem.type_name == "local" else 2**20
        return pq.ParquetFile(path, filesystem=filesystem, pre_buffer=False, buffer_size=buffer)

    def fingerprint(self, columns: list[str]) -> str:
        return file_digest(self.file)

    def cut(self, rows: int) -> Sequence[Part]:
        parts, starts = [], [*accumulate(self._counts, initial=self._first_row)]
        for run in groups_of_at_least(self._counts, rows):
            part, inside = copy.copy(self), slice(run.start, run.stop)
            part._groups, part._counts = self._groups[inside], self._counts[inside]
            part._first_row, part.rows = starts[run.start], sum(part._counts)
            parts.append(part)
        return parts

    def batches(self, columns: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        start, fields = self._first_row, [self._fields[index] for index in columns or [0]]
        with self._open() as parquet:
            if len(fields) <= self._columns_at_once:
                pieces: Iterator[list[pa.Array]] = (
                    batch.columns for batch in self._read(parquet, fields, rows, self._groups)
                )
            else:
                pieces = self._through_disk(parquet, fields, rows)
            for arrays in pieces:
                yield numbered(arrays[: len(columns)], np.arange(start, start + len(arrays[0])))
                start += len(arrays[0])

    def _read(
        self, parquet: pq.ParquetFile, fields: list[str], rows: int, groups: Sequence[int]
    ) -> Iterator[pa.RecordBatch]:
        try:
            for batch in parquet.iter_batches(rows, list(groups), fields):
                yield batch.select(fields)
        except (OSError, pa.ArrowException) as error:
            raise unreadable(self.name, error) from error

    def _through_disk(
        self, parquet: pq.ParquetFile, fields: list[str], rows: int
    ) -> Iterator[list[pa.Array]]:
        """Copies a row group to disk a few columns at a time, and reads the copies side by side."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        step = self._columns_at_once
        for group in self._groups:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder, ExitStack() as stack:
                copies = []
                for at in range(0, len(fields), step):
                    some, path = fields[at : at + step], f"{folder}/{at}"
                    schema = pa.schema(map(parquet.schema_arrow.field, some))
                    with pa.ipc.new_stream(path, schema) as writer:
                        for batch in recut(self._read(parquet, some, rows, [group]), rows):
                            writer.write_batch(batch)
                    copies.append(pa.ipc.open_stream(stack.enter_context(pa.OSFile(path))))
                for batches in zip(*copies, strict=True):
                    yield [column for batch in batches for column in batch.columns]
