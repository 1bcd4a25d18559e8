"""Deep powers of the lazy walk as short Chebyshev series in the plain walk `M`."""

from math import comb

import numpy as np


def lazy_power_series(power: int, tail: float) -> np.ndarray:
    """Coefficients c with `‖Pᵗ − Σₖ c[k] Tₖ(M)‖ ≤ 2 · tail`, where t is `power`.

    `Pᵗ = 4⁻ᵗ [C(2t, t) I + 2 Σₖ C(2t, t − k) Tₖ(M)]`. The terms that are dropped join the last
    one that is kept, so that the stationary part of a signal stays exact.
    """
    series = np.array([2 * comb(2 * power, power - k) / 4**power for k in range(power + 1)])
    series[0] /= 2
    remainder = np.cumsum(series[::-1])[::-1]
    last = int(np.flatnonzero(remainder > tail)[-1])
    series[last] = remainder[last]
    return series[: last + 1]


def wavelet_series(scales: int, tail: float) -> list[np.ndarray]:
    """The series of `Ψ₀ … Ψ_K` and `Φ`, in order of length."""
    powers = [lazy_power_series(t, tail) for t in (0, *(2**k for k in range(scales + 1)))]
    wavelets = [
        np.pad(powers[k], (0, len(powers[k + 1]) - len(powers[k]))) - powers[k + 1]
        for k in range(scales + 1)
    ]
    return [*wavelets, powers[-1]]
