"""Hops around new nodes, on their own edges alone.

What a stored neighbour's older edges bring at each hop follows from its stored responses. Those
are taken not to change, which is the only approximation besides that of `Family.completion`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from wavescale.common.spans import slices
from wavescale.filters.config import BankConfig, numbered, path_channel
from wavescale.filters.operators import Operator

type Polynomials = Mapping[str, np.ndarray]
"""For each channel, its coefficient of each power of an operator."""

_MOST_DENSE_CELLS = 1 << 14
"""Making a sparse matrix takes longer than a product with a dense one of this size."""
_VALUES_A_READ = 1 << 20
_FREQUENCIES, _ROUNDING = 1024, 5e-4


@dataclass
class LocalEdges:
    """From near nodes to far ones. On each side the new nodes come first, then stored ones."""

    rows: np.ndarray
    """Ascending."""
    columns: np.ndarray
    weights: np.ndarray
    new: int
    """Of the near nodes."""
    before: np.ndarray
    """The near nodes' degrees without these edges."""
    far_new: int
    far: int

    @cached_property
    def degree(self) -> np.ndarray:
        added = np.bincount(self.rows, self.weights, len(self.before))
        return (self.before + added).astype(np.float32)

    def products(self, gain: np.ndarray) -> tuple[Any, Any, Any]:
        """The blocks of `diag(gain) W`: new by new, new by stored, and stored by new."""
        values, cut = self.weights * gain[self.rows], self.rows.searchsorted(self.new)
        rows, columns, stored = self.rows, self.columns, len(self.before) - self.new
        of_new = _matrix(rows[:cut], columns[:cut], values[:cut], (self.new, self.far))
        return (
            of_new[:, : self.far_new],
            of_new[:, self.far_new :],
            _matrix(rows[cut:] - self.new, columns[cut:], values[cut:], (stored, self.far_new)),
        )

    @cached_property
    def _means(self) -> tuple[Any, Any, Any, np.ndarray]:
        gain = 1 / np.where(self.degree > 0, self.degree, 1)
        return *self.products(gain), (self.before * gain)[self.new :, None]

    def mean_at_new(self, far_new: np.ndarray, far_stored: np.ndarray) -> np.ndarray:
        among_new, to_new, *_ = self._means
        return among_new @ far_new + to_new @ far_stored if self.far_new else to_new @ far_stored

    def mean_at_stored(self, before: np.ndarray, far_new: np.ndarray) -> np.ndarray:
        *_, to_stored, kept = self._means
        return kept * before + to_stored @ far_new


