"""The differentiable filters, the Fourier transform and the PyG transform."""

import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data

from benchmarks import moments as task
from tests import reference
from tests.filters.graphs import hub_graph, random_graph
from wavescale.common.errors import UserError
from wavescale.filters import (
    MAX_FOURIER_NODES,
    AddResponses,
    Filter,
    Graph,
    Operator,
    Scattering,
    ScatteringMoments,
    WaveletBank,
    apply_filters,
    fourier_transform,
    graph_frequencies,
)
from wavescale.filters.edges import graph_of

WALKS = ("column", "row", "symmetric")


@given(
    paths=st.lists(st.lists(st.integers(0, 3), max_size=3), min_size=1, max_size=5),
    low=st.lists(st.integers(0, 3), max_size=3),
    walk=st.sampled_from(WALKS),
    width=st.sampled_from([1, 37]),
)
def test_any_paths_equal_the_reference(paths, low, walk, width):
    edge_index, weight, w = random_graph(20, seed=len(paths), weighted=True)
    x = torch.randn(width, 20).T
    smoothed = reference.powers(reference.low_pass(w), x, 3)
    expected = [smoothed[r] for r in low] + [
        reference.scatter(w, x.numpy(), p, walk) for p in paths
    ]
    actual = Scattering(paths, low, walk)(x, edge_index, weight)
    np.testing.assert_allclose(actual, np.stack(expected, axis=1), atol=1e-5)


@pytest.mark.parametrize("walk", WALKS)
def test_the_bank_and_its_gradient(walk, device):
    edge_index, weight, w = random_graph(20, seed=3, weighted=True)
    matrices = np.stack(list(reference.bank(w, np.eye(20), 0, 3, walk).values())[1:], axis=1)
    x, mix = torch.randn(20, 70, device=device, requires_grad=True), torch.randn(20, 5, 70)
    out = WaveletBank(3, walk)(x, edge_index.to(device), weight.to(device))
    out.backward(mix.to(device))
    np.testing.assert_allclose(out.detach().cpu(), matrices @ x.detach().cpu().numpy(), atol=1e-5)
    np.testing.assert_allclose(x.grad.cpu(), np.einsum("icj,icf->jf", matrices, mix), atol=1e-5)


def test_first_and_second_derivatives_by_finite_differences(device):
    edges = [part.to(device) for part in random_graph(7, seed=1, weighted=True)[:2]]
    x = torch.randn(7, 2, dtype=torch.float64, device=device, requires_grad=True)
    moments = ScatteringMoments([(), (0,), (1, 0)], moments=(2, 4))
    assert torch.autograd.gradcheck(lambda x: moments(x, *edges), x, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: moments(x, *edges), x, fast_mode=True)
    assert torch.autograd.gradcheck(lambda x: fourier_transform(x, *edges), x, fast_mode=True)


def test_filters_that_begin_or_end_together():
    edge_index, _, w = random_graph(12, seed=0)
    x, spans = torch.randn(12, 3), [(1, 3), (2, 3), (1, 3), (3, 0)]
    powers = reference.powers(reference.lazy_walk(w), x, 3)
    expected = [powers[a] - powers[b] if b else powers[a] for a, b in spans]
    filters = [Filter(Operator.lazy_walk(), *span) for span in spans]
    np.testing.assert_allclose(apply_filters(x, edge_index, None, filters), expected, atol=1e-6)


def test_a_graph_too_large_for_a_dense_matrix():
    graph, w = hub_graph(leaves=300_000)
    x = torch.randn(graph.num_nodes, 1, requires_grad=True)
    out = Scattering([(1,)])(x, graph.edges()[0])
    out[0].sum().backward()
    spike = np.eye(graph.num_nodes, 1)
    np.testing.assert_allclose(x.grad, reference.scatter(w, spike, (1,), "row"), atol=1e-6)


def test_moments_are_sums_over_each_graph():
    graphs, expected = [], []
    for nodes in (5, 12, 8):
        edge_index, _, w = random_graph(nodes, seed=nodes)
        graphs.append(Data(torch.randn(nodes, 2), edge_index))
        paths = [np.abs(reference.scatter(w, graphs[-1].x.numpy(), p)) for p in ((), (1,), (0, 2))]
        expected.append([[(modulus**q).sum(0) for q in (1, 3)] for modulus in paths])
    batch, moments = Batch.from_data_list(graphs), ScatteringMoments([(), (1,), (0, 2)], (1, 3))
    actual = moments(batch.x, batch.edge_index, batch=batch.batch)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(moments(graphs[1].x, graphs[1].edge_index), actual[1:2])


