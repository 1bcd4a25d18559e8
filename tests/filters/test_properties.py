"""What the theory says of the filters, checked on the product's own output."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import reference
from tests.filters.graphs import random_graph
from wavescale.filters import BankConfig, Graph, Operator, apply_bank, hop

graphs = st.builds(random_graph, st.just(25), st.integers(0, 10_000), st.booleans())
walks = st.sampled_from(["column", "row", "symmetric"])
X = np.random.default_rng(0).standard_normal((25, 4), np.float32)


def responses(edge_index, weight, x, **settings):
    graph, config = Graph.from_edges(edge_index, len(x), weight), BankConfig(**settings)
    return {name: values.numpy() for name, values in apply_bank(graph, x, config)}


@given(graphs, walks, st.integers(0, 6))
def test_the_wavelets_and_phi_sum_to_x(graph, walk, scales):
    bank = responses(*graph[:2], X, scales=scales, walk=walk)
    total = sum(bank[name] for name in BankConfig(scales=scales).wavelets)
    np.testing.assert_allclose(total, X, atol=1e-5)


@given(graphs)
def test_the_lazy_walk_keeps_column_sums(graph):
    walked = hop(
        Graph.from_edges(graph[0], 25, graph[1]), torch.from_numpy(X), Operator.lazy_walk()
    )
    np.testing.assert_allclose(walked.sum(0), X.sum(0), atol=2e-5)


@given(graphs, walks, st.integers(0, 4))
def test_the_bank_is_a_non_expansive_frame(graph, walk, scales):
    bank, w = responses(*graph[:2], X, scales=scales, walk=walk), graph[2]
    names = BankConfig(scales=scales).wavelets
    energy = sum(reference.norm(w, bank[name], walk) ** 2 for name in names)
    ratio = energy / reference.norm(w, X, walk) ** 2
    # The responses sum to x, which by Cauchy–Schwarz gives the lower bound.
    assert (ratio >= 1 / len(names)).all()
    assert (ratio <= 1 + 1e-5).all()


@given(graphs)
def test_eigenvectors_are_scaled_by_the_frequency_response(graph):
    w = graph[2]
    frequencies, vectors = np.linalg.eigh(np.eye(25) - reference.walk_matrix(w, "symmetric"))
    x, gain = np.sqrt(reference.degrees(w))[:, None] * vectors, 1 - frequencies / 2
    bank = responses(*graph[:2], x)
    np.testing.assert_allclose(x - bank["psi0"], gain * x, atol=2e-6)
    np.testing.assert_allclose(bank["psi3"], (gain**4 - gain**8) * x, atol=2e-6)


@given(graphs, st.permutations(range(25)))
def test_relabelling_nodes_relabels_the_output(graph, order):
    order, settings = np.array(order), {"directed": 2, "second_order": True}
    before = responses(*graph[:2], X, **settings)
    after = responses(torch.from_numpy(order.argsort())[graph[0]], graph[1], X[order], **settings)
    for name in before:
        np.testing.assert_allclose(after[name], before[name][order], atol=1e-5)


@given(graphs, walks)
def test_the_walk_stays_at_an_isolated_node(graph, walk):
    bank = responses(*graph[:2], X, walk=walk)
    assert not any(bank[f"psi{scale}"][-1].any() for scale in range(4))
    assert (bank["phi"][-1] == X[-1]).all()


def test_band_pass_channels_separate_nodes_that_no_low_pass_filter_can():
    """Two triangles with the same mean: A averages a clique, so its powers see no difference.

    The nodes 0 and 3 have the same value of x too; only their neighbours' spread differs.
    """
    edge_index = torch.tensor([[0, 1, 2, 3, 4, 5], [1, 2, 0, 4, 5, 3]])
    x = np.array([[1], [1], [1], [1], [4], [-2]], np.float32)
    bank = responses(edge_index, None, x, low=8, second_order=True)
    for power in range(1, 9):
        np.testing.assert_allclose(bank[f"low{power}"], 1, atol=1e-6)
    assert (np.abs(bank["psi1"][4:]) > 0.5).all()
    assert not bank["psi1"][:3].any()
    assert abs(bank["psi0_1"][3, 0] - bank["psi0_1"][0, 0]) > 0.25
