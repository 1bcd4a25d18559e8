import numpy as np
import pytest

from tests.partitioning import graphs
from wavescale.datasets import open_source
from wavescale.datasets.config import OgbFolderConfig, SyntheticConfig
from wavescale.filters import BankConfig
from wavescale.partitioning.ordering import locality
from wavescale.partitioning.ordering.sample import sample_neighbours, scan_ends
from wavescale.store import partition_quality

NO_FILTERS = BankConfig(low=0, scales=0)


def test_quality_against_a_direct_count(build):
    source = graphs.random_graph()
    with graphs.in_pieces():
        store = build(source, parts=4)
    part = np.searchsorted(store.manifest["bounds"], store.find(range(120)), "right") - 1
    w, quality = graphs.adjacency(source), partition_quality(store)
    assert quality["cut"] == w[part[:, None] != part].sum() / w.sum()
    assert quality["loads"] == {
        "nodes": np.bincount(part).tolist(),
        "edges": np.bincount(part, w.sum(1)).tolist(),
        "training": np.bincount(part, source.split == 1).tolist(),
        "halo": [np.count_nonzero(w[part == p].any(0) & (part != p)) for p in range(4)],
    }


@pytest.mark.parametrize(("method", "cut"), [("locality", 1.3 * 0.171), ("metis", 0.18)])
def test_the_cut_of_arxiv(build, real_graphs, tmp_path, method, cut):
    config = OgbFolderConfig("ogb", path=str(real_graphs / "ogb" / "arxiv_structure"))
    store = build(open_source(config, tmp_path, 10**9), parts=8, method=method, bank=NO_FILTERS)
    quality = partition_quality(store)
    assert quality["cut"] < cut
    assert method == "metis" or max(quality["balance"].values()) < 1.12


def test_a_sample_finds_planted_communities(build, tmp_path, monkeypatch):
    monkeypatch.setattr(locality, "_SMALL_ENTRIES", 1 << 16)
    source = open_source(
        SyntheticConfig("synthetic", shape="products", scale=0.01), tmp_path, 10**9
    )
    quality = partition_quality(build(source, parts=4, bank=NO_FILTERS))
    assert quality["cut"] < 0.35  # Ranges cut 75%, and the planted communities about 25%.
    assert quality["balance"]["nodes"] <= 1.1


def test_balance_wins_over_the_cut_where_one_community_has_all_training_nodes(build):
    source = graphs.random_graph(2000, 8000)
    source.dst = source.src // 500 * 500 + source.dst % 500
    source.split = (np.arange(2000) < 400) * 1
    assert max(partition_quality(build(source, parts=4))["balance"].values()) < 1.12


def test_a_sample_holds_the_first_neighbours_within_its_budget():
    source = graphs.random_graph()
    edges = list(source.edges(37))
    listed = [[] for _ in range(120)]
    for u, v in zip(source.src, source.dst, strict=True):
        if u != v:
            listed[u].append(v)
            listed[v].append(u)
    ends = scan_ends(edges, 120)
    assert ends.tolist() == list(map(len, listed))
    offsets, neighbours = sample_neighbours(edges, ends, np.minimum(ends, 4).sum() + 1)
    assert [row.tolist() for row in np.split(neighbours, offsets[1:-1])] == [r[:4] for r in listed]
