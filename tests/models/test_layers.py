"""The PyG layers against dense float64 formulas."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.nn import to_hetero

from tests import reference
from tests.filters.graphs import random_graph
from wavescale.common.errors import UserError
from wavescale.filters import (
    AddResponses,
    Scattering,
    ScatteringMoments,
    WaveletBank,
    fourier_transform,
    graph_frequencies,
)
from wavescale.models import GSANConv, HybridConv, ResidualConv, ScatteringConv, SpectralConv

NODES, FEATURES = 30, 5
LAYERS = {
    "scattering": lambda: ScatteringConv(FEATURES, 4, (0, 2)),
    "hybrid": lambda: HybridConv(FEATURES, (2, 3, 4), low=(2,), paths=((1,), (1, 2)), q=2),
    "gsan, filters first": lambda: GSANConv(FEATURES, 4, heads=3),
    "gsan, weights first": lambda: GSANConv(FEATURES, 2, heads=2),
    "gsan, long paths": lambda: GSANConv(FEATURES, 4, 3, low=(1,), paths=((1, 2), (0,))),
    "residual": lambda: ResidualConv(FEATURES, 3, alpha=0.4),
    "spectral": lambda: SpectralConv(FEATURES, 3, knots=5),
}
FILTERS = {
    "bank": lambda: WaveletBank(2),
    "paths": lambda: Scattering([(1, 2)], [1]),
    "moments": lambda: ScatteringMoments([(), (1,)], (1, 2)),
}
MODULES = LAYERS | FILTERS


def dense_layer(layer, w, x):
    operators = {k: torch.from_numpy(v) for k, v in reference.bank(w, np.eye(len(w))).items()}

    def scatter(path, z):
        for position, scale in enumerate(path):
            z = operators[f"psi{scale}"] @ (z.abs() if position else z)
        return z

    if isinstance(layer, ScatteringConv):
        return scatter((0, 2), x @ layer.theta) + layer.bias
    if isinstance(layer, HybridConv):
        first, second, third = (x @ layer.theta).split([2, 3, 4], dim=1)
        channels = [operators["low2"] @ first, scatter((1,), second), scatter((1, 2), third)]
        return (torch.cat(channels, dim=1) + layer.bias) ** 2
    if isinstance(layer, ResidualConv):
        mixing = (np.eye(len(w)) + 0.4 * reference.walk_matrix(w)) / 1.4
        return torch.from_numpy(mixing) @ x @ layer.weight.T + layer.bias
    if isinstance(layer, SpectralConv):
        values, vectors = np.linalg.eigh(np.eye(len(w)) - reference.walk_matrix(w, "symmetric"))
        hats = np.stack([np.interp(values, np.linspace(0, 2, 5), hat) for hat in np.eye(5)], 1)
        basis, response = torch.from_numpy(vectors), torch.from_numpy(hats) @ layer.gains
        return basis @ (response * (basis.T @ x @ layer.theta)) + layer.bias
    heads = []
    for head, own in enumerate((x @ layer.theta).split(layer.width, dim=1)):
        responses = [operators[f"low{r}"] @ own for r in layer.scattering.low[1:]]
        responses += [scatter(path, own).abs() for path in layer.scattering.paths]
        scores = [torch.cat([own, z], 1) @ layer.a[:, head].flatten() for z in responses]
        weights = F.leaky_relu(torch.stack(scores), 0.2).softmax(0).unsqueeze(2)
        heads.append((weights * torch.stack(responses)).sum(0).relu() / len(responses))
    return torch.cat(heads, dim=1)


def randomised(make):
    torch.manual_seed(0)
    layer = make()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer


def with_gradients(layer, x, out):
    mix = torch.linspace(-1, 2, out.numel(), device=out.device).view(out.shape).cos()
    return [out, *torch.autograd.grad((out * mix).sum(), [x, *layer.parameters()])]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_equal_the_dense_formula(name, device):
    edge_index, weight, w = random_graph(NODES, seed=1, weighted=True)
    layer = randomised(LAYERS[name]).double()
    x = torch.randn(NODES, FEATURES, dtype=torch.float64, requires_grad=True)
    expected = with_gradients(layer, x, dense_layer(layer, w, x))
    layer.to(device, torch.float32)
    x = x.detach().to(device, torch.float32).requires_grad_()
    actual = with_gradients(layer, x, layer(x, edge_index.to(device), weight.to(device)))
    for found, truth in zip(actual, expected, strict=True):
        torch.testing.assert_close(found.cpu().double(), truth, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_batch_equals_its_graphs_and_relabelling_relabels(name):
    layer, graphs = randomised(LAYERS[name]), []
    for nodes in (9, 14):
        edge_index, weight, _ = random_graph(nodes, seed=nodes, weighted=True)
        graphs.append(Data(torch.randn(nodes, FEATURES), edge_index, edge_weight=weight))
    expected = torch.cat([layer(g.x, g.edge_index, g.edge_weight) for g in graphs])
    batch, order = Batch.from_data_list(graphs), torch.randperm(23)
    actual = layer(batch.x[order], order.argsort()[batch.edge_index], batch.edge_weight)
    torch.testing.assert_close(actual, expected[order], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_reset_parameters_restores_the_initialisation(name):
    layer = randomised(LAYERS[name])
    torch.manual_seed(5)
    layer.reset_parameters()
    fresh = LAYERS[name]()
    torch.manual_seed(5)
    fresh.reset_parameters()
    torch.testing.assert_close(layer.state_dict(), fresh.state_dict())


def add_responses(x, edge_index, weight):
    return AddResponses()(Data(x, edge_index, edge_weight=weight)).psi2


@pytest.mark.parametrize("name", [*MODULES, fourier_transform, graph_frequencies, add_responses])
def test_weights_may_be_a_column(name):
    edge_index, weight, _ = random_graph(NODES, seed=1, weighted=True)
    layer, x = randomised(MODULES[name]) if name in MODULES else name, torch.randn(NODES, FEATURES)
    assert torch.equal(layer(x, edge_index, weight[:, None]), layer(x, edge_index, weight))
    with pytest.raises(UserError, match="edge_weight has the shape"):
        layer(x, edge_index, weight[None])


class OneLayer(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.conv = layer

    def forward(self, x, edge_index, edge_weight):
        return self.conv(x, edge_index, edge_weight)


@pytest.mark.parametrize("name", MODULES)
def test_to_hetero_sums_the_relations_of_each_node_type(name):
    sizes, relations = {"a": 12, "b": 9}, [("a", "r", "a"), ("a", "s", "a"), ("b", "t", "b")]
    model = to_hetero(OneLayer(MODULES[name]()), (list(sizes), relations))
    x = {kind: torch.randn(nodes, FEATURES) for kind, nodes in sizes.items()}
    edges, weights, expected = {}, {}, dict.fromkeys(sizes, 0)
    for seed, relation in enumerate(relations):
        kind, alone = relation[0], MODULES[name]()
        edges[relation], weights[relation], _ = random_graph(sizes[kind], seed, weighted=True)
        alone.load_state_dict(model.conv["__".join(relation)].state_dict())
        expected[kind] += alone(x[kind], edges[relation], weights[relation])
    torch.testing.assert_close(model(x, edges, weights), expected)


@pytest.mark.parametrize("name", [*MODULES, fourier_transform, graph_frequencies, "attention"])
def test_bipartite_input_is_refused(name):
    layers = {key: make() for key, make in MODULES.items()}
    layers["attention"] = GSANConv(FEATURES, 2).attention
    x = torch.randn(NODES, FEATURES)
    with pytest.raises(UserError, match="bipartite"):
        layers.get(name, name)((x, x[:4]), torch.randint(4, (2, 10)))


def test_the_filters_do_not_wait_for_torchs_compiler():
    code = (
        "import sys, torch; from wavescale.filters.scattering import WaveletBank\n"
        "x = torch.ones(2, 1, requires_grad=True)\n"
        "WaveletBank()(x, torch.tensor([[0], [1]])).sum().backward()\n"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_whole_graph_models_do_not_wait_for_pyg():
    code = "import sys, wavescale.models.whole_graph; sys.exit('torch_geometric' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(make() for make in LAYERS.values())
        self.layers.extend([WaveletBank(2), Scattering([(1, 2)], [1])])
        self.moments = ScatteringMoments([(), (1,)], (1, 2))

    def forward(self, x, edge_index, weight):
        parts = [layer(x, edge_index, weight) for layer in self.layers]
        parts.append(self.moments(x, edge_index, weight, torch.arange(len(x)).to(x.device) % 2, 2))
        return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        ("cpu", "aot_eager"),
        pytest.param("cpu", "inductor", marks=pytest.mark.large),
        pytest.param("cuda", "inductor", marks=pytest.mark.real_gpu),
    ],
)
def test_layers_compile_without_graph_breaks(device, backend):
    model = randomised(Everything).to(device)
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for seed in (0, 1):
        edges = [part.to(device) for part in random_graph(NODES, seed, weighted=True)[:2]]
        x = torch.randn(NODES, FEATURES, device=device, requires_grad=True)
        expected = with_gradients(model, x, model(x, *edges))
        actual = with_gradients(model, x, compiled(x, *edges))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_gsan_takes_sparse_features_however_narrow(layout):
    edge_index, x = random_graph(NODES, seed=2)[0], torch.randn(NODES, 2).relu()
    layer = GSANConv(2, 16, heads=4)
    torch.testing.assert_close(layer(x.to_sparse(layout=layout), edge_index), layer(x, edge_index))


@pytest.mark.parametrize("name", LAYERS)
def test_layers_run_under_autocast(name):
    edge_index, weight, _ = random_graph(NODES, seed=2, weighted=True)
    layer, x = randomised(LAYERS[name]), torch.randn(NODES, FEATURES)
    with torch.autocast("cpu", torch.bfloat16):
        actual = layer(x, edge_index, weight)
    actual.sum().backward()
    expected = layer(x, edge_index, weight)
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: HybridConv(3, widths=(1, 2)), "one for each filter"),
        (lambda: GSANConv(3, 3, low=(), paths=()), "non-empty"),
        (lambda: ScatteringConv(3, 3, (-1,)), "scales from 0"),
        (lambda: GSANConv(3, 3, paths=[1, 2]), "lists of scales"),
        (lambda: GSANConv(-1, 3), "not lazy"),
        (lambda: ResidualConv(3, 3, alpha=-1), "alpha"),
        (lambda: SpectralConv(3, 3, knots=1), "knots"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(UserError, match=cause):
        make()
