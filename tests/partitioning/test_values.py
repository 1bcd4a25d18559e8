"""Stored responses against the dense reference, along every course that a job can take."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.partitioning import graphs
from tests.partitioning.graphs import ArraySource, assert_matches_reference, random_graph
from wavescale.common import resources
from wavescale.common.errors import UserError
from wavescale.datasets.config import SyntheticConfig
from wavescale.datasets.synthetic import SyntheticSource
from wavescale.executor import InProcess
from wavescale.filters import BankConfig
from wavescale.partitioning import adjacency, adjacency_kernels, adjacency_plain, build_store

EXACT = BankConfig(dtype="float32")


@given(
    nodes=st.integers(1, 60),
    edges=st.integers(0, 200),
    weighted=st.booleans(),
    duplicates=st.sampled_from(["max", "sum"]),
    method=st.sampled_from(["locality", "ranges", "metis"]),
    parts=st.integers(1, 5),
    dtype=st.sampled_from(["float16", "float32"]),
    hold=st.booleans(),
)
def test_any_small_graph(
    tmp_path_factory, nodes, edges, weighted, duplicates, method, parts, dtype, hold
):
    source = random_graph(nodes, edges, 3, edges, weighted, duplicates=duplicates)
    config = graphs.settings(min(parts, nodes), method, bank=BankConfig(dtype=dtype, directed=1))
    with graphs.in_pieces(edges=64, hold=hold):
        store = build_store(source, config, str(tmp_path_factory.mktemp("store")), InProcess())
    assert_matches_reference(store, source)
    edge_index, weights = store.graph().edges()
    stored = np.zeros((nodes, nodes))
    np.add.at(stored, tuple(store.source_order(edge_index)), 1 if weights is None else weights)
    np.testing.assert_allclose(stored, graphs.adjacency(source), rtol=1e-6)
    assert source.reads == ({"edges": 1, "features": 1} if edges else {"features": 1})


@pytest.mark.parametrize(
    "bank", [BankConfig(scales=6), BankConfig(walk="row", low=0), BankConfig(second_order=True)]
)
def test_other_banks(build, bank):
    source = random_graph(weighted=True)
    assert_matches_reference(build(source, bank=bank), source)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_hub_with_columns_of_very_different_size(build, dtype):
    leaves, random = 200_000, np.random.default_rng(0)
    x = (random.random((leaves + 1, 3)) * [1e-9, 1, 1e9]).astype(np.float32)
    source = ArraySource(np.arange(1, leaves + 1), np.zeros(leaves, int), x)
    assert_matches_reference(build(source, bank=BankConfig(dtype=dtype)), source)


def test_the_store_is_the_same_for_any_workers_and_memory(build, tmp_path):
    source = random_graph(weighted=True, normalize="standard", duplicates="sum")
    with graphs.in_pieces(width=5, hold=True):
        expected = graphs.contents(build(source))
    with graphs.in_pieces(width=2):
        store = build(source, "spread", graphs.OtherHosts())
    assert graphs.contents(store) == expected
    assert not graphs.stray_files(store)
    assert not list(tmp_path.glob("scratch/*"))


def test_a_source_with_random_access_and_the_thread_count_change_nothing(build):
    generator = SyntheticSource(SyntheticConfig("synthetic", scale=0.4))
    edges, labels = generator.edge_range(0, generator.shape.edges), generator.labels()
    x = next(generator.features(generator.shape.nodes))
    streamed = ArraySource(*edges[:2], x, None, labels.values, labels.splits[0])
    bank, stores, before = BankConfig(low=1, scales=0), [], resources.threads()
    try:
        for threads, source in ((1, generator), (2, streamed)):
            resources.set_threads(threads)
            stores.append(build(source, source.name, bank=bank))
    finally:
        resources.set_threads(before)
    first, second = ([f["xxh3_128"] for f in s.groups["features"]["shards"]] for s in stores)
    assert first == second


@pytest.mark.parametrize("normalize", ["row", "standard"])
def test_normalising(build, normalize):
    source = random_graph(normalize=normalize)
    source.x[:, 0] += 1e6
    source.x[:, 1] = 0.1
    source.x[3] *= normalize == "standard"
    x = source.x.astype(np.float64)
    if normalize == "row":
        expected = x / np.maximum(np.abs(x).sum(1, keepdims=True), 1e-300)
    else:
        expected = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    with graphs.in_pieces():
        assert_matches_reference(build(source, bank=EXACT), source, expected)


def test_a_new_snapshot_is_normalised_like_the_first(build):
    first, later = random_graph(normalize="standard"), random_graph(seed=1)
    later.x += 3
    encoding = build(first).encoding
    store = build(later, "later", like=encoding, bank=EXACT)
    x = first.x.astype(np.float64)
    assert_matches_reference(store, later, (later.x - x.mean(0)) / x.std(0))
    with pytest.raises(UserError, match="4 feature columns"):
        build(random_graph(columns=4), "narrow", like=encoding)


def test_structural_features_follow_the_nodes_whatever_their_order(build):
    source = random_graph(columns=0)
    degree = graphs.adjacency(source).sum(1)
    log = np.log1p(degree)
    expected = np.stack([np.ones(120), log, log**2, (1 + degree) ** -0.5], 1)
    assert_matches_reference(build(source, bank=EXACT), source, expected)
    renamed = np.random.default_rng(0).permutation(120)
    other = build(source.but(src=renamed[source.dst], dst=renamed[source.src]), "other", bank=EXACT)
    np.testing.assert_allclose(other.responses("x", renamed), expected, rtol=1e-6)


def test_structural_features_of_a_directed_bank_count_each_direction(build):
    source = ArraySource(np.array([0, 0, 1]), np.array([1, 2, 2]), np.empty((3, 0), np.float32))
    x = build(source, bank=BankConfig(dtype="float32", directed=1)).responses("x", range(3))
    np.testing.assert_allclose(np.expm1(x[:, 4:]), [[0, 2], [1, 1], [2, 0]], atol=1e-6)


@pytest.mark.parametrize("steps", [adjacency_plain, adjacency_kernels])
def test_entry_keys_hold_the_largest_node_numbers(steps):
    last = 2**31 - 2
    rows, columns = np.array([last, 0, last - 1], np.int32), np.array([0, last, last], np.int32)
    starts = np.array([0, 1, last - 1, last + 1])
    no_weights, keys, buckets = steps.deal(rows, columns, np.empty(0, np.float32), starts)
    assert buckets.tolist() == [0, 2, 2, 6]
    offsets, _, found, _, _ = steps.merge(np.sort(keys[2:]), no_weights, False, 2)
    assert (offsets.tolist(), found.tolist()) == ([0, 1, 3], [last, 0, last - 1])


def test_blocks_are_cut_evenly_beyond_two_to_the_31_entries():
    ends = np.full(64, 2**27 - 1, np.uint32)
    assert np.diff(adjacency.block_starts(ends, 2**30)).tolist() == [8] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_on_a_gpu(build, dtype):
    source, bank = random_graph(weighted=True), BankConfig(dtype=dtype, directed=1)
    with graphs.in_pieces():
        whole = build(source, executor=InProcess("cuda"), bank=bank)
        part = build(source, "part", InProcess("cuda"), bank=bank, keep="labelled", halo=1)
    assert_matches_reference(whole, source)
    ids = part.ids(part.nodes)
    expected, actual = (torch.from_numpy(s.responses("psi2", ids)) for s in (whole, part))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-6)