def test_moments_tell_graphs_apart_by_structure_alone():
    train, test = task.generate(120, seed=0), task.generate(120, seed=1)
    assert task.accuracy(task.PATHS["the signal alone"], train, test) < 0.5
    assert task.accuracy(task.PATHS["first and second order"], train, test) > 0.75


def test_fourier_transform_diagonalises_the_laplacian(device):
    edge_index, weight, w = random_graph(20, seed=0, weighted=True)
    edges, x = (edge_index.to(device), weight.to(device)), torch.randn(20, 3, device=device)
    spectrum, frequencies = fourier_transform(x, *edges), graph_frequencies(x, *edges)
    torch.testing.assert_close(fourier_transform(spectrum, *edges, inverse=True), x)
    laplacian = np.eye(20) - reference.walk_matrix(w, "symmetric")
    filtered = fourier_transform(frequencies[:, None] * spectrum, *edges, inverse=True)
    np.testing.assert_allclose(filtered.cpu(), laplacian @ x.cpu().numpy(), atol=1e-5)


def test_fourier_transform_has_a_limit():
    with pytest.raises(UserError, match=r"at most 10,000 nodes.*ChebConv"):
        fourier_transform(torch.zeros(MAX_FOURIER_NODES + 1, 1), torch.tensor([[0], [1]]))


def test_the_transform_adds_every_channel_and_they_batch():
    edge_index, weight, w = random_graph(15, seed=0, weighted=True)
    plain = Data(torch.randn(15, 3), edge_index, edge_weight=weight)
    batch = Batch.from_data_list([AddResponses(scales=2, second_order=True)(plain)] * 2)
    for name, expected in reference.bank(w, plain.x, scales=2, second_order=True).items():
        np.testing.assert_allclose(batch[name][15:], expected, atol=1e-5)
    assert "phi" not in plain


def test_the_adjacency_is_built_once_and_never_stale():
    edge_index, weight, _ = random_graph(15, seed=0, weighted=True)
    graph = graph_of(edge_index, weight, 15)
    assert graph_of(edge_index, weight, 15) is graph
    weight.numpy()[:] *= 2
    torch.testing.assert_close(graph_of(edge_index, weight, 15).degree, 2 * graph.degree)
    edge_index.numpy()[:, 0] = 0, 14
    assert graph_of(edge_index, weight, 15).degree[14] > 0
    remembered = weakref.ref(graph_of(edge_index, weight, 15))
    del edge_index
    gc.collect()
    assert remembered() is None


def test_other_forms_of_edge_index_and_an_empty_graph():
    edge_index, x, bank = random_graph(15, seed=0)[0], torch.randn(15, 2), WaveletBank()
    with torch.inference_mode():
        expected = bank(x, edge_index)
    x.requires_grad_()
    for form in (edge_index, EdgeIndex(edge_index), edge_index.int(), edge_index.T.clone().T):
        actual = bank(x, form)
        actual.sum().backward()
        assert torch.equal(actual, expected)
    assert bank(x[:0], edge_index[:, :0]).shape == (0, 5, 2)


def test_edges_come_back_symmetric_with_their_largest_weight():
    edge_index, weight, w = random_graph(15, seed=4, weighted=True)
    (row, column), weights = Graph.from_edges(edge_index, 15, weight).edges()
    assert len(row) == np.count_nonzero(w)
    np.testing.assert_array_equal(weights, w[row, column])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": torch.zeros(3)}, "float matrix"),
        ({"edge_index": torch.tensor([[0], [3]])}, "names node 3"),
        ({"edge_index": torch.tensor([[0], [-1]])}, "names node -1"),
        ({"edge_index": torch.tensor([[0, 1]])}, r"shape \[2, edges\]"),
        ({"edge_index": torch.eye(3).to_sparse()}, "sparse matrix"),
        ({"edge_weight": torch.tensor([0.0])}, "finite and positive"),
        ({"edge_weight": torch.ones(2)}, "1 edges"),
        ({"edge_weight": torch.ones(1, requires_grad=True)}, "detach"),
    ],
)
def test_bad_graphs_are_named(arguments, cause):
    with pytest.raises(UserError, match=cause):
        WaveletBank()(
            **{"x": torch.zeros(3, 1), "edge_index": torch.tensor([[0], [1]]), **arguments}
        )
