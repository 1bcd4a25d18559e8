"""GSAN from stored responses against a dense float64 transcription of the paper."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import reference
from wavescale.common.errors import UserError
from wavescale.models import MODELS, DataShape, ScatteringAttention, build_model

NODES, FEATURES, OUTPUTS = 30, 6, 4
CHANNELS = ["x", "low1", "low2", "low3", "psi0", "psi1", "psi2", "psi3", "phi"]
SHAPE = DataShape(dict.fromkeys(CHANNELS, FEATURES), OUTPUTS, NODES, NODES)


def whole_graph_gsan(parameters, config, w, x):
    """Projects first and filters afterwards, one head at a time, as the paper does."""
    operators = {k: torch.tensor(m) for k, m in reference.bank(w, np.eye(NODES)).items()}
    heads = []
    for head, theta in enumerate(parameters["head.theta"].split(config.width, dim=1)):
        own, a = x @ theta, parameters["head.a"][:, head].flatten()
        z = [operators[f"low{power}"] @ own for power in config.low]
        z += [(operators[f"psi{scale}"] @ own).abs() for (scale,) in config.paths]
        scores = torch.stack([F.leaky_relu(torch.cat([own, y], 1) @ a, 0.2) for y in z])
        mixed = sum(weight[:, None] * y for weight, y in zip(scores.softmax(0), z, strict=True))
        heads.append(mixed.relu() / len(z))
    h = torch.cat(heads, 1)
    if config.hidden:
        h = (h @ parameters["hidden.weight"].T + parameters["hidden.bias"]).relu()
    walk = torch.tensor(reference.walk_matrix(w))
    residual = (torch.eye(NODES).double() + config.alpha * walk) / (1 + config.alpha)
    return residual @ h @ parameters["output.weight"].T + parameters["output.bias"]


@pytest.mark.parametrize(
    "settings",
    [{"alpha": 0.4, "hidden": 0}, {"alpha": 0.0, "hidden": 11, "low": [2], "paths": [[3], [0]]}],
)
def test_stored_gsan_equals_the_whole_graph_formula(settings):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    # The last node is isolated.
    w = reference.adjacency(*random.integers(NODES - 1, size=(2, 60)), NODES, random.random(60) + 1)
    x = random.standard_normal((NODES, FEATURES))
    config = replace(MODELS["gsan"], heads=3, width=37, **settings)
    model = build_model(config, SHAPE).eval()
    torch.nn.init.normal_(model.output.bias)
    exact = {name: p.detach().double().requires_grad_() for name, p in model.named_parameters()}
    expected = whole_graph_gsan(exact, config, w, torch.tensor(x))

    bank = reference.bank(w, x)
    rows = torch.tensor(np.stack([bank[channel] for channel in model.inputs[0]], 1)).float()
    out = model(rows)
    if config.alpha:
        out = model.output.mix(out, torch.tensor(reference.walk_matrix(w)).float() @ out)

    slope = torch.randn_like(out)
    ours = out, *torch.autograd.grad(out, list(model.parameters()), slope)
    theirs = expected, *torch.autograd.grad(expected, list(exact.values()), slope.double())
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4, check_dtype=False)
    weights = model.attention(rows)
    assert weights.shape == (NODES, len(model.attended), 3)
    torch.testing.assert_close(weights.sum(1), torch.ones(NODES, 3))


def test_a_strong_prior_selects_the_nodes_own_channel():
    head = ScatteringAttention(5, 2, 3, [True], attend_self=True, channel_bias=True, relu=False)
    head.prior.data[0] = 100
    x = torch.randn(7, 2, 5)
    torch.testing.assert_close(head(x), x[:, 0] @ head.theta)


def test_defaults_follow_the_data_and_keep_what_is_set():
    many = replace(SHAPE, train_rows=10**6)
    assert MODELS["gsan"].resolved(many).alpha == 0
    assert MODELS["gsan"].resolved(many).hidden > MODELS["gsan"].resolved(SHAPE).hidden
    assert replace(MODELS["gsan"], hidden=0).resolved(many).hidden == 0
    assert replace(MODELS["gsan"], alpha=0.1).needs_halo


@pytest.mark.parametrize("name", ["gsan", "scgcn"])
def test_few_labels_in_a_large_graph_of_words_have_defaults_of_their_own(name):
    citations = replace(SHAPE, widths=dict.fromkeys(CHANNELS, 2000), num_nodes=200 * NODES)
    assert MODELS[name].optimisation(citations).label_smoothing
    assert MODELS[name].resolved(citations).input_dropout >= 0.8
    assert not MODELS[name].resolved(replace(citations, halo=False)).needs_halo
    for change in ({"num_nodes": 20 * NODES}, {"widths": SHAPE.widths}, {"task": "regression"}):
        assert not MODELS[name].optimisation(replace(citations, **change)).label_smoothing


@pytest.mark.parametrize("name", MODELS)
def test_dropout_0_turns_all_dropout_off(name):
    wide = replace(SHAPE, widths=dict.fromkeys(CHANNELS, 2000))
    config = replace(MODELS[name], dropout=0.0).resolved(wide)
    assert not any(value for key, value in vars(config).items() if "dropout" in key)


def test_dropout_0_keeps_an_input_dropout_that_is_set():
    config = replace(MODELS["gsan"], dropout=0.0, input_dropout=0.2)
    assert config.resolved(SHAPE).input_dropout == 0.2


@pytest.mark.parametrize(
    ("key", "value"),
    [("dropout", 1.0), ("heads", 0), ("alpha", -1), ("low", [0]), ("paths", [[]])],
)
def test_bad_settings_name_their_key(key, value):
    with pytest.raises(UserError, match=f"model.{key}="):
        replace(MODELS["gsan"], **{key: value})


def test_a_missing_channel_is_named():
    with pytest.raises(UserError, match=r"psi5.*bank\.scales"):
        build_model(replace(MODELS["gsan"], paths=[[5]]), SHAPE)


def test_the_head_refuses_rows_of_another_shape():
    with pytest.raises(ValueError, match=r"\[rows, 2, 5\]"):
        ScatteringAttention(5, 2, 3, [True])(torch.zeros(4, 3, 5))


@pytest.mark.parametrize("projected", [False, True])
def test_recomputed_tiles_equal_the_formula(monkeypatch, projected):
    monkeypatch.setattr("wavescale.models.attention.TILE_ACTIVATIONS", 60)
    torch.manual_seed(0)
    head = ScatteringAttention(4, 2, 3, [False, True, True], channel_bias=True).double()
    x = torch.randn(4, 101, 4, dtype=torch.float64).transpose(0, 1).requires_grad_()
    tiled = head.combine(head.project(x)) if projected else head(x)
    plain, slope = head.plain(head.project(x))[0], torch.randn_like(tiled)
    assert "RecomputedTiles" in tiled.grad_fn.name()
    torch.testing.assert_close(tiled, plain)
    inputs = x, *head.parameters()
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, slope) for y in (tiled, plain)))
