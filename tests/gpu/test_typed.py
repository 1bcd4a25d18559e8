"""A typed graph on a GPU, against the CPU's results."""

import numpy as np
import pytest

import wavescale
from tests.gpu.commands import assert_predicts_alike, train
from tests.typed.shop import QUICK, everything, shop
from wavescale.models import fusion

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("keep", "fused"), [("all", False), ("labelled", True)])
def test_paths_labels_and_predictions(tmp_path, monkeypatch, keep, fused):
    monkeypatch.setattr(fusion, "JOB_ACTIVATIONS", 0 if fused else float("inf"))
    words = "recipe.select=false", "recipe.labels=true", "bank.dtype=float32", f"keep={keep}"
    words += ("train.epochs=1", "model.ensemble=false") if fused else QUICK
    graph = shop(60 if fused else 150)
    run, plain = (train(tmp_path, device, *words, data=graph) for device in ("cuda", "cpu"))
    ours, expected = (everything(wavescale.open_store(each.store)) for each in (run, plain))
    assert ours.keys() == expected.keys() and any("labels:" in name for _, name in ours)
    for key, values in ours.items():
        np.testing.assert_allclose(values, expected[key], atol=2e-3, err_msg=str(key))
    assert_predicts_alike(run, attention=True)
