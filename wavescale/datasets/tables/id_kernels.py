"""A hash table from byte strings to their positions, built once and then read by many threads.

Arrow's `index_in` builds its table again for every batch. Keys are given as offsets into bytes.
A slot holds half of its key's hash above the key's position plus one, or 0 if it is free.
"""

import numpy as np
from numba import njit

from wavescale.datasets.number_kernels import load_word

U64 = np.uint64
HALF, LOW_HALF = U64(32), U64(0xFFFFFFFF)
MULTIPLIER = U64(0x9E3779B97F4A7C15)
GROUP = 256


@njit
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * MULTIPLIER
    return state ^ (state >> HALF)


@njit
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


@njit
def _equal(a: np.ndarray, start: int, stop: int, b: np.ndarray, first: int, last: int) -> bool:
    length = min(stop - start, last - first)
    different = U64((stop - start) ^ (last - first))
    if length < 8:
        for at in range(length):
            different |= U64(a[start + at] ^ b[first + at])
    else:
        for at in range(0, length - 8, 8):
            different |= load_word(a, U64(start + at)) ^ load_word(b, U64(first + at))
        different |= load_word(a, U64(stop - 8)) ^ load_word(b, U64(last - 8))
    return bool(different == 0)


@njit
def _home(code: np.uint64, size: int) -> int:
    return int(np.int64(((code >> HALF) * U64(size)) >> HALF))


@njit
def _position(slot: np.uint64) -> int:
    return int(np.int64(slot & LOW_HALF) - 1)


@njit
def _candidate(slots: np.ndarray, code: np.uint64, at: int) -> int:
    """The first slot from `at` on that is free or has this hash."""
    at = at if at < len(slots) else 0
    while slots[at] != 0 and slots[at] >> HALF != code & LOW_HALF:
        at = at + 1 if at + 1 < len(slots) else 0
    return at


@njit
def _search(
    slots: np.ndarray, offsets: np.ndarray, text: np.ndarray, key: np.ndarray, start: int, stop: int
) -> int:
    """The slot where `key[start:stop]` is, or belongs."""
    code = _hash(key, start, stop)
    at = _candidate(slots, code, _home(code, len(slots)))
    while slots[at] != 0:
        found = _position(slots[at])
        if _equal(text, offsets[found], offsets[found + 1], key, start, stop):
            break
        at = _candidate(slots, code, at + 1)
    return at


@njit(nogil=True, cache=True)
def insert(slots: np.ndarray, offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Fill `slots`, and return for each key the position of the first that equals it."""
    firsts, codes = np.empty(len(offsets) - 1, np.int32), np.empty(GROUP, np.uint64)
    for first in range(0, len(firsts), GROUP):
        stop = min(first + GROUP, len(firsts))
        for i in range(first, stop):
            codes[i - first] = _hash(text, offsets[i], offsets[i + 1])
        for i in range(first, stop):  # Fetches the group's slots at once, as `look_up` does.
            firsts[i] = _position(slots[_home(codes[i - first], len(slots))])
        for i in range(first, stop):
            at = _search(slots, offsets, text, text, offsets[i], offsets[i + 1])
            if slots[at] == 0:
                slots[at] = (codes[i - first] << HALF) | U64(i + 1)
            firsts[i] = _position(slots[at])
    return firsts


@njit(nogil=True, cache=True)
def look_up(
    slots: np.ndarray, offsets: np.ndarray, text: np.ndarray, starts: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Each key's position, or −1.

    A key takes three reads that miss the cache, each depending on the last. Making each of them
    for a whole group in a loop of its own lets the processor wait for many at once.
    """
    positions = np.empty(len(starts) - 1, np.int32)
    codes, seen = np.empty(GROUP, np.uint64), np.empty(GROUP, np.uint64)
    begins, ends = np.empty(GROUP, np.int64), np.empty(GROUP, np.int64)
    for first in range(0, len(positions), GROUP):
        found, own = positions[first : first + GROUP], starts[first:]
        for i in range(len(found)):
            codes[i] = _hash(keys, own[i], own[i + 1])
        for i in range(len(found)):
            seen[i] = slots[_home(codes[i], len(slots))]
        for i in range(len(found)):
            if seen[i] >> HALF != codes[i] & LOW_HALF:
                seen[i] = slots[_candidate(slots, codes[i], _home(codes[i], len(slots)))]
            found[i] = _position(seen[i])
        for i in range(len(found)):
            begins[i], ends[i] = offsets[max(found[i], 0)], offsets[max(found[i], 0) + 1]
        for i in range(len(found)):
            seen[i] = text[begins[i]]
        for i in range(len(found)):
            if found[i] >= 0 and not _equal(text, begins[i], ends[i], keys, own[i], own[i + 1]):
                found[i] = _position(slots[_search(slots, offsets, text, keys, own[i], own[i + 1])])
    return positions
