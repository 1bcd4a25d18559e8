"""The hops around new nodes, against dense powers of the whole graph's operators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavescale.filters import local_hops
from wavescale.filters.config import WALKS, BankConfig
from wavescale.filters.local_hops import LocalEdges, bank_families

NEW, ALL = 4, 30


def adjacency(random, density):
    upper = np.triu(random.uniform(0.5, 2, (ALL, ALL)) * (random.random((ALL, ALL)) < density), 1)
    return upper + upper.T


def responses(weights, x, bank):
    degree, eye = weights.sum(1), np.eye(len(x))
    roots, total = (degree + 1) ** -0.5, np.where(degree > 0, degree, 1)
    low = roots[:, None] * (weights + eye) * roots
    scale = total ** WALKS[bank.walk]
    lazy = (eye + scale[:, None] * (weights + np.diag(degree == 0)) / total[:, None] / scale) / 2
    powers = [x, *(np.linalg.matrix_power(lazy, 2**k) @ x for k in range(bank.scales + 1)), 0 * x]
    result = {f"low{r}": np.linalg.matrix_power(low, r) @ x for r in range(1, bank.low + 1)}
    wavelets = zip(bank.wavelets, powers[:-1], powers[1:], strict=True)
    return result | {"x": x} | {name: finer - coarser for name, finer, coarser in wavelets}


def errors(weights, x, bank):
    """Of each channel at the first nodes, if they are added to the others."""
    added = weights.copy()
    added[NEW:, NEW:] = 0
    rows, columns = added.nonzero()
    before = (weights - added).sum(1).astype(np.float32)
    edges = LocalEdges(
        rows, columns, added[rows, columns].astype(np.float32), NEW, before, NEW, ALL
    )
    old, whole = responses(weights[NEW:, NEW:], x[NEW:], bank), responses(weights, x, bank)
    return {
        name: abs(values - whole[name][:NEW]).max()
        for family in bank_families(bank)
        for stored in [np.stack([old[name] for name in family.stored], 1, dtype=np.float32)]
        for name, values in zip(
            family.wanted,
            family.at_new(edges, x[:NEW].astype(np.float32), stored.__getitem__),
            strict=True,
        )
    }


@pytest.mark.parametrize("dense_cells", [0, 1 << 14])
@given(st.integers(0, 999), st.sampled_from(list(WALKS)), st.floats(0.02, 0.4))
def test_they_are_exact_until_a_change_passes_along_an_old_edge(dense_cells, seed, walk, density):
    random, bank = np.random.default_rng(seed), BankConfig(walk=walk)
    weights, x = adjacency(random, density), random.standard_normal((ALL, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_hops, "_MOST_DENSE_CELLS", dense_cells)
        patch.setattr(local_hops, "_VALUES_A_READ", dense_cells)
        found = errors(weights, x, bank)
        assert max(found[name] for name in ["low1", "psi0", *["psi1"] * (walk == "row")]) < 1e-5
        weights[NEW:, NEW:] = 0
        assert max(errors(weights, x, bank).values()) < 0.03


@pytest.mark.parametrize("scales", [0, 1, 3, 6])
def test_powers_that_are_not_stored_are_completed_closely(scales):
    (family,) = bank_families(BankConfig(low=0, scales=scales))
    frequencies = np.linspace(0, 1, 500)
    gains = np.array([np.polyval(each[::-1], frequencies) for each in family.stored.values()])
    wanted = frequencies ** np.arange(family.hops)[:, None]
    assert abs(family.completion @ gains - wanted).max() < (1e-6 if scales < 2 else 0.02)
    assert abs(family.completion).max() < 3  # Or float16's rounding would show.
