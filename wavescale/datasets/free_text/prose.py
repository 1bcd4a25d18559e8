"""Telling sentences and titles from ids, addresses and people's names."""

import re

import pyarrow as pa
import pyarrow.compute as pc

SAMPLE, _CHARACTERS = 1000, 400
"""The texts that are enough to judge a column, and how much is read of each."""
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_THAI_WORD = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{5}"
_WORD = r"^[\pP\pS]*\pL[\pL\pM'’-]{0,29}\d{0,5}[\pP\pS]*$"
_LOWER_CASE = r"^[\pP\pS]*\p{Ll}"
_TEXT_HEADERS = re.compile(
    r"(?i)title|headline|subject|text|descr|abstract|summary|comment|review|message|caption|query"
)
_NAME_HEADERS = re.compile(r"(?i)(name|author|address|street)s?$")
_SENTENCE, _PHRASE = 4.5, 2.5
"""Words in the average cell. Names are shorter than the first, and have capitals."""


def looks_like_prose(sample: pa.Array, header: str) -> bool:
    """Judged by the words in the average text of a random `sample`, and by the column's name."""
    texts = pc.utf8_slice_codeunits(sample, 0, _CHARACTERS)
    spaced = pc.replace_substring_regex(texts, f"{_UNSPACED}|{_THAI_WORD}", " ")
    tokens = pc.utf8_split_whitespace(spaced).flatten()
    found = tokens.filter(pc.match_substring_regex(tokens, _WORD))
    unspaced = _count(texts, _UNSPACED) / 1.5 + _count(texts, _THAI_WORD)
    words, lower = (len(found) + unspaced) / len(texts), _count(found, _LOWER_CASE) / len(texts)
    if _TEXT_HEADERS.search(header):
        return words >= 1.5
    if _NAME_HEADERS.search(header):
        return words >= _SENTENCE and lower + unspaced / len(texts) >= 1.5
    return words >= _SENTENCE or (words >= _PHRASE and lower >= 1.5)


def _count(texts: pa.Array, pattern: str) -> int:
    return pc.sum(pc.count_substring_regex(texts, pattern)).as_py() or 0
