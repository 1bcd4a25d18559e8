"""OGB's two ways to hold a matrix, gzipped CSV and a member of an npz file, read as streams."""

import io
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from isal import igzip, isal_zlib
from pyarrow import csv

from wavescale.common.errors import UserError
from wavescale.common.spans import spans
from wavescale.common.threads import buffer_count, ordered_map, read_ahead
from wavescale.datasets.fingerprints import File, digest, file_digest

BLOCK_BYTES = 2**21
KERNEL_FROM_BYTES = 2**23
"""Smaller files do not repay loading Numba."""
_DAMAGE: Any = (EOFError, OSError, zlib.error, isal_zlib.error, zipfile.BadZipFile)
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"


def stream_bytes(memory: int) -> int:
    """What one stream holds: text waiting to be parsed, and parsed text with its numbers."""
    return (_blocks_ahead(memory) + 1) * 3 * BLOCK_BYTES


def _blocks_ahead(memory: int) -> int:
    return buffer_count(memory, 3 * BLOCK_BYTES)


class Matrix(ABC):
    """Rows of numbers in a file."""

    path: Path
    name: str

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def blocks(self, dtype: type, memory: int) -> Iterator[np.ndarray]:
        """[rows, width] in pieces of any length. Text is parsed as `dtype`."""

    def read(self, dtype: type) -> np.ndarray:
        return np.concatenate([np.empty((0, self.width), dtype), *self.blocks(dtype, 0)])

    def exactly(
        self, rows: int, what: str, dtype: type, memory: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """`blocks` with the number of the first row of each; there must be `rows` in all."""
        start = 0
        for block in self.blocks(dtype, memory):
            if start + len(block) <= rows:
                yield start, block
            start += len(block)
        if start != rows:
            raise UserError(
                f"{self.name} has {start:,} rows, but the folder's counts give {rows:,} {what}. "
                "Correct the one that is wrong."
            )

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise UserError(
                f"{self.name} cannot be read ({error}). If it is damaged, get it again."
            ) from error


class CsvMatrix(Matrix):
    """Headerless CSV. One thread inflates it while others parse."""

    def __init__(self, path: Path, width: int | None = None) -> None:
        self.path, self.name, self._width = path, str(path), width

    @cached_property
    def width(self) -> int:
        with self._naming_damage(), self._open() as stream:
            return self._width or stream.readline().count(b",") + 1

    def fingerprint(self) -> str:
        return file_digest(File.local(self.path))

    def blocks(self, dtype: type, memory: int) -> Iterator[np.ndarray]:
        width, ahead, line = self.width, _blocks_ahead(memory), 0
        large = self.path.stat().st_size >= KERNEL_FROM_BYTES

        def parse(text: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            return text, _parse_plain(text, width, dtype) if large else None

        for text, block in ordered_map(parse, read_ahead(self._texts(), ahead), ahead):
            if block is None:
                block = self._parse_any(text, dtype, line)
            line += len(block)
            yield block

    def _open(self) -> Any:
        return igzip.open(self.path) if self.path.suffix == ".gz" else self.path.open("rb")

    def _texts(self) -> Iterator[np.ndarray]:
        """Whole lines, each block a view of a buffer that has room after it."""
        with self._naming_damage(), self._open() as stream:
            while True:
                buffer = np.empty(BLOCK_BYTES + 2**16, np.uint8)
                size = stream.readinto(buffer[:BLOCK_BYTES].data)
                if not size:
                    return
                rest = stream.readline()
                if not (rest or buffer[size - 1].tobytes()).endswith(b"\n"):
                    rest += b"\n"
                if len(rest) > 2**15:
                    buffer = np.resize(buffer, len(buffer) + len(rest))
                buffer[size : size + len(rest)] = np.frombuffer(rest, np.uint8)
                yield buffer[: size + len(rest)]

    def _parse_any(self, text: np.ndarray, dtype: type, first_row: int) -> np.ndarray:
        names = [str(column) for column in range(self.width)]
        whole = np.issubdtype(dtype, np.integer)
        convert = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.int64() if whole else pa.float64()),
            null_values=[] if whole else None,
        )
        read = csv.ReadOptions(use_threads=False, column_names=names, block_size=len(text) + 1)
        try:
            table = csv.read_csv(pa.BufferReader(text.data), read, convert_options=convert)
        except pa.ArrowInvalid as error:
            cause = re.sub(r"Row #(\d+)", lambda at: f"row {first_row + int(at[1])}", str(error))
            raise UserError(
                f"{self.name} must hold {self.width} number(s) a row and no header. {cause}"
            ) from error
        # Unlike a column's `to_numpy`, a tensor's does not import pandas.
        blocks = (batch.to_tensor(null_to_nan=not whole).to_numpy() for batch in table.to_batches())
        return np.concatenate([np.empty((0, self.width), np.int64 if whole else float), *blocks])


