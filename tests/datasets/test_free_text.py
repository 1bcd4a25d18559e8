"""Which columns are free text, and their hashed features."""

import json
import math
import tracemalloc
import unicodedata
from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets.graphs import MEMORY, open_tables, read_whole
from tests.jobs.tables import graph, predict, random_edges, thirds, train
from wavescale.common.errors import UserError
from wavescale.datasets import compressed, from_memory
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.free_text import terms, vocabulary
from wavescale.datasets.tables import reading
from wavescale.datasets.tables.text_columns import sample_texts
from wavescale.jobs.report.columns import column_fates


def wrap(nodes, encoding=None, **settings):
    nodes = {"id": range(len(next(iter(nodes.values()))))} | nodes
    tables = pa.table({"src": [0], "dst": [0]}), pa.table(nodes)
    return from_memory(tables, ColumnsConfig("memory", **settings), Path(), MEMORY, encoding)


def sentences(count, length=12, words=3000, seed=0):
    random = np.random.default_rng(seed)
    known = ["".join(word) for word in random.choice([*"abcdefghijklmnop"], (words, 6))]
    return [" ".join(text) for text in random.choice(known, (count, length))]


def plain_terms(text):
    def hashed(term, is_word):
        state = 0
        for letter in term:
            state = (state + ord(letter)) * 0x9E3779B97F4A7C15 % 2**64
        return state >> 33 << 1 | is_word

    found, folded = Counter(), unicodedata.normalize("NFKC", text or "").casefold()
    for inside, letters in groupby(folded, lambda c: unicodedata.category(c)[0] in "LMN"):
        if not inside:
            continue
        padded = f" {''.join(letters)} "
        found[hashed(padded.strip(), True)] += len(padded) <= 34
        for at, letter in enumerate(padded):
            unspaced = unicodedata.name(letter).startswith(("CJK", "HIRAGANA", "HANGUL"))
            for size in (1, 2) if unspaced else (4,):
                found[hashed(padded[at : at + size], unspaced)] += at + size <= len(padded)
    return +found


def plain_features(text, column):
    counts, is_word = plain_terms(text), np.array(column["terms"]) % 2 == 1
    row = np.array([1 + math.log(counts[t]) if counts[t] else 0 for t in column["terms"]])
    row = row * column["idf"]
    for part, share in ((is_word, 1), (~is_word, 0.5)):
        row[part] *= share / (np.linalg.norm(row[part]) or 1)
    return 2 * row / (np.linalg.norm(row) or 1)


TEXT = st.text("abAB1é\u0301ÉßςΣﬁ图网のが한😀  \n\0,-", max_size=40) | st.text("ab", min_size=30)


@given(st.lists(st.none() | TEXT, max_size=8))
def test_terms_are_those_of_plain_code(texts):
    hashes, counts = terms.count_terms(pa.array(["sliced off", *texts])[1:], 4)
    got = [dict(zip(hashes[row > 0], row[row > 0], strict=True)) for row in counts.toarray()]
    assert got == [plain_terms(text) for text in texts]


@given(st.lists(st.none() | TEXT, max_size=8), st.lists(st.none() | TEXT, min_size=1, max_size=4))
def test_features_are_those_of_plain_code(texts, later):
    texts = [*texts, "ab ba", None]
    source = wrap({"t": texts}, text_columns=["t"])
    (column,) = (encoding := json.loads(json.dumps(source.encoding())))["columns"]
    seen = [plain_terms(text) for text in {(text or "").strip() for text in texts} - {""}]
    idf = [1 + math.log((1 + len(seen)) / (1 + sum(t in s for s in seen))) for t in column["terms"]]
    assert column["terms"] == sorted(set().union(*seen))
    np.testing.assert_allclose(column["idf"], idf, atol=1e-3)
    for cells, own in ((texts, source), (later, wrap({"t": later}, encoding))):
        expected = [[*plain_features(text, column), not (text or "").strip()] for text in cells]
        np.testing.assert_allclose(read_whole(own).features, expected, atol=1e-5)
        np.testing.assert_allclose(next(own.feature_batches()).toarray(), expected, atol=1e-5)


def test_neither_case_format_order_nor_batches_matter(tmp_path, monkeypatch):
    texts = [f'{text}, "straße"\nend' for text in sentences(300, words=200)]
    expected = read_whole(source := wrap({"t": texts})).features
    assert wrap({"t": texts[::-1]}).encoding() == source.encoding()
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 70)
    monkeypatch.setattr(terms, "_BYTES_AT_ONCE", 1000)
    assert wrap({"t": texts}).graph_fingerprint() == source.graph_fingerprint()
    assert wrap({"t": texts[::-1]}).graph_fingerprint() != source.graph_fingerprint()
    frame = pd.DataFrame({"id": range(300), "t": [text.upper() for text in texts]})
    frame.to_csv(tmp_path / "nodes.csv", index=False)
    frame.astype({"t": "category"}).to_parquet(tmp_path / "nodes.parquet")
    (tmp_path / "edges.csv").write_text("src,dst\n0,1\n")
    for name in ("nodes.csv", "nodes.parquet"):
        got = read_whole(open_tables(tmp_path / "edges.csv", tmp_path / name)).features
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("words", "count"), [(12, 10), (1000, 3)])
def test_a_sample_does_not_depend_on_the_rows_order(words, count, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 7)
    texts = sentences(100, words) * 2
    one, other = (sample_texts(wrap({"t": t}).inner.nodes, "t", 10) for t in (texts, sorted(texts)))
    assert one == other and len(one.unique()) == count


