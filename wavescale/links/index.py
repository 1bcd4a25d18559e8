"""One graph of a link store, opened to give the channels of pairs of nodes."""

import threading
from typing import Any, NamedTuple

import numpy as np

from wavescale.common.threads import shared_property
from wavescale.links import walks
from wavescale.links.keys import KeyLayout
from wavescale.links.reach import Reach
from wavescale.links.walks import Lookups, Reached, Rows
from wavescale.store import Store
from wavescale.store.files import map_table, to_matrix
from wavescale.store.manifest import File
from wavescale.store.mapped_rows import MappedRows

_SUMS = (*walks.TWO_HOPS, *walks.BY_SIMILAR, *walks.BY_PEERS)
_FLOOR = np.float32(1e-4)
"""Added before a logarithm."""


class Asked(NamedTuple):
    """Heads, which need not be in the graph."""

    nodes: np.ndarray
    """int32; −1 for a new one."""
    edges: Rows
    features: np.ndarray

    def part(self, rows: slice) -> "Asked":
        edges = self.edges._replace(offsets=self.edges.offsets[rows.start : rows.stop + 1])
        return Asked(self.nodes[rows], edges, self.features[rows])


class Index:
    """Its arrays are loaded when they are first needed. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self.store, self.files = store, store.manifest["index"]
        self.reach, self.first_tail = Reach(**self.files["reach"]), self.files["first_tail"]
        self.layout = KeyLayout(self.reach.rank, store.encoding["features"])
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.store,)

    @property
    def tails(self) -> int:
        return self.store.num_nodes - self.first_tail

    @property
    def described(self) -> list[bool]:
        """For each end's type, whether it has features of its own."""
        return [bool(end["projection"]) for end in self.store.manifest["links"]["ends"]]

    @property
    def channels(self) -> list[str]:
        """In the order of `responses`."""
        sums = _SUMS[len(walks.TWO_HOPS) * bool(self.first_tail) :]
        shares = [f"{name}_share" for name in ("walk", "peer_walk")]
        peaks = [f"{name}_peak" for name in ("walk", "peer_walk")]
        return [*sums, *self.layout.products, *shares, *peaks, "tail_degree", "head_degree"]

    @shared_property
    def graph(self) -> Rows:
        blocks, entries = self.store.manifest["adjacency"], self.store.entries
        offsets, columns = np.zeros(self.store.num_nodes + 1, np.int64), np.empty(entries, np.int32)
        weights = np.empty(0, np.float32)
        for block, listed in zip(self.store.graph(), blocks, strict=True):
            own = slice(first := offsets[block.start], first + listed["entries"])
            offsets[block.start : block.stop + 1] = block.offsets.numpy() + first
            columns[own] = block.columns.numpy()
            if block.weights is not None:
                weights = weights if len(weights) else np.empty(entries, np.float32)
                weights[own] = block.weights.numpy()
        return Rows(offsets, columns, weights)

    @shared_property
    def degrees(self) -> np.ndarray:
        return self.store.degrees().numpy()

    @shared_property
    def roots(self) -> np.ndarray:
        return inverse_roots(self.degrees)

    @shared_property
    def popular(self) -> np.ndarray:
        """The tails, counted from the first, by falling degree."""
        return np.argsort(-self.degrees[self.first_tail :], kind="stable").astype(np.int32)

    @shared_property
    def lookups(self) -> Lookups:
        similar, overlaps = self._matrices(self.files["similar"], "similar", "overlaps")
        keys, scales = self._matrices([self.files["keys"]], "keys", "scales")
        return Lookups(similar, overlaps, keys, scales, self.popular)

    @shared_property
    def unknown(self) -> np.ndarray:
        """By node, whether it is a tail with neither edges nor features.

        It may be listed only because a held-out edge names it, so it must not be learned from.
        """
        unknown = self.degrees == 0
        unknown[self.first_tail :] &= ~self.lookups.scales[:, 1:].any(1)
        return unknown

    @shared_property
    def _shortlists(self) -> list[list[np.ndarray]]:
        return [self._matrices([file], "centre", "tails") for file in self.files["shortlists"]]

    @shared_property
    def _x(self) -> MappedRows:
        return MappedRows(self.store, ["x"])

    def _matrices(self, files: list[File], *names: str) -> list[np.ndarray]:
        """Copied a file at a time, into huge pages."""
        results: list[np.ndarray] = []
        start = 0
        for file in files:
            table = map_table(self.store.folder, file)
            parts = [to_matrix(table[name].chunk(0)) for name in names]
            rows = len(table) if len(files) == 1 else self.tails
            results = results or [np.empty((rows, own.shape[1]), own.dtype) for own in parts]
            for result, own in zip(results, parts, strict=True):
                result[start : start + len(own)] = own
            start += len(table)
        return results

    def reached(self) -> tuple[Reached, Reached]:
        """This thread's space for walks of two hops and of three."""
        if not hasattr(self._threads, "reached"):
            nodes = self.store.num_nodes
            self._threads.reached = Reached.blank(nodes, 4), Reached.blank(nodes, walks.SUM_COLUMNS)
        return self._threads.reached

    def stored(self, nodes: np.ndarray) -> Asked:
        graph, nodes = self.graph, nodes.astype(np.int32)
        offsets, entries = entries_of(graph.offsets, nodes)
        weights = graph.weights[entries] if len(graph.weights) else graph.weights
        features = np.empty((len(nodes), self.layout.features), np.float32)
        features = self._x(nodes)[:, 0] if features.size else features
        return Asked(nodes, Rows(offsets, graph.columns[entries], weights), features)

    def queries(self, asked: Asked, lookups: Lookups) -> np.ndarray:
        summed = walks.sum_keys(asked.edges, self.roots, lookups, self.layout.blocks)
        return self.layout.queries(summed, asked.features - np.array(self.files["centre"], "f"))

    def responses(
        self, asked: Asked, starts: np.ndarray, tails: np.ndarray, retrieved: int = 0
    ) -> np.ndarray:
        """float32 [channels, pairs], for head i with `tails[starts[i] : starts[i + 1]]`.

        The first `retrieved` of those are filled in with its best candidates, or −1 if it has too
        few. A pair's channels do not depend on which others are asked for.
        """
        queries, degrees = self.queries(asked, self.lookups), degrees_of(asked.edges)
        searches = self.layout.searches
        shortlists = np.empty((len(queries), 0, 0), np.int32)
        if retrieved:
            nearest = [
                listed[(queries[:, first : first + count] @ centres.T).argmax(1)]
                for (first, _, count, _), (centres, listed) in zip(
                    searches, self._shortlists, strict=True
                )
            ]
            shortlists = np.stack(nearest, 1)
        heads = walks.Heads(asked.nodes, asked.edges, inverse_roots(degrees), queries, shortlists)
        dots = np.array([*self.layout.products.values()])
        out = np.empty((len(_SUMS) + len(dots) + 6, len(tails)), np.float32)
        peaks = np.empty((2, len(queries)), np.float32)
        walks.respond(
            self.graph, self.roots, self.lookups, heads, dots, searches, self.reach.scan,
            self.reach.peers, *self.reached(), starts, tails, retrieved, out, peaks,
        )  # fmt: skip
        _on_even_scales(out, peaks + _FLOOR, self.degrees[tails], degrees, np.diff(starts))
        return out[len(out) - len(self.channels) :]