def _parse_plain(text: np.ndarray, width: int, dtype: type) -> np.ndarray | None:
    from wavescale.datasets import number_kernels as kernels

    lines = kernels.count_lines(text)
    if 2 * lines * width > len(text):
        return None
    block: np.ndarray = np.empty((lines, width), dtype)
    parse = kernels.parse_integers if block.dtype.kind == "i" else kernels.parse_floats
    return block if parse(text, block) else None


class NpzMatrix(Matrix):
    """A member of an npz file; `transposed` reads the 2 × E `edge_index` as E rows."""

    def __init__(self, path: Path, member: str, scratch: Path, transposed: bool = False) -> None:
        self.path, self.name, self._scratch = path, f"{member} in {path}", scratch
        with self._naming_damage(), zipfile.ZipFile(path) as npz:
            if f"{member}.npy" not in npz.namelist():
                raise UserError(f"{path} has no array {member}, which OGB's layout requires.")
            self._info = npz.getinfo(f"{member}.npy")
            with npz.open(self._info) as stream:
                shape, by_column, self._dtype = self._header(stream)
                self._header_bytes = stream.tell()
        shape = (*shape, 1, 1)[:2]
        self.rows, self._width = shape[::-1] if transposed else shape
        self._by_column = by_column != transposed and self._width > 1

    def _header(self, stream: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
        npy = np.lib.format
        try:
            old = npy.read_magic(stream) == (1, 0)
            header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        except ValueError as error:
            raise UserError(f"{self.name} is not a NumPy array ({error}).") from error
        if header[2].kind not in "biuf" or len(header[0]) > 2:
            raise UserError(f"{self.name} must be numbers in one or two dimensions.")
        return header

    @property
    def width(self) -> int:
        return self._width

    def fingerprint(self) -> str:
        """The archive's own checksum, which reading verifies, spares a pass over 60 GB."""
        return digest(self._info.CRC, self._info.file_size)

    def blocks(self, dtype: type, memory: int) -> Iterator[np.ndarray]:
        if np.issubdtype(dtype, np.integer) and self._dtype.kind not in "iu":
            raise UserError(f"{self.name} must hold integers, not {self._dtype}.")
        rows = max(1, BLOCK_BYTES // (self._dtype.itemsize * max(1, self.width)))
        ahead = _blocks_ahead(memory)
        if not self._by_column:
            yield from read_ahead(self._runs(1, self.width, rows), ahead)
        elif self.width == 2:
            yield from self._in_pairs(rows, ahead)
        else:
            yield from self._through_disk(rows)

    def _runs(self, count: int, width: int, rows: int) -> Iterator[np.ndarray]:
        """All rows of `count` row-major matrices that follow one another."""
        with self._values() as stream:
            for _, span in product(range(count), spans(self.rows, rows)):
                block = np.empty((len(span), width), self._dtype)
                if stream.readinto(block.reshape(-1).view(np.uint8).data) != block.nbytes:
                    raise EOFError("it ends early")
                yield block
            stream.read(1)  # At the end of the member, this verifies its checksum.

    def _in_pairs(self, rows: int, ahead: int) -> Iterator[np.ndarray]:
        """The first column waits on disk for the second, in half the bytes where its values fit."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        blocks, kinds = read_ahead(self._runs(2, 1, rows), ahead), []
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            for block in islice(blocks, len(spans(self.rows, rows))):
                fits = block.dtype == np.int64 and block.view(np.uint64).max() < 2**31
                kinds.append(np.dtype(np.int32) if fits else block.dtype)
                file.write(block.astype(kinds[-1], copy=False).data)
            file.seek(0)
            for kind, second in zip(kinds, blocks, strict=True):
                first = np.frombuffer(file.read(len(second) * kind.itemsize), kind)
                yield np.stack([first, second[:, 0]]).T

    def _through_disk(self, rows: int) -> Iterator[np.ndarray]:
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            with self._values() as stream:
                shutil.copyfileobj(stream, file, BLOCK_BYTES)
            for start in range(0, self.rows, rows):
                block = np.empty((self.width, min(rows, self.rows - start)), self._dtype)
                for index, column in enumerate(block):
                    file.seek((index * self.rows + start) * self._dtype.itemsize)
                    file.readinto(column.view(np.uint8).data)
                yield block.T

    @contextmanager
    def _values(self) -> Iterator[Any]:
        deflated = self._info.compress_type == zipfile.ZIP_DEFLATED
        with (
            self._naming_damage(),
            zipfile.ZipFile(self.path) as npz,
            igzip.open(_Joined(self._as_gzip())) if deflated else npz.open(self._info) as stream,
        ):
            stream.read(self._header_bytes)
            yield stream

    def _as_gzip(self) -> Iterator[bytes]:
        """The member's deflate stream in gzip's frame, for ISA-L to inflate and verify."""
        yield _GZIP_HEADER
        with self.path.open("rb") as file:
            file.seek(self._info.header_offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
            for left in range(self._info.compress_size, 0, -(2**18)):
                yield file.read(min(left, 2**18))
        yield struct.pack("<II", self._info.CRC, self._info.file_size % 2**32)


class _Joined(io.RawIOBase):
    """Pieces of bytes, read as one file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