@pytest.mark.parametrize(
    ("header", "cell", "is_text"),
    [
        ("a", "The parcel came {} days late, and was wet.", True),
        ("a", "Deep Residual Learning For Image Recognition {}", True),
        ("a", "fast friendly delivery {}", True),
        ("title", "Star Wars {}", True),
        ("name", "Stainless steel water bottle with lid, {} ml", True),
        ("a", "这个包裹晚到了{}天而且是湿的", True),
        ("a", "荷物が{}日遅れて届きました", True),
        ("a", "Посылка пришла на {} дня позже", True),
        ("a", "山田太郎{}", False),
        ("a", "Mary Jane Watson{}", False),
        ("full_name", "mary jane watson{}", False),
        ("a", "{} Main Street, Springfield, IL 62704", False),
        ("a", "ann.lee{}@example.com", False),
        ("text", "https://example.com/how-to-read-a-very-long-page?n={}", False),
        ("a", "f47ac10b-58cc-4372-a567-0e02b2c3d{}", False),
        ("a", "deadbeefcafe{}", False),
    ],
)
def test_what_looks_like_text(header, cell, is_text):
    encoding = wrap({header: [cell.format(n) for n in range(50)]}).encoding()
    assert [column["kind"] for column in encoding["columns"]] == ["text"] * is_text


def test_sentences_that_repeat_are_categories_unless_they_are_many():
    nodes = {"few": sentences(30) * 40, "many": sentences(300) * 4}
    assert [column["kind"] for column in wrap(nodes).encoding()["columns"]] == ["category", "text"]


def test_naming_the_columns():
    nodes = {"a": sentences(30), "code": [f"x{n}" for n in range(30)], "n": range(30)}
    nodes |= {"blank": [" "] * 30, "marks": ["?" * (n + 1) for n in range(30)]}

    def fates(**settings):
        encoding = {"source": wrap(nodes, **settings).encoding(), "normalize": "none"}
        return {name: words for name, _, words in column_fates(encoding)}

    assert fates()["a"].startswith("Text") and fates(text_columns=[])["a"].startswith("Left out")
    named = fates(text_columns=["CO*", "n", "blank", "marks"])
    assert {name for name, words in named.items() if words.startswith("Text")} == {"code", "n"}
    assert (named["blank"], named["marks"]) == ("Left out: empty", "Left out: without words")
    for settings, message in (
        ({"text_columns": ["b"]}, "no column b.*data.text_columns"),
        ({"text_columns": ["a"], "categorical_columns": ["a"]}, "both name a"),
        ({"feature_columns": ["code"]}, "or data.text_columns too"),
    ):
        with pytest.raises(UserError, match=message):
            fates(**settings)


def test_long_texts_stay_narrow_and_compress():
    source = wrap({"t": sentences(300, length=1000, words=2000)})
    assert source.shape.features == vocabulary.TERMS
    assert compressed(source, None).shape.features == 256


def test_memory_does_not_grow_with_one_cell():
    fitted, peaks = vocabulary.fit_vocabulary(pa.array(["ab cd"])), []
    for repeats in (400_000, 4_000_000):
        texts = pa.array(["ab " * repeats, "x" * repeats])
        tracemalloc.start()
        assert vocabulary.weigh_terms(texts, fitted | {"characters": 10**5})[[0]].nnz == 2
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(("components", "width"), [(None, 256 + 100), (256, 256)])
def test_numbers_and_categories_pass_through_the_compression(components, width):
    rows = np.arange(1000)
    source = wrap({"t": sentences(1000), "x": rows, "c": [f"k{n % 100}" for n in rows]})
    narrow = read_whole(compressed(source, components)).features
    assert narrow.shape[1] == width
    np.testing.assert_array_equal(narrow[:, -101:], read_whole(source).features[:, -101:])


def test_a_run_learns_from_words_and_recognises_their_other_forms(tmp_path):
    labels, edges = np.arange(600) % 3, random_edges(600)

    def nodes(topics, seed):
        filler = np.random.default_rng(seed).permutation(sentences(600, 6, words=100))
        return [f"{text} {topics[label]}" for text, label in zip(filler, labels, strict=True)]

    texts = nodes(["gardening", "astronomy", "swimming"], 0)
    assert train(tmp_path, graph(edges, t=texts, label=labels, split=thirds(600)))["test"] > 0.95
    later = graph(edges, t=nodes(["Gardens", "astronomer", "swimmer"], 1))
    assert (predict(tmp_path, later)["prediction"] == labels).mean() > 0.5  # Chance is 1/3.
