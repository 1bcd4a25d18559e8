"""One row in NumPy against the same model in torch."""

import pytest
import torch

from tests.models.test_export import STORED, calibrated
from wavescale.serving.replay import replay_of


@pytest.mark.parametrize("form", STORED)
@torch.inference_mode()
def test_every_built_in_form_is_replayed_and_agrees_on_other_rows(form):
    model, draw = calibrated(form)
    replay, rows = replay_of(model.requires_grad_(False), draw(3)), draw(40)
    ours = torch.cat([replay(*(group[at : at + 1] for group in rows)) for at in range(40)])
    torch.testing.assert_close(ours, model(*rows), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("function", [torch.sin, lambda x: x * x.sum().item()])
def test_what_cannot_be_replayed_is_left_to_torch(function):
    assert replay_of(lambda x: function(x) + 1, [torch.randn(4, 2)]) is None