def _matrix(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> Any:
    if shape[0] <= 1 or shape[1] <= 1 or prod(shape) <= _MOST_DENSE_CELLS:
        dense = np.zeros(shape, np.float32)
        dense[rows, columns] = values
        return dense
    from scipy.sparse import csr_array

    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    matrix = csr_array((values.astype(np.float32), columns, starts), shape)
    return matrix.tocsc() if shape[1] > shape[0] else matrix  # The larger operand is then streamed.


@dataclass(frozen=True)
class Family:
    """Channels that are polynomials in one operator."""

    operator: Operator
    stored: Polynomials
    """Those that stored nodes have. The first is the signal itself."""
    wanted: Polynomials

    @cached_property
    def coefficients(self) -> np.ndarray:
        """float32 [wanted, hops + 1]."""
        return _padded([*self.wanted.values()]).astype(np.float32)

    @property
    def hops(self) -> int:
        return self.coefficients.shape[1] - 1

    @cached_property
    def completion(self) -> np.ndarray:
        """[hops, stored]: each power but the last from the stored channels.

        One that they do not add up to is fitted over the lazy walk's spectrum, by least squares.
        """
        known = _padded([*self.stored.values(), np.zeros(self.hops)])[:-1]
        powers = np.eye(known.shape[1])[:, : self.hops]
        exact = np.linalg.lstsq(known.T, powers)[0]
        spectrum = np.cos(np.linspace(0, np.pi / 2, _FREQUENCIES)) ** 2
        gains = np.vander(spectrum, known.shape[1], increasing=True) / _FREQUENCIES**0.5
        # The stored values' rounding must not be magnified, and a constant must pass as it is.
        rounding = _ROUNDING**2 * np.diag(((gains @ known.T) ** 2).sum(0))
        gains[0] *= _FREQUENCIES
        basis = gains @ known.T
        gram = basis.T @ basis + rounding
        fitted = np.linalg.solve(gram, basis.T @ gains @ powers)
        is_exact = abs(known.T @ exact - powers).max(0, initial=0) < 1e-9
        return np.where(is_exact, exact, fitted).T.astype(np.float32)

    def at_new(
        self,
        edges: LocalEdges,
        x: np.ndarray,
        stored: Callable[[slice], np.ndarray],
        change: np.ndarray | None = None,
    ) -> np.ndarray:
        """[wanted, new nodes, F] from their `x`, and from any `change` in the stored nodes'.

        `stored` gives [nodes, channels, F] for some of those. Each is read once.
        """
        operator, new = self.operator, edges.new
        total = self._total(edges.degree)
        gain, scale = operator.rate / total, (total**operator.exponent)[:, None]
        among_new, to_new, to_stored = edges.products(gain)
        stays = (operator.own - gain * edges.degree)[:, None]
        mix = self._mix(edges.before[new:], total[new:], stays[new:], scale[new:])
        brought = np.zeros((new, self.hops * x.shape[1]), np.float32)
        size = max(_VALUES_A_READ // (x.shape[1] * len(self.stored)), new)
        for rows in slices(len(mix), size):
            brought += to_new[:, rows] @ (mix[rows] @ stored(rows)).reshape(-1, brought.shape[1])
        powers = np.empty((self.hops + 1, *x.shape), np.float32)
        powers[0], powers[1:] = x / scale[:new], brought.reshape(new, self.hops, -1).swapaxes(0, 1)
        # What the stored nodes have beyond that: the change, and what the new nodes send them.
        echo = None if change is None else change / scale[new:]
        for hop in range(self.hops):
            powers[hop + 1] += stays[:new] * powers[hop] + among_new @ powers[hop]
            if echo is not None:
                powers[hop + 1] += to_new @ echo
            if hop + 1 < self.hops:
                sent = to_stored @ powers[hop]
                echo = sent if echo is None else np.add(sent, stays[new:] * echo, out=sent)
        flat = self.coefficients @ powers.reshape(self.hops + 1, -1)
        return flat.reshape(-1, *x.shape) * scale[:new]

    def _mix(
        self, before: np.ndarray, total: np.ndarray, stays: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """[stored nodes, hops, channels]: each one's state before each hop, from its channels."""
        operator, old_total, known = self.operator, self._total(before), self.completion
        # Its hop in the old graph, solved for the sum over its old neighbours.
        after = (old_total ** (1 - operator.exponent) / total)[:, None, None]
        earlier = (operator.rate * before / old_total - operator.own)[:, None, None]
        mix = np.empty((len(before), *known.shape), np.float32)
        mix[:, 0], mix[:, 1:] = known[0] / scale, after * (known[1:] + earlier * known[:-1])
        for hop in range(1, self.hops):
            mix[:, hop] += stays * mix[:, hop - 1]
        return mix

    def own_shares(self, degree: np.ndarray) -> np.ndarray:
        """[wanted, nodes]: how much of a node's own signal is in each without having left it."""
        stays = self.operator.own - self.operator.rate * degree / self._total(degree)
        return self.coefficients @ np.vander(stays, self.hops + 1, increasing=True).T

    def _total(self, degree: np.ndarray) -> np.ndarray:
        return np.where(degree > 0, degree + np.float32(self.operator.loop), np.float32(1))


def _padded(polynomials: Sequence[np.ndarray]) -> np.ndarray:
    length = max(map(len, polynomials))
    return np.stack([np.pad(each, (0, length - len(each))) for each in polynomials])


def power(exponent: int) -> np.ndarray:
    return np.eye(1, exponent + 1, exponent)[0]


def bank_families(bank: BankConfig) -> list[Family]:
    """The undirected channels. Those of second order take the modulus of their signal."""
    x, walk = {"x": power(0)}, Operator.lazy_walk(bank.walk)
    low = {name: power(at) for at, name in enumerate(numbered("low", bank.low), 1)}
    ends = _padded([power(0), *(power(2**scale) for scale in range(bank.scales + 1))])
    wavelets = dict(zip(bank.wavelets, [*(ends[:-1] - ends[1:]), ends[-1]], strict=True))
    families = [Family(Operator.low_pass(), x | low, low)] if low else []
    families.append(Family(walk, x | wavelets, wavelets))
    for first in sorted({path[0] for path in bank.second_order_paths}):
        paths = (path for path in bank.second_order_paths if path[0] == first)
        second = {path_channel(path): wavelets[path_channel(path[1:])] for path in paths}
        families.append(Family(walk, {path_channel((first,)): power(0)} | second, second))
    return families
