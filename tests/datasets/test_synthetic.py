import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.datasets.graphs import assert_same, read_whole
from wavescale.common.errors import UserError
from wavescale.datasets import TEST, TRAIN
from wavescale.datasets.config import SYNTHETIC_SHAPES, SyntheticConfig
from wavescale.datasets.synthetic import SyntheticSource


def generate(shape="arxiv", scale=0.005, seed=0):
    return SyntheticSource(SyntheticConfig("synthetic", shape=shape, scale=scale, seed=seed))


def adjacency(graph):
    count = len(graph.features)
    listed = sparse.coo_array((np.ones(graph.edges.shape[1]), tuple(graph.edges)), (count, count))
    return ((listed + listed.T + sparse.eye_array(count)) > 0).astype(np.float32)


@given(st.integers(40, 3000), st.integers(0, 5))
def test_the_graph_depends_on_the_seed_alone(chunk, seed):
    source = generate(seed=seed)
    assert_same(read_whole(pickle.loads(pickle.dumps(source)), chunk), read_whole(source, 10**6))
    other = generate(seed=seed + 1)
    assert other.graph_fingerprint() != source.graph_fingerprint()
    assert (other.edge_range(0, 100).src != source.edge_range(0, 100).src).mean() > 0.9


@given(st.lists(st.integers(0, 800)), st.integers(0, 127), st.integers(1, 128))
def test_any_block_is_part_of_the_same_matrix(nodes, first, width):
    source, columns = generate(), slice(first, first + width)
    block = source.feature_block(np.array(nodes, np.int32), columns)
    np.testing.assert_array_equal(block, next(source.features(1000))[nodes, columns])


def test_threads_do_not_change_the_graph(monkeypatch):
    source = generate(scale=0.2)
    monkeypatch.setattr("wavescale.common.threads.threads", lambda: 3)
    assert_same(read_whole(source, 10**6), read_whole(source, 5000))


@pytest.mark.parametrize("shape", SYNTHETIC_SHAPES)
def test_sizes_and_the_labelled_share_are_the_real_graphs(shape):
    full = SYNTHETIC_SHAPES[shape]
    source = generate(shape, scale := 50_000 / full.nodes)
    assert (source.shape.nodes, source.shape.features) == (50_000, full.features)
    assert source.shape.edges == pytest.approx(full.edges * scale, abs=1)
    sizes = np.bincount(source.labels().splits[0])[1:]
    np.testing.assert_allclose(sizes, np.multiply(full.split_sizes, scale), atol=1)
    smallest = generate(shape, 30.1 / full.nodes).labels()
    assert np.bincount(smallest.splits[0]).tolist() == [0, 10, 10, 10]


def test_indices_beyond_32_bits_give_new_edges():
    source = generate("papers100M", 3)
    first, far = source.edge_range(0, 1000), source.edge_range(2**32, 2**32 + 1000)
    assert (first.src != far.src).all()
    assert 0 <= far.src.min() < 2**28 < far.src.max() < source.shape.nodes


def test_degrees_are_heavy_tailed_and_ids_say_nothing():
    source = generate(scale=0.5)
    src, dst, _ = source.edge_range(0, source.shape.edges)
    degrees = np.sort(np.bincount(np.concatenate([src, dst])))
    tail = degrees[-2000:]
    assert 1.4 < 1 / np.log(tail / tail[0]).mean() < 2.1  # Hill's estimate of the index.
    assert degrees[-1] > 100 * degrees.mean()
    assert np.median(abs(src - dst)) > 0.25 * source.shape.nodes
    classes = source.labels().values
    assert 0.45 < (classes[src] == classes[dst]).mean() < 0.6
    assert (classes[1:] == classes[:-1]).mean() < 0.1


def test_a_gcn_beats_an_mlp_by_ten_points():
    graph = read_whole(generate(scale=0.04), 10**6)
    links = adjacency(graph)
    scaling = sparse.diags_array(links.sum(1) ** -0.5)
    smoothing = torch.from_numpy((scaling @ links @ scaling).toarray()).to_sparse()
    x, y = torch.from_numpy(graph.features), torch.from_numpy(graph.labels.values)
    train, test = (torch.from_numpy(graph.labels.splits[0] == code) for code in (TRAIN, TEST))

    def best_score(mix):
        torch.manual_seed(0)
        first, second, scores = torch.nn.Linear(128, 64), torch.nn.Linear(64, 40), []
        optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.02)
        for _ in range(25):
            logits = mix(second(mix(first(x)).relu()))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits[train], y[train]).backward()
            optimiser.step()
            scores.append((logits.argmax(1) == y)[test].float().mean().item())
        return max(scores)

    mlp, gcn = best_score(lambda h: h), best_score(lambda h: smoothing @ h)
    assert 0.2 < mlp < gcn - 0.1


@pytest.mark.parametrize("scale", [0, -1, 1e-9, 1e6, float("nan")])
def test_impossible_scales_are_refused(scale):
    with pytest.raises(UserError, match=r"data\.scale"):
        generate(scale=scale)
