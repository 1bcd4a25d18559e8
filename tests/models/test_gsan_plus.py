from dataclasses import replace

import pytest
import torch
from torch.nn.functional import leaky_relu, normalize

from wavescale.common.errors import UserError
from wavescale.filters import BankConfig
from wavescale.models.config import DataShape, GsanPlusConfig
from wavescale.models.registry import build_model

BANK = BankConfig().channels
CASES = [(5, "all", True), (5, "low", False), (300, "all", False), (300, "own", True)]


def calibrated(features, **settings):
    widths = dict.fromkeys(BANK, features) | {"near": 4, "far": 4}
    shape = DataShape(widths, 3, 100, 1000, extra=[["near", "far"]])
    torch.manual_seed(0)
    model = build_model(GsanPlusConfig(**{"heads": 2, "width": 6, "layers": 1} | settings), shape)
    groups = [3 + 5 * torch.randn(37, len(g), widths[g[0]]) for g in model.inputs]
    model.calibrate(*groups)
    return model.eval(), groups


def standardised(x, pooled=False):
    variance = x.var(0, correction=0)
    if pooled:
        variance = (variance + variance.median(1, keepdim=True).values) / 2
    return ((x - x.mean(0)) / (variance + 1e-4 * x.mean(0) ** 2).sqrt()).flatten(1)


def by_the_formula(model, bank, labels):
    wide = bank.shape[2] > 256
    rows = normalize(bank, dim=2) if wide else standardised(bank).view_as(bank)
    if wide:
        rows = rows - rows.mean(0)
        rows = 2.8 * rows / rows.square().sum(2, keepdim=True).mean(0).sqrt()
    heads, weights = [], []
    for head, theta in enumerate(model.head.theta.split(6, dim=1)):
        z = [rows[:, c] @ theta for c in range(bank.shape[1])]
        z = [v.abs() if "psi" in name else v for v, name in zip(z, model.attended, strict=True)]
        scores = [
            leaky_relu(torch.cat([z[0], v], 1) @ model.head.a[:, head].flatten(), 0.2) for v in z
        ]
        weights.append((torch.stack(scores, 1) + model.head.prior[:, head]).softmax(1))
        heads.append(sum(weights[-1][:, [c]] * v for c, v in enumerate(z)))
    total = torch.cat(heads, 1) + model.bias + model.sides[0].linear(standardised(labels, True))
    if model.concatenation:
        total = total + model.concatenation(rows.flatten(1))
    if model.lengths:
        total = total + model.lengths.linear(standardised(bank.norm(dim=2, keepdim=True).log()))
    hidden = model.hidden[-1]
    embedding = (total.relu() @ hidden.weight.T + hidden.bias).relu()
    return embedding @ model.output.weight.T + model.output.bias, torch.stack(weights, 2)


@pytest.mark.parametrize(("features", "focus", "concatenate"), CASES)
def test_outputs_attention_and_gradients_follow_the_formula(features, focus, concatenate):
    model, groups = calibrated(features, focus=focus, concatenate=concatenate)
    expected, weights = by_the_formula(model, *groups)
    found = model(*groups)
    gradients = torch.autograd.grad(found.square().sum(), model.head.theta)[0]
    # The floor under a wide row's length moves it by a thousandth.
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)
    torch.testing.assert_close(model.attention(*groups), weights, atol=2e-3, rtol=0)
    wanted = torch.autograd.grad(expected.square().sum(), model.head.theta)[0]
    assert (gradients - wanted).norm() < 0.03 * wanted.norm()


@pytest.mark.parametrize("features", [5, 300])
def test_without_dropout_a_rows_output_ignores_its_batch(features):
    model, groups = calibrated(features, dropout=0.0)
    alone = model.train()(*(group[:1] for group in groups))
    torch.testing.assert_close(alone, model(*groups)[:1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("features", [5, 300])
def test_the_features_units_do_not_matter_and_empty_rows_are_safe(features):
    model, (bank, labels) = calibrated(features, focus="low")
    expected = model(bank, labels)
    for unit in (1e-9, 1e9):
        model.calibrate(bank * unit, labels)
        torch.testing.assert_close(model(bank * unit, labels), expected, atol=1e-4, rtol=0)
        assert model(bank * 0, labels * 0).isfinite().all()
    model.calibrate(bank * 0, labels * 0)
    assert model(bank, labels).isfinite().all()


def test_focus_chooses_the_channels():
    attended = {f: calibrated(5, focus=f)[0].attended for f in (None, "low", "own")}
    assert attended == {None: BANK, "low": [*BANK[:4], "phi"], "own": ["x", "psi0"]}
    with pytest.raises(UserError, match=r"model\.focus=high"):
        replace(GsanPlusConfig(), focus="high")


def test_units_beyond_the_heads_get_the_linear_maps_alone():
    model, groups = calibrated(5, units=20, layers=0)
    before = model.embed(*groups)
    model.head.theta.data += 1
    changed = (model.embed(*groups) != before).any(0)
    assert changed[:12].all() and not changed[12:].any() and before[:, 12:].any(0).all()


def test_stretching_favours_the_directions_that_survive_smoothing():
    torch.manual_seed(0)
    shape = DataShape(dict.fromkeys(BANK, 20), 3, 60, 1000, compressed=True)
    model = build_model(GsanPlusConfig(), shape)
    axes = torch.linalg.qr(torch.randn(20, 20))[0]
    bank = torch.randn(2000, len(model.attended), 20)
    bank[:, 1:, 2:] *= 0.1
    model.calibrate(bank[:60] @ axes)
    model.survey(lambda: [bank @ axes])
    gains = (axes @ model.normalise.stretch).norm(dim=1)
    assert gains[:2].min() > 4 * gains[2:].max()
    lengths = model.normalise(bank @ axes).square().sum(2).mean(0).sqrt()
    torch.testing.assert_close(lengths, torch.full_like(lengths, 4), atol=0.3, rtol=0)
