"""Columns of free text: choosing them, fitting their encoding, and encoding their cells."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from wavescale.datasets.free_text import embedding
from wavescale.datasets.free_text.model_files import Pinned, locate, pin
from wavescale.datasets.free_text.vocabulary import CHARACTERS, fit_vocabulary, weigh_terms
from wavescale.datasets.sparse_rows import Rows
from wavescale.datasets.tables.cells import Cells, as_text, flags
from wavescale.datasets.tables.reading import Table
from wavescale.executor import Executor

TEXTS = ("text", "embedding")
"""The kinds of column."""
TEXT_CELLS = 512
"""A text counts as this many values, which bounds the rows of a batch."""
LENGTH = 2.0
"""Of a text's features: it weighs as much as four standardised numbers or categories."""
_SAMPLED_TEXTS, _BYTES_A_TEXT = 1 << 14, 1 << 11
"""Of longer texts, fewer are sampled."""


def text_hashes(texts: pa.Array) -> np.ndarray:
    """uint64 for each of `as_text`'s cells."""
    each = texts.fill_null("").cast(pa.binary()).to_pylist()
    return np.fromiter(map(xxhash.xxh3_64_intdigest, each), np.uint64, len(each))


def sample_texts(table: Table, name: str, count: int = _SAMPLED_TEXTS) -> pa.Array:
    """The distinct texts with the lowest hashes, whatever the order of the rows."""
    hashes, sample, is_full = np.empty(0, np.uint64), pa.array([], pa.string()), False
    for texts in _filled(table, name):
        own = text_hashes(texts)
        low = np.flatnonzero(own < hashes[-1]) if is_full else np.arange(len(own))
        if not len(low):
            continue
        hashes, firsts = np.unique(np.append(hashes, own[low]), return_index=True)
        starts = pc.utf8_slice_codeunits(texts.take(low), 0, CHARACTERS)
        sample = pa.concat_arrays([sample, starts]).take(firsts)
        ends = np.cumsum(pc.binary_length(sample).to_numpy(), dtype=np.int64)
        room = min(count, int(np.searchsorted(ends, count * _BYTES_A_TEXT)) + 1)
        hashes, sample, is_full = hashes[:room], sample[:room], len(hashes) >= room
    return sample


def _filled(table: Table, name: str) -> Iterator[pa.Array]:
    return table.map(lambda batch: as_text(batch[0]).drop_null(), [name], TEXT_CELLS)


def hashed_column(table: Table, name: str) -> dict[str, Any]:
    vocabulary = fit_vocabulary(sample_texts(table, name))
    return {"name": name, "kind": "text", "length": LENGTH, **vocabulary}


def embedded_column(name: str, model: str) -> dict[str, Any]:
    """`embed_column` is to add the width."""
    pinned = pin(model)
    column = {"name": name, "kind": "embedding", "length": LENGTH}
    return column | {
        "model": pinned.name,
        "revision": pinned.revision,
        "characters": embedding.CHARACTERS,
    }


def embed_column(table: Table, column: dict[str, Any], filled: int, executor: Executor) -> None:
    """Have the workers embed what the cache lacks of the column's `filled` cells."""
    name, model = column["name"], Pinned(column["model"], column["revision"])
    if model.is_folder:
        locate(model)  # A changed one is refused whatever the cache holds.
    cut = partial(pc.utf8_slice_codeunits, start=0, stop=column["characters"])
    batches = (cut(texts).to_pylist() for texts in _filled(table, name))
    embedding.embed_ahead(batches, filled, model, executor, f"Embedding {name}")
    if "width" not in column:
        first = next(texts[:1] for texts in _filled(table, name) if len(texts))
        column["width"] = embedding.Vectors(model)(cut(first).to_pylist()).shape[1]


class TextEncoder:
    """From cells to float32 features, sparse if they are hashed, and to which cells are empty."""

    def __init__(self, column: dict[str, Any], caches: bool = True) -> None:
        self.column = column
        if column["kind"] == "embedding":
            cached = embedding.Vectors(Pinned(column["model"], column["revision"]))
            self.vectors = cached if caches else cached.model

    def __call__(self, cells: Cells) -> tuple[Rows, np.ndarray]:
        column, texts = self.column, as_text(cells)
        empty, length = flags(texts.is_null()), np.float32(column["length"])
        if column["kind"] == "text":
            return weigh_terms(texts, column) * length, empty
        rows = np.zeros((len(texts), column["width"]), np.float32)
        if not empty.all():
            starts = pc.utf8_slice_codeunits(texts.drop_null(), 0, column["characters"])
            rows[~empty] = self.vectors(starts.to_pylist()) * length
        return rows, empty
