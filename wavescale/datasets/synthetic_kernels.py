"""The generator's arithmetic: every edge and feature is a hash of its own index.

A *place* is a node's position in the planted order, where each community is a run of places with
its hubs first. A seeded bijection takes places to the node numbers that readers see.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

U64, U32 = np.uint64, np.uint32
BUCKET_BITS = 7
RANK_BITS = 12
GOLDEN = U64(0x9E3779B97F4A7C15)
LOW_HALF = U64(0xFFFFFFFF)
FAR_EDGES = U64(0.2 * 2**32)
STRAY_LABELS = U64(0.2 * 2**32)
NOISE_SCALE = np.float32(6**0.5 / 2**16)
MULTIPLIERS = (0x9E3779B1, 0x85EBCA6B)
FORWARD = tuple(U64(factor) for factor in MULTIPLIERS)
BACKWARD = tuple(U64(pow(factor, -1, 2**32)) for factor in MULTIPLIERS)


class Shuffle(NamedTuple):
    """A bijection of 0 … nodes − 1, made from one of all numbers under `mask`."""

    nodes: np.uint64
    mask: np.uint64
    shift: np.uint64
    """At least half of the mask's bits, which makes `x ^ x >> shift` its own inverse."""
    key: np.uint64


@njit(inline="always")
def _hash(key: np.uint64, counter: np.uint64) -> np.uint64:
    """SplitMix64."""
    x = key + counter * GOLDEN
    x = (x ^ (x >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> U64(27))) * U64(0x94D049BB133111EB)
    return x ^ (x >> U64(31))


@njit(inline="always")
def _below(bits: np.uint64, bound: np.uint64) -> np.uint64:
    return ((bits & LOW_HALF) * U64(bound)) >> U64(32)


@njit(inline="always")
def _node_at(x: np.uint64, shuffle: Shuffle) -> np.uint64:
    while True:
        x = ((x ^ shuffle.key) * FORWARD[0]) & shuffle.mask
        x = ((x ^ (x >> shuffle.shift)) * FORWARD[1]) & shuffle.mask
        x ^= x >> shuffle.shift
        if x < shuffle.nodes:
            return x


@njit(inline="always")
def _place_of(x: np.uint64, shuffle: Shuffle) -> np.uint64:
    while True:
        x = ((x ^ (x >> shuffle.shift)) * BACKWARD[1]) & shuffle.mask
        x = (((x ^ (x >> shuffle.shift)) * BACKWARD[0]) ^ shuffle.key) & shuffle.mask
        if x < shuffle.nodes:
            return x


@njit(inline="always")
def _community_at(place: np.uint64, starts: np.ndarray, buckets: np.ndarray) -> np.int64:
    community = np.int64(buckets[place >> U64(BUCKET_BITS)])
    while starts[community + 1] <= place:
        community += 1
    return community


@njit(inline="always")
def _member(bits: np.uint64, start: np.uint64, stop: np.uint64, ranks: np.ndarray) -> np.uint64:
    """A place in a community, drawn in proportion to its weight; `ranks` is the inverse CDF."""
    cell = (bits & LOW_HALF) >> U64(32 - RANK_BITS)
    low, high = ranks[cell], ranks[cell + U64(1)]
    within = (bits << U64(RANK_BITS)) & LOW_HALF
    return start + _below(low + _below(within, high - low), stop - start)


@njit(nogil=True, cache=True)
def fill_edges(
    src: np.ndarray,
    dst: np.ndarray,
    first: int,
    key: np.uint64,
    shuffle: Shuffle,
    starts: np.ndarray,
    buckets: np.ndarray,
    ranks: np.ndarray,
) -> None:
    for i in range(len(src)):
        counter = U64(3) * U64(first + i)
        places, members = _hash(key, counter), _hash(key, counter + U64(1))
        near = _below(places, shuffle.nodes)
        far = _below(places >> U64(32), shuffle.nodes)
        leaves = (_hash(key, counter + U64(2)) & LOW_HALF) < FAR_EDGES
        a = _community_at(near, starts, buckets)
        b = _community_at(far if leaves else near, starts, buckets)
        src[i] = _member(members, starts[a], starts[a + 1], ranks)
        dst[i] = _member(members >> U64(32), starts[b], starts[b + 1], ranks)
    for i in range(len(src)):
        src[i] = _node_at(U64(src[i]), shuffle)
        dst[i] = _node_at(U64(dst[i]), shuffle)


@njit(nogil=True, cache=True)
def node_classes(
    nodes: np.ndarray,
    classes: int,
    key: np.uint64,
    shuffle: Shuffle,
    starts: np.ndarray,
    buckets: np.ndarray,
) -> np.ndarray:
    """A node has its community's class, unless it strays to one drawn from all."""
    result = np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        bits = _hash(key, U64(nodes[i]))
        usual = _community_at(_place_of(U64(nodes[i]), shuffle), starts, buckets) % classes
        stray = np.int64(_below(bits >> U64(32), U64(classes)))
        result[i] = stray if (bits & LOW_HALF) < STRAY_LABELS else usual
    return result


@njit(nogil=True, cache=True)
def fill_features(
    out: np.ndarray, nodes: np.ndarray, classes: np.ndarray, centres: np.ndarray, keys: np.ndarray
) -> None:
    """The class's centre plus triangular noise of variance 1, in 32-bit lanes that vectorise."""
    for i in range(len(nodes)):
        row, centre, base = out[i], centres[classes[i]], U32(U64(nodes[i]) * FORWARD[0])
        for j in range(len(keys)):
            x = U32(base ^ keys[j])
            x = U32(U32(x ^ U32(x >> U32(16))) * U32(0x7FEB352D))
            x = U32(U32(x ^ U32(x >> U32(15))) * U32(0x846CA68B))
            x = U32(x ^ U32(x >> U32(16)))
            noise = np.int32(np.int32(x & U32(0xFFFF)) - np.int32(x >> U32(16)))
            row[j] = centre[j] + np.float32(noise) * NOISE_SCALE
