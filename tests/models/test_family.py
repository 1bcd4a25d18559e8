"""The whole-graph models and the baselines, and their agreement with the stored forms."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests import reference
from tests.filters.graphs import random_graph
from wavescale.common.errors import UserError
from wavescale.filters import BankConfig
from wavescale.models import MODELS, DataShape, StoredModel, build_model, require_whole_graph_fits
from wavescale.models.config import BaselineConfig, GatConfig, GsanConfig, ScGcnConfig
from wavescale.models.footprint import whole_graph_bytes
from wavescale.models.sparse import compact, drop_features

NODES, FEATURES, OUTPUTS = 30, 6, 3
SHAPE = DataShape(dict.fromkeys(BankConfig().channels, FEATURES), OUTPUTS, 10, NODES)
WHOLE_GRAPH = {
    **{name: MODELS[name] for name in ("gcn", "gat", "chebnet", "spectral")},
    "deep gsan": GsanConfig(layers=3, heads=2),
    "long gsan": GsanConfig(paths=[[1], [1, 2]], heads=2),
    "deep scgcn": ScGcnConfig(layers=2),
    "long scgcn": ScGcnConfig(paths=[[1], [0, 2]]),
}


def stored_scores(model, w, x, walk="column"):
    bank = reference.bank(w, x, walk=walk)
    rows = torch.from_numpy(np.stack([bank[name] for name in model.inputs[0]], axis=1)).float()
    scores = model(rows)
    if model.output.alpha:
        scores = model.output.mix(
            scores, torch.from_numpy(reference.walk_matrix(w)).float() @ scores
        )
    return scores, rows


@pytest.mark.parametrize("walk", ["column", "symmetric"])
@pytest.mark.parametrize(
    "config",
    [
        GsanConfig(alpha=0.3),
        GsanConfig(hidden=7, alpha=0),
        ScGcnConfig(),
        ScGcnConfig(q=1, alpha=0),
    ],
)
def test_the_two_forms_load_each_others_weights(config, walk):
    edge_index, weight, w = random_graph(NODES, seed=0, weighted=True)
    shape, x = replace(SHAPE, walk=walk), torch.randn(NODES, FEATURES)
    for direction in (1, -1):
        stored = build_model(config, shape).eval()
        whole = build_model(replace(config, whole_graph=True), shape).eval()
        assert isinstance(stored, StoredModel)
        assert not isinstance(whole, StoredModel)
        giver, taker = (stored, whole)[::direction]
        taker.load_state_dict(giver.state_dict())
        expected, rows = stored_scores(stored, w, x, walk)
        torch.testing.assert_close(whole(x, edge_index, weight), expected, rtol=1e-3, atol=1e-4)
    assert whole.attended == stored.attended
    if stored.attended:
        torch.testing.assert_close(whole.attention(x, edge_index, weight), stored.attention(rows))


@pytest.mark.parametrize("name", [*WHOLE_GRAPH, "sign", "scgcn"])
def test_each_model_fits_labels_that_depend_on_neighbours(name):
    torch.manual_seed(0)
    edge_index, _, w = random_graph(NODES, seed=0)
    edge_index, x = torch.from_numpy(np.stack(w.nonzero())), torch.randn(NODES, FEATURES)
    labels = torch.from_numpy(reference.low_pass(w) @ x.numpy())[:, :OUTPUTS].argmax(1)
    model = build_model(WHOLE_GRAPH.get(name) or MODELS[name], SHAPE).eval()
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(100):
        scores = model(x, edge_index) if name in WHOLE_GRAPH else stored_scores(model, w, x)[0]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores, labels).backward()
        optimiser.step()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert (scores.argmax(1) == labels).float().mean() > 0.85


@pytest.mark.parametrize("name", WHOLE_GRAPH)
def test_sparse_features_give_the_dense_result(name):
    edge_index, weight, _ = random_graph(NODES, seed=0, weighted=True)
    x = torch.randn(NODES, FEATURES).relu()
    model, results = build_model(WHOLE_GRAPH[name], SHAPE).eval(), []
    for features in (x, x.to_sparse()):
        scores = model(features, edge_index, weight)
        results.append([scores, *torch.autograd.grad(scores.square().sum(), model.parameters())])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_dropout_of_sparse_features_keeps_their_mean():
    x = compact(torch.eye(2_000))
    assert x.is_sparse
    dropped = drop_features(x, 0.75, training=True).to_dense()
    assert dropped.unique().tolist() == [0, 4]
    assert dropped.trace() == dropped.sum() == pytest.approx(2_000, rel=0.2)


@pytest.mark.parametrize("name", WHOLE_GRAPH)
def test_a_graph_too_large_is_refused_with_the_alternative(name):
    config = WHOLE_GRAPH[name]
    assert not config.from_store
    require_whole_graph_fits(config, replace(SHAPE, num_nodes=3_000), 10_000, 10**9)
    with pytest.raises(UserError, match=r"Use model(=gsan|=chebnet|\.layers=1)"):
        require_whole_graph_fits(config, replace(SHAPE, num_nodes=10**8), 3 * 10**9, 80 * 10**9)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ScGcnConfig(paths=[[1]]), "model.widths.*low3, psi1"),
        (lambda: ScGcnConfig(q=0.5), "model.q"),
        (lambda: GatConfig(hidden=10), "divisor"),
        (lambda: BaselineConfig(layers=0), "model.layers"),
        (lambda: build_model(ScGcnConfig(paths=[[1], [5]]), SHAPE), "psi5.*bank.scales"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(UserError, match=cause):
        make()


class PeakMemory(TorchDispatchMode):
    """The most bytes that operators' results hold at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.alive.update(t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.alive))
        return result


@pytest.mark.parametrize("name", [name for name in WHOLE_GRAPH if name != "spectral"])
def test_the_memory_estimate_is_near_the_measured_peak(name):
    nodes, config = 2_000, WHOLE_GRAPH[name]
    shape = DataShape({"x": 100}, outputs=40, train_rows=nodes, num_nodes=nodes)
    model = build_model(config, shape)
    with PeakMemory() as memory:
        edge_index = torch.randint(nodes, (2, 20 * nodes))
        model(torch.randn(nodes, 100), edge_index).logsumexp(1).sum().backward()
    # The estimate also covers building the adjacency, which happens inside one operator.
    assert 1 <= whole_graph_bytes(config, shape, 20 * nodes) / memory.peak <= 4
