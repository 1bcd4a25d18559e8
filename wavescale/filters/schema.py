"""The node types and relations of a typed graph, and the names of the paths along them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from wavescale.filters.config import BankConfig, ChannelKind

BAND_PREFIX = "psi:"
_MOST_BANDS = 4

type Way = Literal["both", "forward", "backward"]
_OPPOSITE: dict[Way, Way] = {"both": "both", "forward": "backward", "backward": "forward"}


class Relation(NamedTuple):
    head: str
    name: str
    tail: str
    one_way: bool = False
    """Whether it stays within a type, and lists some edge in one direction only."""


class Step(NamedTuple):
    """From a node to its neighbours in one relation. Only within a type can it go `both` ways."""

    relation: int
    way: Way


type Path = tuple[Step, ...]
"""Its response at a node is the mean, over each step in turn, of the values at its far end."""


@dataclass(frozen=True)
class Schema:
    types: tuple[str, ...]
    """The first is the target, whose nodes are predicted."""
    relations: tuple[Relation, ...]
    paths: tuple[Path, ...] = ()
    """Those from the target that have a channel, shortest first."""

    @classmethod
    def load(cls, saved: dict[str, Any]) -> Self:
        relations = tuple(Relation(*each) for each in saved["relations"])
        return cls(tuple(saved["types"]), relations, tuple(map(as_path, saved["paths"])))

    def saved(self) -> dict[str, Any]:
        return {
            "types": list(self.types),
            "relations": [list(each) for each in self.relations],
            "paths": [[list(step) for step in path] for path in self.paths],
        }

    @property
    def target(self) -> str:
        return self.types[0]

    @property
    def links_targets(self) -> bool:
        """Whether the target's nodes form a graph of their own, on which the bank runs."""
        return any(each.head == each.tail == self.target for each in self.relations)

    def near(self, step: Step) -> str:
        relation = self.relations[step.relation]
        return relation.tail if step.way == "backward" else relation.head

    def far(self, step: Step) -> str:
        relation = self.relations[step.relation]
        return relation.head if step.way == "backward" else relation.tail

    def steps_from(self, kind: str) -> list[Step]:
        return [step for step in self._step_names if self.near(step) == kind]

    def name(self, path: Path) -> str:
        """Such as `author-writes-paper-appears_in-venue`."""
        steps = (f"{self._step_names[step]}-{self._words[self.far(step)]}" for step in path)
        return "-".join([self._words[self.near(path[0])], *steps])

    def features_name(self, kind: str) -> str:
        """The channel with the own features of a type other than the target."""
        return f"{self._words[kind]}-x"

    @cached_property
    def returns(self) -> list[Path]:
        """The paths that end at the target again."""
        return [path for path in self.paths if self.far(path[-1]) == self.target]

    @cached_property
    def bands(self) -> list[Path]:
        """Round trips through another type: `x` minus such a path's response is a wavelet."""
        outward = [path for path in self.returns if self.far(path[0]) != self.target]
        trips = [path for path in outward if len(path) == 2 and path == way_back(path)]
        return list(trips[:_MOST_BANDS])

    @cached_property
    def tails(self) -> dict[str, list[Path]]:
        """By other type: the responses from which a new target node's are one step away."""
        found: dict[str, dict[Path, None]] = {}
        for first, *rest in self.paths:
            if (kind := self.far(first)) != self.target:
                found.setdefault(kind, {})[tuple(rest)] = None
        return {kind: [path for path in paths if path] for kind, paths in found.items()}

    @cached_property
    def origins(self) -> dict[str, str]:
        """For each channel of a path, the type whose features it holds."""
        low = {self.name(path): self.far(path[-1]) for path in self.paths}
        return low | {BAND_PREFIX + self.name(path): self.target for path in self.bands}

    @cached_property
    def _words(self) -> dict[str, str]:
        return dict(zip(self.types, _distinct(("", kind) for kind in self.types), strict=True))

    @cached_property
    def _step_names(self) -> dict[Step, str]:
        own, derived = {}, {}
        for index, (head, name, tail, one_way) in enumerate(self.relations):
            own[Step(index, "both" if head == tail else "forward")] = name
            if head != tail:
                derived[Step(index, "backward")] = f"rev_{name}"
            elif one_way:
                derived[Step(index, "forward")] = f"{name}_out"
                derived[Step(index, "backward")] = f"{name}_in"
        names = own | derived
        scoped = (((self.near(step), self.far(step)), name) for step, name in names.items())
        return dict(zip(names, _distinct(scoped), strict=True))


def as_path(saved: Iterable[Any]) -> Path:
    """From JSON."""
    return tuple(Step(*step) for step in saved)


def way_back(path: Path) -> Path:
    """The same steps from the far end."""
    return tuple(Step(step.relation, _OPPOSITE[step.way]) for step in reversed(path))


def _distinct(names: Iterable[tuple[object, str]]) -> list[str]:
    """As words, which differ within each scope."""
    taken: dict[tuple[object, str], None] = {}
    for scope, name in names:
        word = re.sub(r"\W+", "_", name)
        while (scope, word) in taken:
            word += "_"
        taken[scope, word] = None
    return [word for _, word in taken]


def tail_channels(schema: Schema | None) -> dict[str, list[str]]:
    """The channels that a store of all rows keeps for the types next to the target."""
    if schema is None:
        return {}
    tails = schema.tails.items()
    return {kind: [schema.features_name(kind), *map(schema.name, paths)] for kind, paths in tails}


def channel_kinds(bank: BankConfig, schema: Schema | None) -> dict[str, ChannelKind]:
    """The channels that a precompute stores for the target's nodes."""
    if schema is None:
        return bank.kinds
    own = bank.kinds if schema.links_targets else {"x": ChannelKind.OWN}
    return own | {
        name: ChannelKind.BAND_PASS if name.startswith(BAND_PREFIX) else ChannelKind.LOW_PASS
        for name in schema.origins
    }
