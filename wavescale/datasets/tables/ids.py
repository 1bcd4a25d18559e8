"""The nodes' own ids, and a hash table from an id to its node that many threads can read."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from wavescale.datasets.checks import check_node_count
from wavescale.datasets.number_kernels import load_word
from wavescale.datasets.tables.cells import Cells, flags, is_text
from wavescale.datasets.tables.reading import Table, string_buffers
from wavescale.datasets.tables.text import TextPart
from wavescale.errors import UserError
from wavescale.options import format_size

U64 = np.uint64
SHOWN_ROWS = 5
INDEX_BYTES_PER_NODE = 24
_MULTIPLIER = U64(0x9E3779B97F4A7C15)


class NodeIds:
    """Integers or strings. An id of one kind matches one of the other if they read the same."""

    def __init__(self, table: Table, column: str) -> None:
        self.values = values = _read_ids(table, column)
        self.are_positions = values.type == pa.int64() and np.array_equal(
            values.to_numpy(), np.arange(len(values))
        )
        if self.are_positions:
            return
        self._keys = _keys(values)
        self._slots = np.zeros(2 * len(values) + 1, np.uint64)
        firsts = _insert(self._slots, *self._keys)
        repeats = np.flatnonzero(firsts != np.arange(len(values)))
        if len(repeats):
            raise _repeated(table, column, values, firsts, repeats)

    def find(self, ids: pa.Array) -> np.ndarray:
        """The node of each id as int32, or −1."""
        ids = _converted(ids, self.values.type)
        if self.are_positions:
            numbers = ids.fill_null(-1).to_numpy()
            return np.where(numbers.view(np.uint64) < len(self.values), numbers, -1).astype(
                np.int32
            )
        nodes = _look_up(self._slots, *self._keys, *_keys(ids))
        return np.where(flags(ids.is_valid()), nodes, np.int32(-1)) if ids.null_count else nodes


def id_values(cells: Cells) -> pa.Array:
    """The cells as large strings or 64-bit integers."""
    values = cells.values
    if is_text(values) or pa.types.is_null(values.type):
        return values.cast(pa.large_string())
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


def shown_rows(lines: Iterable[str], count: int) -> str:
    more = f"\n  and {count - SHOWN_ROWS:,} more" if count > SHOWN_ROWS else ""
    return "".join(f"\n  {line}" for line in lines) + more


def _read_ids(table: Table, column: str) -> pa.Array:
    pieces, size = [], 0
    for piece in table.map(_filled_ids, [column]):
        pieces.append(piece)
        size += 2 * piece.nbytes + INDEX_BYTES_PER_NODE * len(piece)
        if size > table.memory // 2:
            need = 2 * size / sum(map(len, pieces)) * table.count_rows()
            raise UserError(
                f"The ids of {table.name} must fit in memory, which takes about "
                f"memory={format_size(1.1 * need)}. Raise it, or use shorter ids."
            )
    check_node_count(sum(map(len, pieces)), table.name)
    if len({piece.type for piece in pieces}) > 1:
        pieces = [piece.cast(pa.large_string()) for piece in pieces]
    ids = pa.concat_arrays(pieces)
    if not isinstance(table.parts[-1], TextPart):
        return ids
    if re.fullmatch(r"(grand )?totals?:?|sum", ids[-1].as_py(), re.IGNORECASE):
        raise UserError(
            f"The last row of {table.name}, {ids[-1]}, looks like a row of totals. Delete it, or "
            "move it up if it is a node."
        )
    numbers = _exact_integers(ids, pa.int64())
    return ids if numbers is None else numbers


def _filled_ids(batch: list[Cells]) -> pa.Array:
    ids = id_values(batch[0])
    empty = pc.equal(ids, "").fill_null(True) if is_text(ids) else ids.is_null()
    if empty.true_count:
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


def _repeated(
    table: Table, column: str, ids: pa.Array, firsts: np.ndarray, repeats: np.ndarray
) -> UserError:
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
    return offsets, ids.fill_null(0).to_numpy().view(np.uint8)


@njit(inline="always")
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _MULTIPLIER
    return state ^ (state >> U64(32))


@njit(inline="always")
def _hash(text: np.ndarray, start: int, stop: int) -> np.uint64:
    state = U64(stop - start)
    if stop - start < 8:
        for at in range(start, stop):
            state = (state << U64(8)) | U64(text[at])
    else:
        for at in range(start, stop - 8, 8):
            state = _mix(state, load_word(text, U64(at)))
        state = _mix(state, load_word(text, U64(stop - 8)))
    return _mix(_mix(state, U64(0)), U64(0))


@njit(inline="always")
def _equal(a: np.ndarray, start: int, stop: int, b: np.ndarray, first: int, last: int) -> bool:
    if stop - start != last - first:
        return False
    different = U64(0)
    if stop - start < 8:
        for at in range(stop - start):
            different |= U64(a[start + at] ^ b[first + at])
        return different == 0
    for at in range(0, stop - start - 8, 8):
        different |= load_word(a, U64(start + at)) ^ load_word(b, U64(first + at))
    return different == 0 and load_word(a, U64(stop - 8)) == load_word(b, U64(last - 8))


@njit(inline="always")
def _slot(
    slots: np.ndarray,
    offsets: np.ndarray,
    text: np.ndarray,
    code: np.uint64,
    key: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Where the key is, or belongs. A slot has half of its key's hash above its node plus one."""
    at = np.int64(((code >> U64(32)) * U64(len(slots))) >> U64(32))
    while slots[at]:
        if slots[at] >> U64(32) == code & U64(0xFFFFFFFF):
            node = np.int64(slots[at] & U64(0xFFFFFFFF)) - 1
            if _equal(text, offsets[node], offsets[node + 1], key, start, stop):
                break
        at = at + 1 if at + 1 < len(slots) else np.int64(0)
    return int(at)


@njit(nogil=True, cache=True)
def _insert(slots: np.ndarray, offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Fill `slots`, and return for each node the first one that has its id."""
    firsts = np.empty(len(offsets) - 1, np.int32)
    for node in range(len(firsts)):
        code = _hash(text, offsets[node], offsets[node + 1])
        at = _slot(slots, offsets, text, code, text, offsets[node], offsets[node + 1])
        if not slots[at]:
            slots[at] = (code << U64(32)) | U64(node + 1)
        firsts[node] = np.int64(slots[at] & U64(0xFFFFFFFF)) - 1
    return firsts


@njit(nogil=True, cache=True)
def _look_up(
    slots: np.ndarray, offsets: np.ndarray, text: np.ndarray, starts: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    nodes = np.empty(len(starts) - 1, np.int32)
    for i in range(len(nodes)):
        code = _hash(keys, starts[i], starts[i + 1])
        at = _slot(slots, offsets, text, code, keys, starts[i], starts[i + 1])
        nodes[i] = np.int64(slots[at] & U64(0xFFFFFFFF)) - 1
    return nodes