def _on_even_scales(
    out: np.ndarray,
    peaks: np.ndarray,
    of_tails: np.ndarray,
    of_heads: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Turn the kernel's rows into channels, in place, and add the last six."""
    sums, bands = out[: len(_SUMS)], out[len(_SUMS) :][:7]
    peaks = peaks.repeat(counts, 1)
    np.divide(sums[[_SUMS.index("walk"), _SUMS.index("peer_walk")]], peaks, out=out[-6:-4])
    np.minimum(out[-6:-4], 1, out=out[-6:-4])  # A linked tail may pass the peak.
    bands *= 4 / (peaks[0] + np.float32(0.01))
    np.arcsinh(bands, out=bands)
    sums += _FLOOR
    np.log(sums, out=sums)
    np.log(peaks, out=out[-4:-2])
    np.log1p(of_tails, out=out[-2])
    out[-1] = np.log1p(of_heads).repeat(counts)


def inverse_roots(degrees: np.ndarray) -> np.ndarray:
    return np.where(degrees > 0, degrees, 1).astype(np.float32) ** np.float32(-0.5)


def degrees_of(rows: Rows) -> np.ndarray:
    counts = np.diff(rows.offsets)
    if not len(rows.weights):
        return counts.astype(np.float32)
    own = rows.weights[rows.offsets[0] : rows.offsets[-1]]
    return np.bincount(np.arange(len(counts)).repeat(counts), own, len(counts)).astype(np.float32)


def entries_of(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets that those rows would have alone, and their entries."""
    counts = offsets[rows + 1] - offsets[rows]
    own = np.concatenate([[0], counts.cumsum()])
    return own, np.arange(own[-1]) + (offsets[rows] - own[:-1]).repeat(counts)
