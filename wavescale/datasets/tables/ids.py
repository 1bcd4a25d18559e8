"""The nodes' own ids, and the way from an id to its node."""

import re
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.compiling import repays_numba
from wavescale.common.errors import UserError
from wavescale.common.options import format_size
from wavescale.common.spans import slices
from wavescale.datasets.checks import check_node_count
from wavescale.datasets.tables.cells import Cells, flags, is_text
from wavescale.datasets.tables.reading import Table, string_buffers
from wavescale.datasets.tables.text import TextPart

SHOWN_ROWS = 5
_COMPARED_IDS = 1 << 16
_FEW_WANTED = 4
"""With so many times more known ids than wanted ones, it is the wanted ones that are hashed."""
_FLOAT_TAIL = r"^(-?\d+)\.0+$"


class IdLookup:
    """Integers or strings. An id of one kind matches one of the other if they read the same."""

    def __init__(self, values: pa.Array | pa.ChunkedArray, hashed: bool = False) -> None:
        """Unless they are `hashed` once, which takes one array, each search goes through all."""
        self.values, self.are_positions = values, _are_positions(values)
        self._hashed: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._has_repeats: bool | None = False if self.are_positions or len(values) < 2 else None
        if hashed and not self.are_positions:
            from wavescale.datasets.tables.id_kernels import insert

            self._hashed = np.zeros(2 * len(values) + 1, np.uint64), *_keys(values)
            self._has_repeats = _any_repeats(insert(*self._hashed))

    @property
    def has_repeats(self) -> bool:
        known = self._has_repeats
        return _any_repeats(self.find_exactly(self.values)) if known is None else known

    def find(self, ids: pa.Array) -> np.ndarray:
        """The node of each id as int32, or −1. A spreadsheet may have written 2 as `2.0`."""
        nodes = self.find_exactly(ids)
        if nodes.min(initial=0) >= 0 or not (
            _has_number(ids) if is_text(ids) else is_text(self.values)
        ):
            return nodes
        for pattern, replacement in ((_FLOAT_TAIL, r"\1"), (r"^(-?\d+)$", r"\1.0")):
            if nodes.min(initial=0) < 0:
                unknown = np.flatnonzero(nodes < 0)
                text = ids.take(unknown).cast(pa.large_string())
                respelt = pc.replace_substring_regex(text, pattern, replacement)
                nodes[unknown] = self.find_exactly(respelt)
        return nodes

    def find_exactly(self, ids: pa.Array) -> np.ndarray:
        ids = _converted(ids, self.values.type)
        if self.are_positions:
            numbers = (ids.fill_null(-1) if ids.null_count else ids).to_numpy()
            return np.where(numbers.view(np.uint64) < len(self.values), numbers, -1).astype(
                np.int32
            )
        if self._hashed is None:
            return _index_in(ids, self.values)
        from wavescale.datasets.tables.id_kernels import look_up

        nodes = look_up(*self._hashed, *_keys(ids))
        return np.where(flags(ids.is_valid()), nodes, np.int32(-1)) if ids.null_count else nodes

    def has_any(self, ids: list[str]) -> bool:
        return bool((self.find(pa.array(ids, pa.large_string())) >= 0).any())


def _are_positions(values: pa.Array | pa.ChunkedArray) -> bool:
    if values.type != pa.int64():
        return False
    parts = slices(len(values), _COMPARED_IDS)
    return all(np.array_equal(values[p].to_numpy(), np.arange(p.start, p.stop)) for p in parts)


