"""The shipped models outside training: gradients of their inputs, `torch.export` and tracing."""

from dataclasses import replace

import pytest
import torch

from tests.filters.graphs import random_graph
from wavescale.filters import BankConfig
from wavescale.models import MODELS, DataShape, build_model

ROWS, LABELS = 200, ["label1", "label2"]
STORED = {
    "gsan": ("gsan", 6, {"hidden": 8}),
    "scgcn": ("scgcn", 6, {}),
    "sign": ("sign", 6, {}),
    "narrow": ("gsan_plus", 6, {}),
    "narrow ensemble": ("gsan_plus", 6, {"ensemble": True}),
    "wide": ("gsan_plus", 300, {"concatenate": True}),
    "wide, own features": ("gsan_plus", 300, {"focus": "own"}),
    "wide ensemble": ("gsan_plus", 300, {"ensemble": True, "ranks": True}),
}


def awkward(rows, *shape):
    """Continuous columns, a tied one, a constant one and one of zeros; and rows of zeros."""
    x = torch.randn(rows, *shape)
    x[..., 0], x[..., 1], x[..., 2] = x[..., 0].round(), 3, 0
    x[1::7, 1:], x[2::7, ..., :1] = 0, 0
    x[::7] = 0
    return x


def calibrated(form):
    """A model with label channels where it takes them, and a way to draw its inputs."""
    name, features, settings = STORED[form]
    torch.manual_seed(0)
    widths = dict.fromkeys(BankConfig().channels, features) | dict.fromkeys(LABELS, 4)
    shape = DataShape(widths, 3, ROWS, ROWS, extra=[LABELS])
    model = build_model(replace(MODELS[name], **settings), shape).eval()

    def draw(rows):
        return tuple(awkward(rows, len(group), widths[group[0]]) for group in model.inputs)

    model.calibrate(*draw(ROWS))
    return model, draw


@pytest.mark.parametrize("form", STORED)
def test_stored_models_have_finite_input_gradients(form):
    model, draw = calibrated(form)
    groups = [group.requires_grad_() for group in draw(50)]
    for gradient in torch.autograd.grad(model(*groups).square().sum(), groups):
        assert gradient.norm().isfinite() and gradient.any()


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {"layers": 2}) for name in ("gsan", "scgcn", "gcn", "gat", "chebnet", "spectral")]
    + [("scgcn", {"whole_graph": True, "paths": [[1], [1, 2]]})],
)
def test_whole_graph_models_have_finite_input_gradients(name, settings):
    torch.manual_seed(0)
    edge_index, weight, _ = random_graph(30, seed=0, weighted=True)
    x = awkward(35, 6).requires_grad_()  # The last five nodes are isolated.
    model = build_model(replace(MODELS[name], **settings), DataShape({"x": 6}, 3, 35, 35)).eval()
    (gradient,) = torch.autograd.grad(model(x, edge_index, weight).square().sum(), x)
    assert gradient.isfinite().all() and gradient.any()


def exported(model, example):
    rows = torch.export.Dim("rows", min=1)
    shapes = {"groups": tuple({0: rows} for _ in example)}
    return torch.export.export(model, example, dynamic_shapes=shapes).module()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is deprecated")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("record", [exported, torch.jit.trace])
@pytest.mark.parametrize("form", STORED)
def test_a_recorded_model_gives_equal_outputs_for_any_batch(form, record):
    model, draw = calibrated(form)
    recorded = record(model, draw(9))
    for rows in (1, 2, 9, 301):
        groups = [group[1:] for group in draw(rows + 1)]
        torch.testing.assert_close(recorded(*groups), model(*groups))
