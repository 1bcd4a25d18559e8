import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, rankdata

from wavescale.models.kernels.cpu_search import bisect
from wavescale.models.normalisation import Ranks


def ranked(sample):
    ranks = Ranks(*sample.shape[1:])
    ranks.calibrate(sample)
    return ranks


@given(seed=st.integers(0, 99), rows=st.integers(1, 128), levels=st.integers(1, 200))
def test_ranks_are_normal_scores_and_ties_share_theirs(seed, rows, levels):
    values = np.random.default_rng(seed).integers(levels, size=(rows, 2, 3)) ** 3
    sample = torch.tensor(values, dtype=torch.float32)
    expected = norm.ppf((rankdata(values, axis=0) - 0.5) / rows)
    np.testing.assert_allclose(ranked(sample)(sample), expected, atol=1e-4)


def test_between_and_beyond_the_knots_ranks_rise_and_stay_bounded():
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(2048, 1, 1, generator=generator)
    sample = torch.cat([normal.mul(3).exp(), normal.relu(), -normal.relu(), normal * 0], dim=2)
    ranks = ranked(sample)
    assert (ranks(sample)[:, 0, 0] - normal.flatten()).abs().median() < 0.05
    unseen = torch.cat([sample, sample * 1.01, sample * 1e9, sample + 1, sample - 1]).sort(0).values
    found = ranks(unseen)
    assert (found.diff(dim=0) >= -1e-6).all() and found.abs().max() < 4
    assert (found[..., 3] == 0).all()


@given(seed=st.integers(0, 99), levels=st.integers(1, 500))
def test_the_cpu_search_agrees_with_torchs(seed, levels):
    generator = torch.Generator().manual_seed(seed)
    knots = torch.randint(levels, (3, 128), generator=generator).float().sort().values
    values = torch.randint(-2, levels + 2, (3, 50), generator=generator).float()
    found = torch.from_numpy(bisect(knots.numpy(), values.numpy()))
    assert torch.equal(found, torch.searchsorted(knots, values).clamp(max=127))
