"""Which type is the target, which tables of edges count, and how a snapshot's match a run's."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.config import DataConfig
from wavescale.datasets.source import Source
from wavescale.datasets.typed.census import Census
from wavescale.datasets.typed.links import Links

TYPED = "typed"
"""The key under which a source's encoding has its schema, and its other types and tables."""


def choose_target(
    config: DataConfig, types: Collection[str], labelled: list[str], encoding: dict[str, Any] | None
) -> str:
    if encoding is not None and TYPED not in encoding:
        raise UserError(
            "The run was trained on a graph without node types. Give it the nodes and edges in the "
            "form that it was trained on, or train again."
        )
    wanted = encoding[TYPED]["schema"]["types"][0] if encoding else config.target
    if wanted is None:
        candidates = labelled if len(types) > 1 else list(types)
        if len(candidates) == 1:
            return candidates[0]
        found = (
            f"The types {listing(labelled)} all have labels"
            if labelled
            else "The labels' type is not known"
        )
        raise UserError(
            f"{found}. Name the one to predict with data.target: {listing(list(types))}. "
            "To predict edges, add data.task=link."
        )
    for kind in sorted(types, key=lambda kind: kind != wanted):
        if kind.casefold() == wanted.casefold():
            return kind
    raise UserError(f"The graph has no node type {wanted} to predict: it has {listing([*types])}.")


def given_to_nodes(encoding: dict[str, Any] | None, kind: str) -> dict[str, Any] | None:
    """The encoding that a run gives a type. One that it does not know is not read."""
    if encoding is None or kind == encoding[TYPED]["schema"]["types"][0]:
        return encoding
    return encoding[TYPED]["nodes"].get(kind, {"columns": []})


def given_to_links(encoding: dict[str, Any] | None, key: str) -> dict[str, Any] | None:
    return None if encoding is None else dict(encoding.get(TYPED, {}).get("links", ())).get(key, {})


def without_mirrors(censuses: list[Census]) -> list[Census]:
    """Paths go both ways, so a relation that only turns another round adds nothing."""
    kept: list[Census] = []
    for census in sorted(censuses, key=lambda each: each.links.name.startswith("rev_")):
        if original := next((each for each in kept if _mirrors(census, each)), None):
            log.info("%s is %s turned round, and is left out", census.links.key, original.links.key)
        else:
            kept.append(census)
    return sorted(kept, key=lambda each: each.links.key)


def _mirrors(census: Census, original: Census) -> bool:
    links, other = census.links, original.links
    if (links.head, links.tail, links.count) != (other.tail, other.head, other.count):
        return False
    says_no_more = not links.feature_names or links.name == f"rev_{other.name}"
    turned = [pair[::-1] for pair in original.checksums]
    return bool(links.count) and says_no_more and census.checksums == turned


def like_run(
    encoding: dict[str, Any], nodes: Mapping[str, Source], links: Sequence[Links]
) -> list[Links]:
    """The tables of edges that the run reads, in its order."""
    present, wanted = {each.key: each for each in links}, [k for k, _ in encoding[TYPED]["links"]]
    absent = [kind for kind in encoding[TYPED]["schema"]["types"] if kind not in nodes]
    if absent := [key for key in wanted if key not in present] or absent:
        raise UserError(
            f"The graph lacks {listing(absent)}, which the model was trained on. Add that; a table "
            "of edges may be empty."
        )
    if unknown := [key for key in present if key not in wanted]:
        log.info("The run does not use the edges %s", listing(unknown))
    return [present[key] for key in wanted]
