"""Stores of compressed features, and compressed copies of exact ones."""

import numpy as np
import pytest

from tests.partitioning import graphs
from wavescale.common.errors import UnreadableError
from wavescale.datasets import compressed
from wavescale.datasets.compression import policy
from wavescale.executor import InProcess
from wavescale.filters.config import BankConfig
from wavescale.partitioning import compress_store, compressed_copy, pipeline, store_key
from wavescale.store import describe_store
from wavescale.store.copies import copies, own_files

BANK = BankConfig(directed=1)


def graph(**fields):
    source = graphs.random_graph(columns=40, **fields)
    return source.but(x=np.maximum(source.x - 1.2, 0) * np.linspace(3, 1, 40, dtype=np.float32))


def checksums(store):
    return [file["xxh3_128"] for file in own_files(store)]


@pytest.mark.parametrize("normalize", ["none", "row", "standard"])
def test_the_store_is_the_bank_of_the_projected_features_for_any_workers(build, normalize):
    source = graph(normalize=normalize)
    with graphs.in_pieces(width=6, hold=True):
        store = build(compressed(source, 6), bank=BANK)
    with graphs.in_pieces(width=2):
        spread = build(compressed(source, 6), "spread", graphs.OtherHosts(), bank=BANK)
    assert checksums(spread) == checksums(store)
    x = source.x.astype(np.float64)
    totals = np.maximum(x.sum(1, keepdims=True), 1e-9)
    plain = {"none": x, "row": x / totals, "standard": (x - x.mean(0)) / x.std(0)}[normalize]
    graphs.assert_matches_reference(store, source, plain @ store.projection)


@pytest.mark.parametrize("keep", ["all", "labelled"])
def test_a_copy_is_the_same_for_any_workers(build, tmp_path, monkeypatch, keep):
    monkeypatch.setattr(compressed_copy, "BATCH_CELLS", 90)
    made = []
    for width, executor in ((6, InProcess()), (2, graphs.OtherHosts())):
        with graphs.in_pieces(width=width, hold=width > 2):
            exact = build(graph(), f"store-{width}", keep=keep, bank=BANK)
            made.append(compress_store(exact, 6, executor, scratch=str(tmp_path / "scratch")))
    copy, channels = made[1], BANK.channels
    assert checksums(made[0]) == checksums(copy)
    expected = exact.true_values(channels, exact.nodes).numpy() @ copy.projection
    np.testing.assert_allclose(copy.true_values(channels, exact.nodes), expected, atol=3e-3)
    assert not list(tmp_path.glob("scratch/spill*"))


def test_an_exact_store_gives_the_projection_that_its_source_gives(build):
    source = graph(normalize="row")
    copy = compress_store(build(source), 6, InProcess())
    np.testing.assert_allclose(copy.projection, compressed(source, 6).projection, atol=5e-3)


def test_a_copy_takes_new_labels_and_is_verified_with_its_store(build):
    source = graph()
    first = compress_store(build(source), 6, InProcess())
    relabelled = source.but(classes=source.classes[::-1].copy())
    copy = compress_store(build(relabelled), 6, InProcess())
    assert copy.groups == first.groups
    assert copy.label_fingerprint == relabelled.label_fingerprint()
    path = copy.folder.local / copy.groups["features"]["shards"][0]["path"]
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(UnreadableError, match="fails its checksum"):
        describe_store(copy.base.location)
    assert not copies(build(relabelled, overwrite=True))


def test_continued_work_keeps_its_projection(build, monkeypatch):
    source = graph()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(pipeline, "write_group", lambda *_: 1 / 0)
        build(first := compressed(source, 6))
    again = compressed(source, 6)
    again.projection = -first.projection
    graphs.assert_matches_reference(build(again), source, source.x @ first.projection)


def test_the_cache_tells_projections_apart(monkeypatch):
    def key(components):
        return store_key(compressed(graph(), components), graphs.settings())

    keys = [key(0), key(6), key(7)]
    assert key(None) == key(40) == keys[0] == store_key(graph(), graphs.settings())
    monkeypatch.setattr(policy, "ITERATIONS", policy.ITERATIONS + 1)
    assert len({*keys, key(6)}) == 4