def _index_in(ids: pa.Array, known: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """int32, or −1, in memory that is small beside that of many `known` ones."""
    if _FEW_WANTED * len(ids) >= len(known):
        places = pc.index_in(ids, known)
        return np.array(places.fill_null(-1) if places.null_count else places)
    distinct = pc.unique(ids)
    matches = pc.index_in(known, distinct)
    places = np.full(len(distinct), -1, np.int32)
    places[matches.drop_null().to_numpy()] = pc.indices_nonzero(matches.is_valid()).to_numpy()
    return places[pc.index_in(ids, distinct).to_numpy()]


def _has_number(texts: pa.Array) -> bool:
    """Whether some text starts as one does."""
    offsets, content = string_buffers(texts)
    firsts = content[offsets[:-1][offsets[:-1] < len(content)]].tobytes()
    return re.search(rb"[-\d]", firsts) is not None


def _any_repeats(firsts: np.ndarray) -> bool:
    return not np.array_equal(firsts, np.arange(len(firsts)))


class NodeIds(IdLookup):
    """Those in a table's column, which must be distinct."""

    def __init__(self, table: Table, column: str) -> None:
        values = _read_ids(table, column)
        super().__init__(values, repays_numba(nodes=len(values)))
        if self.has_repeats:
            raise repeated_ids(table, column, self)


class IdIndex:
    """A table's `NodeIds`, which each process builds when it first needs them."""

    def __init__(self, table: Table, column: str) -> None:
        self.table, self.column = table, column
        self.origin = table
        """The table with all its columns, in the process that opened it."""
        self._ids: NodeIds | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return IdIndex, (self.table, self.column)

    @property
    def ids(self) -> NodeIds:
        with self._lock:
            self._ids = self._ids or NodeIds(self.table, self.column)
            return self._ids

    def portable(self) -> "IdIndex":
        """One that takes its ids along if they are in text, which a worker would parse whole."""
        if self.table.parts[0].schema is not None:
            return self
        alone = pa.table({self.column: self.ids.values})
        index = IdIndex(Table.in_memory(alone, self.table.name, self.table.memory), self.column)
        index._ids, index.origin = self.ids, self.table
        return index


def id_values(cells: Cells) -> pa.Array:
    """The cells as large strings or 64-bit integers."""
    values = cells.values
    if is_text(values) or pa.types.is_null(values.type):
        text = values.cast(pa.large_string())
        return pc.utf8_trim_whitespace(text) if cells.padded else text
    if pa.types.is_integer(values.type):
        return values if values.type == pa.uint64() else values.cast(pa.int64())
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        exact = (numbers == np.floor(numbers)) & (
            abs(numbers) <= 2 ** np.finfo(numbers.dtype).nmant
        )
        if exact.all():
            return pa.array(numbers.astype(np.int64))
        raise cells.error(int(exact.argmin()), "an id must be an exact integer, or text.")
    try:
        return values.cast(pa.int64() if pa.types.is_decimal(values.type) else pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise cells.error(0, f"ids must be integers or text, not {values.type}.") from None


def distinct_ids(columns: Iterable[tuple[Table, list[str]]]) -> pa.Array:
    """The ids that those columns of those tables mention, ascending."""
    pieces: list[pa.Array] = []

    def work(batch: list[Cells]) -> pa.Array:
        return _united([filled_ids([cells]) for cells in batch])

    for table, names in columns:
        for piece in table.map(work, names):
            pieces.append(piece)
            if sum(map(len, pieces[1:])) > len(pieces[0]):  # Merging less often keeps it linear.
                pieces = [_united(pieces)]
    ids = _united([pa.array([], pa.int64()), *pieces])
    if ids.type == pa.int64():
        return ids.sort()
    numbers = _exact_integers(pc.replace_substring_regex(ids, _FLOAT_TAIL, r"\1"), pa.int64())
    return (ids if numbers is None else numbers.unique()).sort()


def _united(pieces: list[pa.Array]) -> pa.Array:
    if any(piece.type != pa.int64() for piece in pieces):
        pieces = [piece.cast(pa.large_string()) for piece in pieces]
    return pa.concat_arrays(pieces).unique()


def id_bytes(ids: pa.Array) -> int:
    """The ids twice while their pieces are joined, and the hash table."""
    return 2 * ids.nbytes + 24 * len(ids)


def shown_rows(lines: Iterable[str], count: int) -> str:
    more = f"\n  and {count - SHOWN_ROWS:,} more" if count > SHOWN_ROWS else ""
    return "".join(f"\n  {line}" for line in lines) + more


def _read_ids(table: Table, column: str) -> pa.Array:
    pieces, size = [], 0
    for piece in table.map(filled_ids, [column]):
        pieces.append(piece)
        size += id_bytes(piece)
        if size > table.memory // 2:
            need = 2 * size / sum(map(len, pieces)) * table.count_rows()
            raise UserError(
                f"The ids of {table.name} must fit in memory, which takes about "
                f"memory={format_size(1.1 * need)}. Raise it, or use shorter ids."
            )
    check_node_count(sum(map(len, pieces)), table.name)
    ids = joined_ids(pieces)
    refuse_totals(table, ids)
    return joined_ids([ids], pa.int64()) if isinstance(table.parts[-1], TextPart) else ids


def refuse_totals(table: Table, ids: pa.Array) -> None:
    is_written = isinstance(table.parts[-1], TextPart)
    if is_written and re.fullmatch(r"(grand )?totals?:?|sum", ids[-1].as_py(), re.IGNORECASE):
        raise UserError(
            f"The last row of {table.name}, {ids[-1]}, looks like a row of totals. Delete it, or "
            "move it up if it is a node."
        )


def joined_ids(pieces: list[pa.Array], preferred: pa.DataType | None = None) -> pa.Array:
    """As one array, which has the `preferred` type if they all read the same in it."""
    if len({piece.type for piece in pieces}) > 1:
        pieces = [piece.cast(pa.large_string()) for piece in pieces]
    ids = pa.concat_arrays(pieces) if pieces[1:] else pieces[0]
    if preferred in (None, ids.type):
        return ids
    converted = _exact_integers(ids.cast(pa.large_string()), preferred)
    return ids if converted is None else converted


def filled_ids(batch: list[Cells]) -> pa.Array:
    ids = id_values(batch[0])
    if ids.null_count or (is_text(ids) and not np.diff(string_buffers(ids)[0]).all()):
        empty = pc.equal(ids, "").fill_null(True) if is_text(ids) else ids.is_null()
        row = int(flags(empty).argmax())
        raise batch[0].error(row, "every node needs an id. Give it one, or delete the row.")
    return ids


def _exact_integers(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The texts as integers, provided that all of them are written as those are: not as `007`."""
    try:
        numbers = text.cast(kind)
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(text.type).equals(text) else None


def _converted(ids: pa.Array, kind: pa.DataType) -> pa.Array:
    """`ids` as the type `kind`, null where no id of that type reads the same."""
    if ids.type == kind:
        return ids
    text = ids.cast(pa.large_string())
    if kind == text.type:
        return text
    if (numbers := _exact_integers(text, kind)) is not None:
        return numbers
    limits = np.iinfo(kind.to_pandas_dtype())
    whole = (
        int(word) if re.fullmatch(r"0|-?[1-9][0-9]{0,19}", word or "") else None
        for word in text.to_pylist()
    )
    return pa.array(
        [n if n is not None and limits.min <= n <= limits.max else None for n in whole], kind
    )


def repeated_ids(table: Table, column: str, lookup: IdLookup) -> UserError:
    ids, firsts = lookup.values, lookup.find_exactly(lookup.values)
    repeats = np.flatnonzero(firsts != np.arange(len(ids)))
    pairs = [(int(firsts[node]), int(node)) for node in repeats[:SHOWN_ROWS]]
    places, start = dict.fromkeys((node for pair in pairs for node in pair), ""), 0
    for (cells,) in table.map(list, [column]):
        for node in places:
            if start <= node < start + len(cells.values):
                places[node] = cells.where(node - start)
        start += len(cells.values)
    lines = (f"{places[b]} repeats {ids[b].as_py()!r} from r{places[a][1:]}" for a, b in pairs)
    return UserError(
        "Node ids are repeated. Keep one row for each node:" + shown_rows(lines, len(repeats))
    )


def _keys(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets into the ids' bytes; an integer is a key of eight."""
    if is_text(ids):
        return string_buffers(ids)
    offsets = np.arange(0, 8 * len(ids) + 1, 8)
    offsets.flags.writeable = False  # As Arrow's are, so that Numba compiles one version.
    return offsets, (ids.fill_null(0) if ids.null_count else ids).to_numpy().view(np.uint8)
