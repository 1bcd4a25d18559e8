"""The kernels and the eigenvectors, against dense algebra."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import wavescale
from tests.links.shops import friendships, purchases, shop
from wavescale.filters.graph import Graph
from wavescale.filters.spectrum import SOFTENING, leading_vectors
from wavescale.links import walks
from wavescale.links.index import Index


def indexed(graph, folder):
    wavescale.precompute("data.task=link", data=graph, store=folder)
    index = Index(wavescale.open_store(folder))
    ends, weights = index.store.graph().edges()
    dense = np.zeros((index.store.num_nodes,) * 2)
    dense[tuple(ends)] = 1 if weights is None else weights
    return index, dense


def all_pairs(index):
    heads = np.arange(index.first_tail or index.tails)
    tails = np.tile(np.arange(index.tails, dtype=np.int32) + index.first_tail, len(heads))
    found = index.responses(index.stored(heads), np.arange(len(heads) + 1) * index.tails, tails)
    return dict(zip(index.channels, found.reshape(-1, len(heads), index.tails), strict=True))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("one_type", [False, True])
def test_walks_equal_dense_products(tmp_path, one_type, weighted):
    """The graphs are so small that no list is cut."""
    edges = friendships(100, 4, 5) if one_type else purchases(90, 60, 5, 3)
    if weighted:
        edges["weight"] = np.random.default_rng(0).uniform(0.5, 9, len(edges["src"]))
    index, w = indexed((pa.table(edges), None) if one_type else shop(edges), tmp_path / "store")
    channels, first = all_pairs(index), index.first_tail
    inverse = 1 / np.where(w.sum(0) > 0, w.sum(0), 1)
    shared, rooted = w * inverse @ w, w * inverse**0.5 @ w
    apart, linked = 1 - np.eye(len(w)), (w > 0) * 1.0
    cosines = rooted * apart * np.outer(inverse, inverse) ** 0.5
    expected = {
        "walk": w * inverse @ (shared * apart),
        "walk_root": w * inverse**0.5 @ (shared * apart),
        "walk_plain": w @ (shared * apart),
        "walk_flat": np.sqrt(w * inverse) @ np.sqrt(shared * apart),
        "walk_sharp": w**2 * inverse @ (shared * apart) ** 2,
        "walk_most": ((w * inverse)[:, :, None] * (shared * apart)).max(1),
        "walks": linked @ (shared * apart > 0),
        "peer_walk": shared * apart * inverse @ w,
        "peer_cosine": cosines @ w,
        "peer_sharp": cosines**2 @ w,
        "peer_most": (cosines[:, :, None] * linked).max(1),
        "peers": (cosines > 0) @ linked,
    }
    if one_type:
        expected |= {"shared": shared, "shared_root": rooted, "shared_count": linked @ linked}
    for name, dense in expected.items():
        found = np.exp(channels[name]) - 1e-4
        np.testing.assert_allclose(found, dense[: first or None, first:], 1e-3, 1e-5, err_msg=name)

    keys = index.lookups.keys * index.lookups.scales[:, :1]
    low_rank = (w * inverse)[: first or None, first:] @ keys @ keys.T
    peak = np.exp(channels["walk_peak"]) + 0.01
    bands = sum(np.sinh(channels[f"band{at}"]) for at in range(7)) * peak / 4
    np.testing.assert_allclose(bands, low_rank, atol=1e-3)


@pytest.mark.parametrize(("each", "count"), [(4, 16), (60, 16), (60, 128)])
def test_leading_vectors_reach_the_eigenvalues_of_sparse_and_dense_graphs(each, count):
    """The last case asks for more vectors than there are tails."""
    edges = purchases(400, 100, each // 2, 2)
    graph = Graph.from_edges(torch.tensor(np.stack([edges["src"], edges["dst"] + 400])), 500)
    w = np.zeros((400, 100))
    w[edges["src"], edges["dst"]] = 1
    n = w / np.sqrt(np.outer(w.sum(1) + SOFTENING, w.sum(0) + SOFTENING))
    vectors = leading_vectors(graph, 400, count).double().numpy()[:, :8]
    strengths = ((n @ vectors) ** 2).sum(0) / (vectors**2).sum(0)
    np.testing.assert_allclose(strengths, np.linalg.svd(n)[1][:8] ** 2, rtol=0.15)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_selection_takes_the_highest_positive_scores(seed):
    random = np.random.default_rng(seed)
    scores = (random.normal(size=500) * 10.0 ** random.integers(-3, 3, 500)).astype(np.float32)
    chosen, most = np.empty(500, np.int32), int(random.integers(1, 400))
    taken = chosen[: walks._best(scores, 500, most, chosen)]
    assert len(set(taken)) == len(taken) == min(most, (scores > 0).sum())
    assert np.delete(scores, taken).max() <= scores[taken].min() * 1.07


def test_a_hub_is_sampled_without_bias(tmp_path):
    edges = purchases(600, 40, 8, 1)
    index, w = indexed(shop(edges), tmp_path / "store")
    reached, sums = index.reached()[0], []
    for head in range(100):
        count = walks._two_hops(index.graph, index.roots, index.graph, head, 80, reached)
        assert count <= 80
        sums.append(reached.sums[:, 2].sum())
        reached.slots[:], reached.sums[:] = 0, 0
    assert np.mean(sums) == pytest.approx((w[:100] @ w).sum(1).mean(), rel=0.05)
