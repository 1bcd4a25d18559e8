"""Assigning vertices to parts by simulated annealing. pymetis balances one load; this, several."""

from typing import NamedTuple

import numpy as np
from numba import njit


class Links(NamedTuple):
    """A symmetric graph in compressed sparse rows, with int32 neighbours and strengths."""

    offsets: np.ndarray
    neighbours: np.ndarray
    strengths: np.ndarray


def anneal(
    links: Links,
    sizes: np.ndarray,
    labels: np.ndarray,
    parts: int,
    limit: float,
    temperatures: np.ndarray,
) -> None:
    """Change `labels` for a small cut, with no load much above `limit` times its mean.

    Args:
        sizes: [vertices, k]: what each vertex adds to k loads.
        temperatures: One for each sweep over the vertices, in units of strength.
    """
    shares = sizes / np.maximum(sizes.sum(0) / parts, 1)
    # Overload is cheap while vertices move freely, and forbidding by the time that they freeze.
    progress = np.linspace(0, 1, len(temperatures))
    penalties = max(float(links.strengths.sum()), 1.0) / parts * (0.2 + 20 * progress**2)
    _anneal(*links, shares, parts, limit, temperatures, penalties, labels)


@njit(inline="always")
def _overload(load: float, limit: float) -> float:
    return max(load - limit, 0.0) ** 2


@njit(nogil=True, cache=True)
def _anneal(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    strengths: np.ndarray,
    shares: np.ndarray,
    parts: int,
    limit: float,
    temperatures: np.ndarray,
    penalties: np.ndarray,
    labels: np.ndarray,
) -> None:
    count, kinds = shares.shape
    loads, pull = np.zeros((parts, kinds)), np.zeros((count, parts), np.int32)
    for vertex in range(count):
        part = labels[vertex]
        for kind in range(kinds):
            loads[part, kind] += shares[vertex, kind]
        for at in range(offsets[vertex], offsets[vertex + 1]):
            pull[neighbours[at], part] += strengths[at]
    state = 1
    for sweep, vertex in np.ndindex(len(temperatures), count):
        state = state * 6364136223846793005 + 1442695040888963407
        pick, chance = state >> 33 & 0x7FFFFFFF, ((state >> 12 & 0xFFFFF) + 1) / 0x100000
        first, stop, old = offsets[vertex], offsets[vertex + 1], labels[vertex]
        new = pick * parts >> 31
        if stop > first and sweep % 2:
            new = labels[neighbours[first + (pick * (stop - first) >> 31)]]
        if new == old:
            continue
        cost = 0.0
        for kind in range(kinds):
            share, left, joined = shares[vertex, kind], loads[old, kind], loads[new, kind]
            cost += _overload(joined + share, limit) - _overload(joined, limit)
            cost += _overload(left - share, limit) - _overload(left, limit)
        cost = cost * penalties[sweep] + pull[vertex, old] - pull[vertex, new]
        if cost < -temperatures[sweep] * np.log(chance):
            labels[vertex] = new
            for kind in range(kinds):
                loads[old, kind] -= shares[vertex, kind]
                loads[new, kind] += shares[vertex, kind]
            for at in range(first, stop):
                pull[neighbours[at], old] -= strengths[at]
                pull[neighbours[at], new] += strengths[at]
