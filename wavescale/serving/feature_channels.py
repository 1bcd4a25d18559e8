"""The filters' responses to the features, at a patch's new nodes."""

from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from wavescale.common.resources import threads
from wavescale.common.spans import spans
from wavescale.common.threads import thread_map
from wavescale.filters.local_hops import bank_families
from wavescale.filters.schema import BAND_PREFIX, Path, Step
from wavescale.serving.patch import Patch
from wavescale.serving.paths import PathWalk
from wavescale.serving.stored_graph import UNDIRECTED, StoredGraph, directed_path
from wavescale.store.mapped_rows import MappedRows

type Channels = dict[str, np.ndarray]
"""float32 [new nodes, columns] by name."""

_VALUES_A_BLOCK, _FEWEST_COLUMNS, _MOST_THREADS = 1 << 25, 16, 4
_READ_TOGETHER = 1024
"""Up to this many neighbours, one read serves all families."""


class Reach(NamedTuple):
    """Where a channel's values come from."""

    first: Step | None
    """The step from a node to the neighbours that bring them."""
    relation: str | None
    """Its name for the user; None for all edges of a plain graph."""
    kind: str
    """The type whose features or labels they are."""


def by_blocks(width: int, rows: int, compute: Callable[[range], Channels]) -> Channels:
    """`compute` on as many columns at a time as keep its `rows` within a bounded memory."""
    size = max(_VALUES_A_BLOCK // max(rows, 1) // _FEWEST_COLUMNS, 1) * _FEWEST_COLUMNS
    if width <= size:
        return compute(range(width))
    first, *others = thread_map(compute, spans(width, size), min(threads(), _MOST_THREADS))
    return {name: np.hstack([own, *(each[name] for each in others)]) for name, own in first.items()}


class FeatureChannels:
    def __init__(self, graph: StoredGraph, wanted: Collection[str]) -> None:
        self.graph, target, schema = graph, graph.target, graph.schema
        store, names = graph.store, dict(_path_names(graph))
        bank = bank_families(store.bank) if schema.links_targets else []
        self._families = [each for each in bank if any(name in wanted for name in each.wanted)]
        # A family of second order starts from one of the first.
        if any(_signal(each.stored) != "x" for each in self._families):
            self._families = bank
        bands = ((BAND_PREFIX + schema.name(path), path) for path in schema.bands)
        self._bands = {name: path for name, path in bands if name in wanted}
        self._paths = {
            name: path for (kind, path), name in names.items() if kind == target and name in wanted
        }
        self._rows, self._places = {}, {}
        for kind, each in graph.types.items():
            own = [name for (of, _), name in names.items() if of == kind]
            own += [name for family in self._families for name in family.stored if kind == target]
            if present := [name for name in dict.fromkeys(own) if name in each.store.channels]:
                self._rows[kind] = MappedRows(each.store, present, graph.many_calls)
                self._places[kind] = {name: at for at, name in enumerate(present)}
        self._names = names
        self._family_rows = [
            MappedRows(store, list(each.stored), graph.many_calls) for each in self._families
        ]

    @property
    def reaches(self) -> dict[str, Reach]:
        graph, paths = self.graph, self._paths | self._bands
        bank = (name for family in self._families for name in family.wanted)
        return dict.fromkeys(bank, Reach(UNDIRECTED, None, graph.target)) | {
            name: reach_of(graph, path) for name, path in paths.items()
        }

    def own_shares(self, degree: np.ndarray) -> dict[str, np.ndarray]:
        """Of each node's `x` in the channels that hold some, given its undirected degree."""
        shares = dict.fromkeys(["x", *self._bands], np.ones_like(degree))
        for family in self._families:
            if _signal(family.stored) == "x":
                shares |= zip(family.wanted, family.own_shares(degree), strict=True)
        return shares

    def __call__(self, patch: Patch) -> Channels:
        held = 2 + 2 * len(self._paths)  # Rows of values for each node.
        rows = held * sum(map(patch.size, self.graph.types))
        width = patch.x[self.graph.target].shape[1]
        return by_blocks(width, rows, lambda columns: self._block(patch, columns))

    def _block(self, patch: Patch, columns: range) -> Channels:
        target, span = self.graph.target, slice(columns.start, columns.stop)
        x = {kind: values[:, span] for kind, values in patch.x.items()}
        gathered = cache(lambda kind: self._rows[kind](patch.stored[kind], columns))

        def stored(kind: str, path: Path) -> np.ndarray | None:
            place = self._places.get(kind, {}).get(self._names.get((kind, path), ""))
            if place is None:
                return None
            values = gathered(kind)[:, place]
            has_changed = not path and kind in patch.changes
            return values + patch.changes[kind][:, span] if has_changed else values

        def channels_of(rows: MappedRows, modulus: bool, some: slice) -> np.ndarray:
            if len(nodes := patch.stored[target]) > _READ_TOGETHER:
                values = rows(nodes[some], columns)
            else:
                values = gathered(target)[some, [self._places[target][n] for n in rows.channels]]
            if modulus:
                np.abs(values[:, 0], out=values[:, 0])
            return values

        result, edges = {"x": x[target]}, partial(patch.edges, UNDIRECTED)
        change = patch.changes[target][:, span] if target in patch.changes else None
        for family, rows in zip(self._families, self._family_rows, strict=True):
            is_second = (signal := _signal(family.stored)) != "x"
            known = partial(channels_of, rows, is_second)
            own, moved = (abs(result[signal]), None) if is_second else (x[target], change)
            result |= zip(family.wanted, family.at_new(edges(), own, known, moved), strict=True)
        walk = PathWalk(patch, x, stored)
        result |= {name: walk.at_new(target, path) for name, path in self._paths.items()}
        return result | {
            name: x[target] - walk.at_new(target, path) for name, path in self._bands.items()
        }


def reach_of(graph: StoredGraph, path: Path) -> Reach:
    if not path:
        return Reach(None, None, graph.target)
    if path[0].relation >= 0:
        return Reach(path[0], graph.schema.name(path), graph.far(path[-1]))
    words = ("outgoing" if step.way == "forward" else "incoming" for step in path)
    return Reach(path[0], "-".join(words), graph.target)


def _signal(stored: Collection[str]) -> str:
    return next(iter(stored))


def _path_names(graph: StoredGraph) -> Iterator[tuple[tuple[str, Path], str]]:
    """The channel that would hold each path's response, by the type at which it starts."""
    schema, target = graph.schema, graph.target
    yield (target, ()), "x"
    yield from (((target, path), schema.name(path)) for path in schema.paths)
    for kind, tails in schema.tails.items():
        yield (kind, ()), schema.features_name(kind)
        yield from (((kind, path), schema.name(path)) for path in tails)
    for prefix in ("in", "out"):
        hops = 1
        while f"{prefix}{hops}" in graph.store.channels:
            yield (target, directed_path(prefix[0] * hops)), f"{prefix}{hops}"
            hops += 1
