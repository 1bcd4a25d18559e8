import pytest
import torch

from tests.models.test_gsan_plus import calibrated
from wavescale.common.errors import UserError
from wavescale.datasets import Task
from wavescale.models.config import GsanPlusConfig
from wavescale.models.ensemble import SubspaceLinear
from wavescale.models.objectives import objective_of

SETTINGS = {"hidden": 4, "dropout": 0.0, "ranks": True, "concatenate": True}


def member(ensemble, head):
    """One head of an ensemble of two, as a plain model with one head."""
    plain, _ = calibrated(5, heads=1, ensemble=False, subspace=1.0, **SETTINGS)
    weights, own = ensemble.state_dict(), slice(6 * head, 6 * head + 6)
    hidden = slice(4 * head, 4 * head + 4)
    for name in ("concatenation", "sides.0.linear"):
        weights[f"{name}.weight"] = (
            weights[f"{name}.weight"][own] * weights.pop(f"{name}.seen")[head]
        )
    weights |= {
        "head.theta": weights["head.theta"][:, own],
        "head.a": weights["head.a"][:, [head]],
        "head.prior": weights["head.prior"][:, [head]],
        "bias": weights["bias"][own],
        "hidden.2.weight": weights["hidden.2.weight"][head].T,
        "hidden.2.bias": weights["hidden.2.bias"][hidden],
        "output.weight": weights["output.weight"][:, hidden],
    }
    plain.load_state_dict(weights)
    return plain


def test_an_ensemble_is_its_heads_run_apart_and_averaged():
    ensemble, groups = calibrated(5, ensemble=True, subspace=0.5, **SETTINGS)
    apart = torch.stack([member(ensemble, head)(*groups) for head in range(2)], dim=1)
    torch.testing.assert_close(ensemble(*groups), apart.mean(1))
    torch.testing.assert_close(ensemble.train()(*groups), apart)


@pytest.mark.parametrize(
    ("kind", "targets"),
    [
        ("multiclass", [2, -1, 0]),
        ("multilabel", [[1, 0, torch.nan], [0, 0, 1], [1, 1, 0]]),
        ("regression", [[3, 0, torch.nan], [0, -2, 1], [1, 1, 0]]),
    ],
)
def test_an_ensembles_loss_is_the_mean_of_its_members(kind, targets):
    scores = torch.randn(3, 4, 3, generator=torch.Generator().manual_seed(0))
    loss = objective_of(Task(kind, 3, "", [])).loss
    each = [loss(own, torch.tensor(targets), 0.1) for own in scores.unbind(1)]
    torch.testing.assert_close(loss(scores, torch.tensor(targets), 0.1), sum(each) / 4)


@pytest.mark.parametrize(("share", "readers"), [(0.01, 1), (0.4, 3), (0.9, 7)])
def test_every_column_is_read_by_its_share_of_the_members(share, readers):
    torch.manual_seed(0)
    layer = SubspaceLinear(50, 16, 8, share)
    read = layer(torch.eye(50)).view(50, 8, 2).ne(0).any(2)
    assert (read.sum(1) == readers).all() and len(read.T.unique(dim=0)) == 8
    assert layer.weight.numel() - layer.unread_weights == 50 * 2 * readers


@pytest.mark.parametrize("share", [0, 1.5, float("nan")])
def test_a_share_that_is_none_is_refused(share):
    with pytest.raises(UserError, match=r"model\.subspace="):
        GsanPlusConfig(subspace=share)
