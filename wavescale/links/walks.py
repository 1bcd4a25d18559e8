"""Walks of two and three hops from one node at a time, and the candidates that they find.

A walk adds up only what it reaches. `slots` has 0 for every other node, and else the node's row in
`sums`, of which row 0 stays zero. Each kernel clears `slots` again.

The kernels share a file because Numba renews a cached one only when its own file changes.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from wavescale.links.intrinsics import accumulate, prefetch

TWO_HOPS = ("shared", "shared_root", "shared_count")
"""Over the neighbours j that two nodes share, the sums of `1 / d[j]`, of its root, and of 1."""
BY_SIMILAR = ("walk", "walk_root", "walk_plain", "walk_flat", "walk_sharp", "walks", "walk_most")
"""Head → its tails → those listed as similar. `walk` is the random walk's mass."""
BY_PEERS = ("peer_walk", "peer_cosine", "peer_sharp", "peers", "peer_most")
"""Head → the heads most like it → their tails."""
SUM_COLUMNS = 16
MOST_OWN = 1024
"""Of a node's own edges. More are sampled."""

_PEERS, _TAKEN = SUM_COLUMNS // 2, SUM_COLUMNS - 1
_THREE_HOPS = len(BY_SIMILAR) + len(BY_PEERS)
_FEWEST_FOLLOWED, _BIN_SHIFT, _ROW_START, _AHEAD = 8, 19, 64, 4

_inlined = njit(nogil=True, fastmath=True, error_model="numpy", forceinline=True)
_kernel = njit(nogil=True, fastmath=True, error_model="numpy", cache=True)


