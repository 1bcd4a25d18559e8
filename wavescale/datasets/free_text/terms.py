"""The terms of texts, which are their words and the character n-grams of those, as hashes.

A term's hash is the upper half of h, where h ← (h + code point) × `MULTIPLIER` mod 2⁶⁴ from h = 0.
Its lowest bit is then set for a word, and cleared for an n-gram.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.ascending import locate
from wavescale.datasets.sparse_rows import Csr, csr

MULTIPLIER = 0x9E3779B97F4A7C15
_GAP = r"[^\pL\pM\pN]+"
_LONGEST_WORD = 32
"""A longer run of letters gives only its n-grams."""
_UNSPACED = ((0x3040, 0x3100), (0x3400, 0xA000), (0xAC00, 0xD7A4), (0x20000, 0x40000))
"""Kana, ideographs and Hangul, in which one or two characters already mean something."""
_BYTES_AT_ONCE = 1 << 20


def runs(texts: pa.Array) -> Iterator[pa.Array]:
    """Slices of about a megabyte, so that the work on each takes little memory."""
    ends = np.cumsum(pc.binary_length(texts).fill_null(0).to_numpy(), dtype=np.int64)
    starts = [0, *np.flatnonzero(np.diff(ends // _BYTES_AT_ONCE)) + 1]
    for start, stop in zip(starts, [*starts[1:], len(texts)], strict=True):
        yield texts[start:stop]


def count_terms(
    texts: pa.Array, ngram: int, among: np.ndarray | None = None
) -> tuple[np.ndarray, Csr]:
    """Ascending hashes, by default all that occur, and the counts [texts, hashes].

    An n-gram has `ngram` characters of one word, with a space at each end of that word. In scripts
    without spaces, the one and the two characters at each place count as words instead.
    """
    words, has_tokens, has_words = _split(texts)
    owners, hashes = _terms_of(words, ngram)
    if among is None:
        among, places = np.unique(hashes, return_inverse=True)
    else:
        places, known = locate(hashes, among)
        owners, places = owners[known], places[known]
    order = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[order], np.arange(len(words) + 1))
    has_terms = csr(
        (len(words), len(among)), starts, places[order], np.ones(len(order), np.float32)
    )
    counts = has_tokens @ has_words @ has_terms
    return among, counts.tocsc().tocsr()  # Which sorts each row, in linear time.


def spell_words(texts: pa.Array, ngram: int, terms: np.ndarray) -> list[str]:
    """For each of the `terms`, the shortest word in `texts` that gives it; '' for an n-gram."""
    found, lacking = dict[int, str](), terms[terms % 2 == 1]
    for run in runs(texts):
        words = _split(run)[0]
        owners, hashes = _terms_of(words, ngram)
        wanted = np.isin(hashes, lacking)
        pairs = zip(hashes[wanted].tolist(), words.take(owners[wanted]).to_pylist(), strict=True)
        found |= dict(sorted(pairs, key=lambda pair: -len(pair[1])))
        if not len(lacking := np.setdiff1d(lacking, hashes[wanted])):
            break
    return [found.get(term, "")[:_LONGEST_WORD] for term in terms.tolist()]


def _split(texts: pa.Array) -> tuple[pa.Array, Csr, Csr]:
    """The distinct words, and the counts [texts, tokens] and [tokens, words]."""
    # Cutting at spaces is quick, and leaves the slow steps only the distinct tokens.
    tokens, has_tokens = _counted(pc.ascii_split_whitespace(texts.fill_null("")))
    words, has_words = _counted(pc.split_pattern_regex(_folded(tokens), _GAP))
    return words, has_tokens, has_words


def _counted(lists: pa.Array) -> tuple[pa.Array, Csr]:
    """The distinct items, and their counts [lists, items]."""
    items = lists.flatten().dictionary_encode()
    shape, ones = (len(lists), len(items.dictionary)), np.ones(len(items), np.float32)
    return items.dictionary, csr(shape, lists.offsets.to_numpy(), items.indices.to_numpy(), ones)


def _folded(texts: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    # From upper case, these two come back as other letters.
    return pc.replace_substring(pc.replace_substring(lower, "ß", "ss"), "ς", "σ")


def _terms_of(words: pa.Array, ngram: int) -> tuple[np.ndarray, np.ndarray]:
    """For each term of the distinct `words`: its word and its hash."""
    lengths = pc.utf8_length(words).to_numpy().astype(np.int64)
    space, nothing = (pa.scalar(text, words.type) for text in (" ", ""))
    padded = pc.binary_join_element_wise(space, words, space, nothing)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(words)], padded), nothing)[0].as_py()
    points = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
    ends, multiplier = np.cumsum(lengths + 2), np.uint64(MULTIPLIER)
    owners = np.repeat(np.arange(len(words), dtype=np.int32), lengths + 2)
    room = np.where(lengths[owners] > 0, ends[owners] - np.arange(len(points)), 0)
    unspaced = np.searchsorted(np.ravel(_UNSPACED), points, "right") % 2 == 1

    found: list[tuple[np.ndarray, np.ndarray]] = []
    state = np.zeros(len(points), np.uint64)
    for size in range(1, max(2, ngram) + 1):
        state = (state[: len(following := points[size - 1 :])] + following) * multiplier
        wanted = np.where(unspaced, size <= 2, size == ngram) & (room >= size)
        at = np.flatnonzero(wanted)
        found.append((owners[at], (state[at] >> 32) & 0xFFFFFFFE | unspaced[at]))

    whole = np.flatnonzero((lengths > 0) & (lengths <= _LONGEST_WORD))
    state, firsts = np.zeros(len(whole), np.uint64), (ends - lengths - 1)[whole]
    for place in range(lengths[whole].max(initial=0)):
        at = np.flatnonzero(lengths[whole] > place)
        state[at] = (state[at] + points[firsts[at] + place]) * multiplier
    found.append((whole, (state >> 32) | 1))
    all_owners, hashes = map(np.concatenate, zip(*found, strict=True))
    return all_owners, hashes.astype(np.int64)
