"""Label propagation under capacities, which both forms clusters and refines parts.

Nodes choose in parallel, a fixed batch at a time, and then move one by one if there is room.
The result therefore does not depend on the number of threads.
"""

from functools import partial
from itertools import product

import numpy as np
from numba import njit

from wavescale.common.progress import track
from wavescale.common.resources import threads
from wavescale.common.spans import spans
from wavescale.common.threads import thread_map
from wavescale.partitioning.ordering.sample import Sample

_BATCHES = 16
_NODES_PER_TASK = 1 << 13
_VOTERS = 256
"""Neighbours of a hub that are heard."""
_SLOTS = 1024
_STRIDE = 128


def propagate_labels(
    sample: Sample, labels: np.ndarray, weights: np.ndarray, capacity: np.ndarray, rounds: int
) -> None:
    """Move each node to its neighbours' commonest label, keeping every label within `capacity`.

    In the first round ties go to the heaviest label, which gathers single nodes around hubs.

    Args:
        labels: int32 [n], changed in place.
        weights: int32 [n, k]: what a node adds to each of its label's k loads.
        capacity: int64 [k].
    """
    nodes = len(labels)
    loads = sum_loads(labels, weights, int(labels.max()) + 1)
    batches = spans(nodes, -(-nodes // _BATCHES))
    choices = np.empty(len(batches[0]), np.int32)

    def choose(first: int, salt: int, span: range) -> None:
        out = choices[span.start : span.stop]
        _choose(*sample, labels, weights, loads, capacity, first + span.start, salt, out)

    steps = list(product(range(rounds), batches))
    for salt, batch in track(steps, "Grouping nodes", len(steps), "batch"):
        tasks = spans(len(batch), max(_NODES_PER_TASK, len(batch) // (4 * threads())))
        thread_map(partial(choose, batch.start, salt), tasks, threads())
        _move(labels, weights, loads, capacity, batch.start, choices[: len(batch)])


@njit(nogil=True, cache=True)
def sum_loads(labels: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    loads = np.zeros((count, weights.shape[1]), np.int64)
    for node in range(len(labels)):
        for kind in range(weights.shape[1]):
            loads[labels[node], kind] += weights[node, kind]
    return loads


@njit(nogil=True, cache=True)
def shed_overload(
    order: np.ndarray, labels: np.ndarray, weights: np.ndarray, loads: np.ndarray, limit: np.ndarray
) -> None:
    """Move nodes, in `order`, out of parts above `limit` wherever that lessens the total excess."""
    for node in order:
        own = labels[node]
        relief = _excess(weights, node, loads, own, limit, 0)
        relief -= _excess(weights, node, loads, own, limit, -1)
        if relief <= 0:
            continue
        best, least = own, relief
        for part in range(len(loads)):
            added = _excess(weights, node, loads, part, limit, 1)
            added -= _excess(weights, node, loads, part, limit, 0)
            if part != own and added < least:
                best, least = part, added
                if added == 0:
                    break
        _transfer(labels, weights, loads, node, best)


@njit(inline="always")
def _excess(
    weights: np.ndarray, node: int, loads: np.ndarray, part: int, limit: np.ndarray, sign: int
) -> float:
    total = 0.0
    for kind in range(len(limit)):
        total += max(loads[part, kind] + sign * weights[node, kind] - limit[kind], 0) / limit[kind]
    return total


@njit(inline="always")
def _fits(
    weights: np.ndarray, node: int, loads: np.ndarray, label: int, capacity: np.ndarray
) -> bool:
    fits = True
    for kind in range(len(capacity)):
        weight = weights[node, kind]
        fits &= (weight == 0) | (loads[label, kind] + weight <= capacity[kind])
    return fits


@njit(inline="always")
def _transfer(
    labels: np.ndarray, weights: np.ndarray, loads: np.ndarray, node: int, label: int
) -> None:
    for kind in range(weights.shape[1]):
        loads[labels[node], kind] -= weights[node, kind]
        loads[label, kind] += weights[node, kind]
    labels[node] = label


@njit(nogil=True, cache=True)
def _choose(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    loads: np.ndarray,
    capacity: np.ndarray,
    first: int,
    salt: int,
    choices: np.ndarray,
) -> None:
    heard = np.empty(_STRIDE * _VOTERS, np.uint32)
    starts, slots = np.zeros(_STRIDE + 1, np.uint32), np.empty(_VOTERS, np.uint32)
    names, votes = np.empty(_SLOTS, np.uint32), np.zeros(_SLOTS, np.int32)
    for stride in range(0, len(choices), _STRIDE):
        count = min(_STRIDE, len(choices) - stride)
        _listen(
            offsets[first + stride : first + stride + count + 1], neighbours, labels, starts, heard
        )
        for index in range(count):
            node, voters = first + stride + index, heard[starts[index] : starts[index + 1]]
            for at, label in enumerate(voters):
                slot = np.uint32(label & (_SLOTS - 1))
                while (votes[slot] > 0) & (names[slot] != label):
                    slot = np.uint32((slot + 1) & (_SLOTS - 1))
                names[slot], slots[at] = label, slot
                votes[slot] += 1
            own, luck = labels[node], (node * 64 + salt) * 0x9E3779B97F4A7C1 >> 20 | 1
            best, top = own, 0
            for at, label in enumerate(voters):
                tally, votes[slots[at]] = votes[slots[at]], 0
                bonus = (label + 1) * luck >> 16 & 0xFFFF if salt else loads[label, 0]
                score = ((tally << 40) + bonus) * (tally > 0)
                if score > top and (label == own or _fits(weights, node, loads, label, capacity)):
                    best, top = label, score
            choices[stride + index] = best


@njit(inline="always")
def _listen(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    heard: np.ndarray,
) -> None:
    """Fetch several nodes' neighbours' labels in one loop, so that the cache misses overlap."""
    for index in range(len(offsets) - 1):
        voters = neighbours[offsets[index] : min(offsets[index + 1], offsets[index] + _VOTERS)]
        starts[index + 1] = starts[index] + len(voters)
        for at in range(len(voters)):
            heard[np.uint32(starts[index] + at)] = voters[at]
    for at in range(starts[len(offsets) - 1]):
        heard[at] = labels[heard[at]]


@njit(nogil=True, cache=True)
def _move(
    labels: np.ndarray,
    weights: np.ndarray,
    loads: np.ndarray,
    capacity: np.ndarray,
    first: int,
    choices: np.ndarray,
) -> None:
    for index in range(len(choices)):
        node, label = first + index, choices[index]
        if label != labels[node] and _fits(weights, node, loads, label, capacity):
            _transfer(labels, weights, loads, node, label)
