"""Which paths of relations get a channel. Their number would multiply with each step."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from wavescale.filters.schema import Path, Schema, Step, way_back

LONGEST = 4
MANY_TARGETS = 100_000
"""From this many nodes to predict, the budget is a third: a channel has a row for each."""
_PER_RELATION, _MOST, _FURTHER = 6, 32, 2


def with_paths(schema: Schema, described: Collection[str], nodes: int, most: int | None) -> Schema:
    """Shorter paths first, within a budget. Unless `most` is given, no relation goes without one.

    `described` are the types that have features of their own, and `nodes` counts the target's.
    """
    budget = min(_PER_RELATION * (len(schema.relations) + 1), _MOST)
    budget //= 3 if nodes >= MANY_TARGETS else 1
    # Within one type, the bank reaches further.
    longest = LONGEST if len(schema.types) > 1 else 2
    chosen: list[Path] = []
    uses = Counter[int]()

    def rank(path: Path) -> tuple[bool, bool, bool, bool, int]:
        last = path[-1]
        blank, goes_on = schema.far(last) not in described, path != way_back(path)
        return (
            uses[last.relation] > 0,
            _is_directed(schema, last),
            goes_on,
            blank,
            uses[last.relation],
        )

    for length in range(1, longest + 1):
        offers = _longer(schema, chosen, length)
        while offers and len(chosen) != most:
            path = min(offers, key=rank)
            if most is None and len(chosen) >= budget and uses[path[-1].relation]:
                break
            chosen.append(path)
            offers.remove(path)
            uses[path[-1].relation] += 1
    return replace(schema, paths=tuple(chosen))


def label_paths(schema: Schema) -> list[Path]:
    """Those along which labels reach the target's nodes: first one for each of its relations.

    Labels are few columns, so they go further than the features do.
    """
    outward = [path for path in schema.paths if len(path) == 1]
    firsts = [
        path if schema.far(path[0]) == schema.target else path + way_back(path)
        for path in outward
        if not _is_directed(schema, path[0])
    ]
    further = with_paths(schema, schema.types, 0, _FURTHER * len(schema.paths)).returns
    ordered = dict.fromkeys([*firsts, *sorted([*schema.returns, *further], key=len)])
    return list(ordered)[: len(schema.paths) + sum(len(path) > 1 for path in firsts)]


def _is_directed(schema: Schema, step: Step) -> bool:
    return step.way != "both" and schema.near(step) == schema.far(step)


def _longer(schema: Schema, chosen: list[Path], length: int) -> list[Path]:
    """One direction within a type is followed for a single step only."""
    if length == 1:
        return [(step,) for step in schema.steps_from(schema.target)]
    stems = (p for p in chosen if len(p) == length - 1 and not _is_directed(schema, p[0]))
    offers = (
        (*stem, step)
        for stem in stems
        for step in schema.steps_from(schema.far(stem[-1]))
        if not _is_directed(schema, step)
    )
    # A new node's response is a step from its neighbours', which must then be stored.
    known = set(chosen)
    return [path for path in offers if schema.far(path[0]) != schema.target or path[1:] in known]
