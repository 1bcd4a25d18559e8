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
STRIDE = 512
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
def _shuffle_once(values: np.ndarray, shuffle: Shuffle) -> None:
    key, mask, shift = U32(shuffle.key), U32(shuffle.mask), U32(shuffle.shift)
    for i in range(len(values)):
        x = U32(U32(values[i] ^ key) * U32(FORWARD[0])) & mask
        x = U32(U32(x ^ U32(x >> shift)) * U32(FORWARD[1])) & mask
        values[i] = x ^ U32(x >> shift)


@njit(inline="always")
def _to_nodes(places: np.ndarray, shuffle: Shuffle, again: np.ndarray, at: np.ndarray) -> None:
    """In place. What lands beyond the last node is shuffled again; `again` and `at` are scratch."""
    count = len(places)
    for i in range(count):
        again[i], at[i] = places[i], i
    while count:
        _shuffle_once(again[:count], shuffle)
        left = U32(0)
        for i in range(count):
            value, index = again[i], at[i]
            places[index], again[left], at[left] = value, value, index
            left += U32(value >= shuffle.nodes)
        count = int(left)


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
    # One short loop for each step: those vectorise, or let their cache misses overlap.
    ends, draws = np.empty(2 * STRIDE, U32), np.empty(2 * STRIDE, U32)
    again, at = np.empty(2 * STRIDE, U32), np.empty(2 * STRIDE, U32)
    for begin in range(0, len(src), STRIDE):
        for i in range(STRIDE):
            counter = U64(3) * U64(first + begin + i)
            places, members = _hash(key, counter), _hash(key, counter + U64(1))
            leaves = (_hash(key, counter + U64(2)) & LOW_HALF) < FAR_EDGES
            ends[i] = _below(places, shuffle.nodes)
            ends[STRIDE + i] = _below(places >> U64(32) if leaves else places, shuffle.nodes)
            draws[i], draws[STRIDE + i] = U32(members), U32(members >> U64(32))
        for i in range(2 * STRIDE):
            at[i] = buckets[ends[i] >> U32(BUCKET_BITS)]
        for i in range(2 * STRIDE):
            community = U64(at[i])
            while starts[community + U64(1)] <= ends[i]:
                community += U64(1)
            ends[i] = _member(U64(draws[i]), starts[community], starts[community + U64(1)], ranks)
        _to_nodes(ends, shuffle, again, at)
        own_src, own_dst = src[begin : begin + STRIDE], dst[begin : begin + STRIDE]
        for i in range(len(own_src)):
            own_src[i], own_dst[i] = ends[i], ends[STRIDE + i]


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