class Rows(NamedTuple):
    """Compressed sparse rows. Where all weights are 1 there are none."""

    offsets: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class Reached(NamedTuple):
    slots: np.ndarray
    nodes: np.ndarray
    recent: np.ndarray
    sums: np.ndarray

    @classmethod
    def blank(cls, nodes: int, columns: int) -> "Reached":
        """Only the pages that are used take memory."""
        slots, order, recent = np.zeros((3, nodes + 2), np.uint32)
        memory = np.zeros((nodes + 2) * columns + 16, np.float32)
        aligned = memory[-memory.ctypes.data % 64 // 4 :][: (nodes + 2) * columns]
        return cls(slots, order, recent, aligned.reshape(-1, columns))


class Lookups(NamedTuple):
    """By tail, counted from the first."""

    similar: np.ndarray
    overlaps: np.ndarray
    keys: np.ndarray
    scales: np.ndarray
    popular: np.ndarray


@_inlined
def _address(sums: np.ndarray, row: int, column: int) -> np.int64:
    return np.int64(sums.ctypes.data) + np.int64(row) * sums.strides[0] + 4 * column


@_inlined
def _expect(array: np.ndarray, first: int, count: int) -> None:
    """Prefetch those of a flat array's values: much of the time goes on waiting for them."""
    start = np.int64(array.ctypes.data) + first * array.itemsize
    for address in range(start, start + count * array.itemsize, 64):
        prefetch(address)


@_inlined
def _weight(rows: Rows, entry: int) -> np.float32:
    return rows.weights[np.uint64(entry)] if len(rows.weights) else np.float32(1)


@_kernel
def _reach(
    reached: Reached, nodes: np.ndarray, first: int, stop: int, stride: int, count: int
) -> int:
    """Put the rows of the distinct `nodes[first:stop:stride]` in `recent`. Returns the new count.

    In one loop, each read would wait for the write before it.
    """
    slots, recent, length = reached.slots, reached.recent, (stop - first + stride - 1) // stride
    for at in range(length):
        recent[at] = slots[np.uint32(nodes[np.uint64(first + at * stride)])]
    for at in range(length):
        count += recent[at] == 0
        recent[at] = recent[at] if recent[at] else count
    for at in range(length):
        node = np.uint32(nodes[np.uint64(first + at * stride)])
        slots[node], reached.nodes[recent[at]] = recent[at], node
    return count


@_inlined
def _reach_one(reached: Reached, node: int, count: int) -> int:
    if reached.slots[node] == 0:
        count += 1
        reached.slots[node], reached.nodes[count] = count, node
    return count


@_inlined
def _clear(reached: Reached, count: int) -> None:
    for slot in range(1, count + 1):
        reached.slots[reached.nodes[slot]] = 0
    flat = reached.sums.reshape(-1)
    for at in range((count + 1) * reached.sums.shape[1]):
        flat[at] = 0


@_inlined
def _sampled(rows: Rows, row: int, most: int, turn: int) -> tuple[int, int, int]:
    """A range of at most `most` of a row's entries. `turn` varies which."""
    first, stop = rows.offsets[row], rows.offsets[row + 1]
    if stop - first <= most:
        return first, stop, 1
    stride = (stop - first + most - 1) // most
    return first + turn % stride, stop, stride


@_kernel
def _best(scores: np.ndarray, count: int, most: int, chosen: np.ndarray) -> int:
    """Put in `chosen` the places of the `most` highest positive of `count` scores, to within 6%."""
    bits, bins = scores.view(np.int32), np.zeros(1 << 31 - _BIN_SHIFT, np.int32)
    cut = 0
    for at in range(count):
        own = max(bits[at], 0) >> _BIN_SHIFT
        bins[np.uint32(own)] += 1
        cut = max(cut, own)
    spare = most
    while cut > 0 and bins[cut] < spare:
        spare -= bins[cut]
        cut -= 1
    found = 0
    for at in range(count):
        own = bits[at] >> _BIN_SHIFT
        if own > cut or (own == cut and cut > 0 and spare > 0):
            spare -= own == cut
            chosen[found] = at
            found += 1
    return found


@_kernel
def _two_hops(
    graph: Rows, roots: np.ndarray, own: Rows, row: int, scan: int, reached: Reached
) -> int:
    """The `TWO_HOPS` sums from a row of `own`. `roots` are the degrees to the power −½."""
    first, stop, stride = _sampled(own, row, min(MOST_OWN, scan // _FEWEST_FOLLOWED), 0)
    most, count, sums = scan * stride // max(stop - first, 1), 0, reached.sums
    for entry in range(first, stop, stride):
        _expect(graph.columns, graph.offsets[own.columns[entry]], _ROW_START)
    for entry in range(first, stop, stride):
        middle = own.columns[entry]
        begin, end, step = _sampled(graph, middle, most, entry - first)
        share, root = np.float32(stride * step), roots[middle]
        weight = share * _weight(own, entry) * root
        count = _reach(reached, graph.columns, begin, end, step, count)
        for at, onward in enumerate(range(begin, end, step)):
            slot, value = reached.recent[np.uint64(at)], weight * _weight(graph, onward)
            accumulate(_address(sums, slot, 0), (value * root, value, share, np.float32(0)))
    return count


@_kernel
def list_similar(
    graph: Rows, roots: np.ndarray, first: int, scan: int, reached: Reached,
    similar: np.ndarray, overlaps: np.ndarray,
) -> None:  # fmt: skip
    """For the nodes from `first` on: those with the largest entries in `G`, and their `shared`."""
    scores, chosen = np.empty(len(roots) + 1, np.float32), np.empty(similar.shape[1], np.int32)
    for row in range(len(similar)):
        count = _two_hops(graph, roots, graph, first + row, scan, reached)
        for slot in range(count + 1):
            scores[slot] = reached.sums[slot, 0] * roots[reached.nodes[slot]]
        scores[reached.slots[first + row]] = 0
        for at in range(_best(scores, count + 1, len(chosen), chosen)):
            similar[row, at] = reached.nodes[chosen[at]]
            overlaps[row, at] = reached.sums[chosen[at], 0]
        _clear(reached, count)


@_kernel
def sum_keys(own: Rows, roots: np.ndarray, lookups: Lookups, blocks: np.ndarray) -> np.ndarray:
    """For each row of `own`, its tails' keys, each over the root of its degree.

    The first block of the keys, which is stored times that root, is divided by it once more.
    """
    sums, first_tail = (
        np.zeros((len(own.offsets) - 1, blocks[-1]), np.float32),
        _first(roots, lookups),
    )
    for row in range(len(sums)):
        for entry in range(own.offsets[row], own.offsets[row + 1]):
            tail = own.columns[entry] - first_tail
            root = roots[own.columns[entry]]
            for block in range(len(blocks) - 1):
                factor = _weight(own, entry) * root * lookups.scales[tail, block]
                factor *= root if block == 0 else np.float32(1)
                first = np.uint64(blocks[block])
                for at in range(np.uint64(blocks[block + 1]) - first):
                    sums[row, first + at] += factor * np.float32(lookups.keys[tail, first + at])
    return sums


@_inlined
def _first(roots: np.ndarray, lookups: Lookups) -> int:
    return len(roots) - len(lookups.keys)


@_inlined
def _product(
    queries: np.ndarray, row: int, lookups: Lookups, tail: int, dots: np.ndarray, at: int
) -> float:
    """`dots[at]` has the query's first column, the key's, their count, and the key's block."""
    query, key, total = np.uint64(dots[at, 0]), np.uint64(dots[at, 1]), np.float32(0)
    for column in range(np.uint64(dots[at, 2])):
        total += queries[row, query + column] * np.float32(lookups.keys[tail, key + column])
    return total * lookups.scales[tail, dots[at, 3]]


@_kernel
def _by_similar(roots: np.ndarray, lookups: Lookups, own: Rows, row: int, far: Reached) -> int:
    first, stop, stride = _sampled(own, row, MOST_OWN, 0)
    count, sums = 0, far.sums
    for entry in range(first, stop, stride):
        tail, root = own.columns[entry] - _first(roots, lookups), roots[own.columns[entry]]
        weight = np.float32(stride) * _weight(own, entry)
        length, width = 0, lookups.overlaps.shape[1]
        coming = own.columns[min(entry + stride, stop - 1)] - _first(roots, lookups)
        _expect(lookups.similar, coming * width, width)
        _expect(lookups.overlaps, coming * width, width)
        for at in range(width):
            length += lookups.overlaps[tail, at] > 0
        count = _reach(far, lookups.similar[tail], 0, length, 1, count)
        for at in range(length):
            slot, plain = far.recent[at], lookups.overlaps[tail, at] * weight
            rooted = plain * root
            mass = rooted * root
            terms = mass, rooted, plain, np.sqrt(mass), rooted * rooted, np.float32(stride), mass
            accumulate(_address(sums, slot, 0), terms)
    return count


@_kernel
def _by_peers(
    graph: Rows, roots: np.ndarray, near: Reached, peers: np.ndarray, own_root: float,
    most: int, far: Reached, count: int,
) -> int:  # fmt: skip
    sums = far.sums
    for peer in peers:
        _expect(graph.columns, graph.offsets[near.nodes[peer]], _ROW_START)
    for peer in peers:
        node = near.nodes[peer]
        first, stop, stride = _sampled(graph, node, most, peer)
        mass = near.sums[peer, 0] * roots[node] * roots[node]
        cosine = near.sums[peer, 1] * roots[node] * own_root
        count = _reach(far, graph.columns, first, stop, stride, count)
        for at, entry in enumerate(range(first, stop, stride)):
            slot, weight = far.recent[np.uint64(at)], _weight(graph, entry)
            terms = mass * weight, cosine * weight, cosine * cosine * weight, np.float32(1), cosine
            accumulate(_address(sums, slot, _PEERS), terms)
    return count


@_inlined
def _take(far: Reached, node: int, count: int) -> tuple[bool, int]:
    """Whether the node was still free."""
    count = _reach_one(far, node, count)
    was_free = far.sums[far.slots[node], _TAKEN] == 0
    far.sums[far.slots[node], _TAKEN] = 1
    return was_free, count


@_inlined
def _drop_taken(far: Reached, tails: np.ndarray, count: int) -> int:
    for at in range(len(tails)):
        if tails[at] >= 0:
            was_free, count = _take(far, tails[at], count)
            tails[at] = tails[at] if was_free else -1
    return count


@_inlined
def _rough_scores(
    roots: np.ndarray, near: Reached, far: Reached, count: int, first_tail: int, scores: np.ndarray
) -> tuple[np.float32, np.float32]:
    """Fill `scores` by slot, 0 where it is taken. Returns the largest `walk` and `peer_walk`."""
    most_walked = most_by_peers = scores[0] = np.float32(0)
    for slot in range(1, count + 1):
        free, reached = np.float32(1) - far.sums[slot, _TAKEN], far.nodes[slot]
        walked, by_peers = far.sums[slot, 0] * free, far.sums[slot, _PEERS] * free
        most_walked, most_by_peers = max(most_walked, walked), max(most_by_peers, by_peers)
        shared = near.sums[near.slots[reached], 0] * free if first_tail == 0 else np.float32(0)
        scores[slot] = (walked + by_peers + shared) * np.sqrt(roots[reached])
    return most_walked, most_by_peers


class Heads(NamedTuple):
    """Those that are asked about."""

    nodes: np.ndarray
    """−1 for one that the graph lacks."""
    edges: Rows
    roots: np.ndarray
    queries: np.ndarray
    shortlists: np.ndarray
    """[heads, searches, length]: where to look for the tails with the largest products."""


@_kernel
def _retrieve(
    roots: np.ndarray, lookups: Lookups, heads: Heads, row: int, searches: np.ndarray,
    far: Reached, count: int, scores: np.ndarray, chosen: np.ndarray, found: np.ndarray,
) -> int:  # fmt: skip
    """Fill `found` by the walks' `scores`, then by each search, and then by popularity."""
    first_tail, filled = _first(roots, lookups), 0
    each, width = len(found) // 6, lookups.keys.shape[1]
    for at in range(_best(scores, count + 1, len(found) - each * len(searches), chosen)):
        found[filled] = far.nodes[chosen[at]]
        far.sums[chosen[at], _TAKEN] = 1
        filled += 1
    for search in range(len(searches)):
        listed = heads.shortlists[row, search]
        for at in range(len(listed)):
            scores[at], coming = 0, listed[min(at + _AHEAD, len(listed) - 1)]
            _expect(lookups.keys, coming * width + searches[search, 1], searches[search, 2])
            if far.sums[far.slots[first_tail + listed[at]], _TAKEN] == 0:
                scores[at] = _product(heads.queries, row, lookups, listed[at], searches, search)
        room = (len(found) - filled) // (len(searches) - search)
        for at in range(_best(scores, len(listed), room, chosen)):
            found[filled] = first_tail + listed[chosen[at]]
            count = _take(far, found[filled], count)[1]
            filled += 1
    for tail in lookups.popular:
        if filled == len(found):
            break
        found[filled] = first_tail + tail
        was_free, count = _take(far, found[filled], count)
        filled += was_free
    for at in range(filled, len(found)):
        found[at] = -1
    return count


@_kernel
def respond(
    graph: Rows, roots: np.ndarray, lookups: Lookups, heads: Heads, dots: np.ndarray,
    searches: np.ndarray, scan: int, peers: int, near: Reached, far: Reached,
    starts: np.ndarray, tails: np.ndarray, retrieved: int, out: np.ndarray, peaks: np.ndarray,
) -> None:  # fmt: skip
    """Write to `out` [sums and products, pairs] those of each head with its `tails`.

    The first `retrieved` of each head's tails are found here. If there are any, a further one
    that is among them or is linked already becomes −1. `peaks` [2, heads] gets the largest
    `walk` and `peer_walk` at any tail that is not linked.
    """
    first_tail, width = _first(roots, lookups), lookups.keys.shape[1]
    scores = np.empty(len(roots) + 1, np.float32)
    chosen = np.empty(max(peers, retrieved), np.int32)
    for row in range(len(heads.nodes)):
        node, own = heads.nodes[row], heads.edges
        nearby = _two_hops(graph, roots, own, row, scan, near)
        for slot in range(nearby + 1):
            scores[slot] = near.sums[slot, 1] * roots[near.nodes[slot]]
        scores[near.slots[node] if node >= 0 else 0] = 0
        alike = chosen[: _best(scores, nearby + 1, peers, chosen)]
        count = _by_similar(roots, lookups, own, row, far)
        count = _by_peers(graph, roots, near, alike, heads.roots[row], scan // 32, far, count)
        for slot in range(1, 1 + nearby * (first_tail == 0)):
            count = _reach_one(far, near.nodes[slot], count)
        for entry in range(own.offsets[row], own.offsets[row + 1]):
            count = _take(far, own.columns[entry], count)[1]
        if node >= first_tail:
            count = _take(far, node, count)[1]

        peaks[0, row], peaks[1, row] = _rough_scores(roots, near, far, count, first_tail, scores)
        if retrieved:
            found = tails[starts[row] : starts[row] + retrieved]
            count = _retrieve(
                roots, lookups, heads, row, searches, far, count, scores, chosen, found
            )
            count = _drop_taken(far, tails[starts[row] + retrieved : starts[row + 1]], count)

        for pair in range(starts[row], starts[row + 1]):
            tail, coming = max(tails[pair], first_tail), tails[min(pair + _AHEAD, len(tails) - 1)]
            _expect(lookups.keys, (coming - first_tail) * width, width)
            for at in range(len(TWO_HOPS)):
                out[at, pair] = near.sums[near.slots[tail], at]
            for at in range(_THREE_HOPS):
                column = at + (at >= len(BY_SIMILAR)) * (_PEERS - len(BY_SIMILAR))
                out[len(TWO_HOPS) + at, pair] = far.sums[far.slots[tail], column]
            for at in range(len(dots)):
                product = _product(heads.queries, row, lookups, tail - first_tail, dots, at)
                out[len(TWO_HOPS) + _THREE_HOPS + at, pair] = product
        _clear(near, nearby)
        _clear(far, count)
