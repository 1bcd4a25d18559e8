"""TF-IDF over the hashed terms that a column has most often.

Keeping some terms whole scores better than folding all into as many columns, and stays sparse.
A vocabulary is a JSON object: ascending `terms`, their `words` and `idf`, and the constants below.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavescale.datasets.free_text.terms import count_terms, runs, spell_words
from wavescale.datasets.sparse_rows import Csr, joined, normalise_rows

TERMS, WORDS = 2048, 1536
"""The most columns, which a store that is not compressed holds dense, and the words' share."""
NGRAM, NGRAM_WEIGHT = 4, 0.5
CHARACTERS = 1 << 20
"""Of a longer text, the rest is not read."""
_USUAL_SHARE, _MOST_USUAL = 0.45, 64
"""Terms in more of the texts are dense columns, which compression leaves alone: few are kept."""
_FEW_TEXTS = 100
"""Among more, a term that only one has is noise."""


def fit_vocabulary(sample: pa.Array) -> dict[str, Any]:
    """From distinct texts."""
    counted = (count_terms(run, NGRAM) for run in runs(sample))
    each = [(terms, np.bincount(c.indices, minlength=len(terms))) for terms, c in counted]
    hashes, counts = map(np.concatenate, zip(*each, strict=True))
    terms, which = np.unique(hashes, return_inverse=True)
    texts = np.bincount(which, counts, len(terms))
    kept = _chosen(texts, terms % 2 == 1, len(sample))
    idf = 1 + np.log((1 + len(sample)) / (1 + texts[kept]))
    return {
        "characters": CHARACTERS,
        "ngram": NGRAM,
        "ngram_weight": NGRAM_WEIGHT,
        "terms": terms[kept].tolist(),
        "words": spell_words(sample, NGRAM, terms[kept]),
        "idf": idf.round(3).tolist(),
    }


def _chosen(texts: np.ndarray, is_word: np.ndarray, total: int) -> np.ndarray:
    """Ascending indices of terms, given in how many of the `total` `texts` each is."""
    is_usual = (texts > _USUAL_SHARE * total) & (total > _FEW_TEXTS)
    is_rare = (texts == 1) & (total > _FEW_TEXTS) & (texts.max(initial=0) > 1)
    order = np.lexsort((texts, ~is_word))
    usual = order[is_usual[order]][:_MOST_USUAL]
    order = np.argsort(-texts, kind="stable")
    order = order[~(is_usual | is_rare)[order]]
    words, ngrams, room = order[is_word[order]], order[~is_word[order]], TERMS - len(usual)
    words = words[: max(WORDS, room - len(ngrams))]
    return np.sort(np.concatenate([usual, words, ngrams[: room - len(words)]]))


def weigh_terms(texts: pa.Array, vocabulary: Mapping[str, Any]) -> Csr:
    """float32 [texts, terms]: (1 + log count) × idf, in rows of unit length or of zeros.

    Before that scaling, the words of a row have length 1 and its n-grams `ngram_weight`.
    """
    terms, idf = np.array(vocabulary["terms"], np.int64), np.array(vocabulary["idf"])
    shares, blocks = np.array([vocabulary["ngram_weight"], 1]), []
    for run in runs(pc.utf8_slice_codeunits(texts, 0, vocabulary["characters"])):
        rows = count_terms(run, vocabulary["ngram"], terms)[1]
        weights = (1 + np.log(rows.data, dtype=np.float64)) * idf[rows.indices]
        is_word = terms[rows.indices] % 2
        halves = 2 * np.repeat(np.arange(len(run)), np.diff(rows.indptr)) + is_word
        rows.data[:] = weights * shares[is_word] / np.sqrt(np.bincount(halves, weights**2)[halves])
        normalise_rows(rows, power=2)
        blocks.append(rows)
    return joined(blocks, axis=0)
