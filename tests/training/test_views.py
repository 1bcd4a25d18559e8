"""Mini-batches from the store against the whole graph, written out densely in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import reference
from tests.partitioning.graphs import adjacency
from tests.training.problems import CLASSES, gsan, trained
from wavescale.common.memory import Allowance, Budget
from wavescale.datasets.source import Examples
from wavescale.inference.halo import Neighbourhoods
from wavescale.inference.scorers import open_scorer
from wavescale.models.registry import build_model
from wavescale.training.trainer import data_shape


def dense_gsan(source, weights, alpha, heads=2):
    """The paper's equations: project first, then filter with n × n operators."""
    w = adjacency(source)
    operators = {k: torch.tensor(v) for k, v in reference.bank(w, np.eye(len(w))).items()}
    projected = torch.tensor(source.x).double() @ weights["head.theta"]
    low = [operators[f"low{power}"] @ projected for power in (1, 2, 3)]
    band = [(operators[f"psi{scale}"] @ projected).abs() for scale in (1, 2, 3)]
    responses = torch.stack(low + band, 1).unflatten(2, (heads, -1))
    own = projected.unflatten(1, (heads, -1))[:, None].expand_as(responses)
    scores = (torch.cat([own, responses], 3) * torch.cat([*weights["head.a"]], 1)).sum(
        3, keepdim=True
    )
    hidden = (F.leaky_relu(scores, 0.2).softmax(1) * responses).sum(1).relu().flatten(1) / 6
    hidden = (hidden @ weights["hidden.weight"].T + weights["hidden.bias"]).relu()
    mix = (torch.eye(len(w)) + alpha * torch.tensor(reference.walk_matrix(w))) / (1 + alpha)
    return mix @ hidden @ weights["output.weight"].T + weights["output.bias"]


def fresh_model(store, config):
    torch.manual_seed(0)
    return build_model(config, data_shape(store, CLASSES, Examples(np.zeros(1), np.zeros(1)), []))


def in_float64(model):
    return {name: p.detach().double().requires_grad_() for name, p in model.named_parameters()}


def view_of(model, store, chunk):
    return open_scorer(model, store, Budget(Allowance("cpu", None)), chunk)


def hub_and_others(store):
    """Every seventh node, the hub and an isolated node, in no order."""
    special = store.find(["0150", "0300"])
    return np.random.default_rng(0).permutation(np.union1d(store.nodes[::7], special))


@pytest.mark.parametrize("feed", ["resident", "disk"])
@pytest.mark.parametrize(("alpha", "chunk"), [(0.0, 1000), (0.7, 1000), (0.7, 13)])
def test_outputs_and_gradients_equal_the_dense_reference(source, store, alpha, chunk, feed):
    model, nodes = fresh_model(store, gsan(alpha)), hub_and_others(store)
    view = view_of(model, store, chunk)
    scores = view.scores(*view.plan([nodes], feed)[0])
    weights = in_float64(model)
    expected = dense_gsan(source, weights, alpha)[store.source_order(nodes)]
    torch.testing.assert_close(scores.double(), expected, atol=1e-5, rtol=1e-4)
    scores.square().sum().backward()
    expected.square().sum().backward()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(
            parameter.grad.double(), weights[name].grad, atol=1e-5, rtol=1e-3
        )


@pytest.mark.parametrize("alpha", [0.0, 0.7])
def test_a_run_follows_adam_on_the_dense_reference(source, store, tmp_path, alpha):
    run = trained(store, tmp_path, gsan(alpha), batch_size=1000, epochs=6, weight_decay=0.01)
    weights = in_float64(fresh_model(store, gsan(alpha)))
    adam = torch.optim.Adam(weights.values(), 0.02, weight_decay=0.01)
    train, labels = torch.tensor(source.split == 1), torch.tensor(source.classes)
    for record in run.history:
        loss = F.cross_entropy(dense_gsan(source, weights, alpha)[train], labels[train])
        adam.zero_grad()
        loss.backward()
        adam.step()
        correct = (dense_gsan(source, weights, alpha).argmax(1) == labels).double()
        assert record["loss"] == pytest.approx(loss.item(), rel=1e-4)
        assert record["valid"] == pytest.approx(correct[source.split == 2].mean().item())
        if record["epoch"] == run.metrics["best_epoch"]:
            assert run.metrics["test"] == pytest.approx(correct[source.split == 3].mean().item())
    assert run.metrics["valid"] == max(record["valid"] for record in run.history)


def test_a_hub_passes_through_the_model_in_chunks_under_one_dropout_mask(store):
    model = fresh_model(store, gsan(0.7, dropout=0.4)).train()
    calls = []
    model.head.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0].detach()))
    view = view_of(model, store, 16)
    (batch,) = view.batches([store.find(["0150"])])
    scores = view.scores(*batch)
    forward = list(calls)
    scores.sum().backward()
    assert len(batch[0]) > 64 and max(map(len, calls)) == 16
    recomputed = calls[len(forward) :]
    assert len(recomputed) == len(forward) - 1
    assert all(any(torch.equal(again, first) for first in forward) for again in recomputed)


def test_a_capped_fanout_is_unbiased(source, store):
    nodes, trials = hub_and_others(store), 2000
    batches = [nodes] * trials
    draws = np.repeat((np.arange(trials) + 0.5) / trials, len(nodes))
    order = store.source_order(store.nodes)
    mean = np.zeros((2 * len(nodes), store.num_nodes))
    for entries in Neighbourhoods(store.graph(), 3).read(batches, draws):
        slots, sources, weights = (part.numpy() for part in entries)
        assert np.bincount(slots).max() <= 3
        np.add.at(mean, (slots, order[sources]), weights / trials)
    exact = reference.walk_matrix(adjacency(source))[store.source_order(nodes)]
    np.testing.assert_allclose(mean[len(nodes) :], exact, rtol=0.03)
