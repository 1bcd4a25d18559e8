"""The vectors that one revision of a model has given, by a hash of each text."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import xxhash

from wavescale.common.cache import cache_layers
from wavescale.common.errors import UserError
from wavescale.common.progress import log

_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
_KEYS_AT_ONCE = 500
_WAIT_SECONDS = 600
_CHECKSUM = 4
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def text_key(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode())


class VectorCache:
    """An SQLite file: a killed job leaves it whole, and jobs can share it."""

    def __init__(self, revision: str) -> None:
        *self._only_read, self.file = cache_layers(f"embeddings/{revision}.sqlite")

    def get(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The float16 vectors of those `keys` that are there and intact."""
        files = [*filter(Path.exists, self._only_read), self.file]
        return {key: vector for file in files for key, vector in self._get(file, keys).items()}

    def _get(self, file: Path, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        found = {}
        with self._opened(file) as database:
            database.execute(_TABLE)
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                some = keys[start : start + _KEYS_AT_ONCE]
                query = f"SELECT key, vector FROM vectors WHERE key IN ({'?, ' * len(some)}NULL)"
                for key, stored in database.execute(query, some):
                    if stored == _sealed(key, stored[_CHECKSUM:]):
                        found[key] = np.frombuffer(stored, "<f2", offset=_CHECKSUM)
        return found

    def put(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        pairs = zip(keys, vectors.astype("<f2"), strict=True)
        rows = [(key, _sealed(key, vector.tobytes())) for key, vector in pairs]
        with self._opened(self.file) as database:
            database.execute(_TABLE)
            database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)

    @contextmanager
    def _opened(self, file: Path) -> Iterator[sqlite3.Connection]:
        """One transaction. A damaged file is deleted, and the block is cut short."""
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in _DAMAGED:
                raise UserError(
                    f"Cannot use {file} ({error}). Make room there, or set XDG_CACHE_HOME to "
                    "a folder on a local disk."
                ) from error
            log.warning("%s is damaged, so its texts are embedded again.", file)
            file.unlink(missing_ok=True)


def _sealed(key: bytes, vector: bytes) -> bytes:
    return xxhash.xxh32_digest(key + vector) + vector
