"""What the relations and other node types of a typed graph add to a plan."""

from typing import NamedTuple

from wavescale.datasets import Source
from wavescale.filters.relations import step_bytes, walk_rows
from wavescale.filters.schema import tail_channels


class RelatedSizes(NamedTuple):
    nodes: int = 0
    """Of the largest type."""
    side_by_side: int = 0
    """The nodes of all relations."""
    edges: int = 0
    weighted: bool = False
    one_way: bool = False
    values: int = 0
    """The features of the other types."""
    tail_rows: int = 0
    widest_tail: int = 0
    """The rows that are stored for other types: in all their channels, and the most in one."""
    column: int = 0
    fixed: int = 0
    """Bytes on the device: for each column of a block, and whatever its width."""


def related_sizes(source: Source, keep: str) -> RelatedSizes:
    if not (related := source.related):
        return RelatedSizes()
    schema, edges = related.schema, related.edges.shape
    counts = related.counts(source.shape.nodes)
    tails = tail_channels(schema) if keep == "all" else {}
    largest = max(counts.values())
    return RelatedSizes(
        nodes=largest,
        side_by_side=edges.nodes,
        edges=edges.edges,
        weighted=edges.weighted,
        one_way=any(relation.one_way for relation in schema.relations),
        values=sum(own.shape.nodes * own.shape.features for own in related.types.values()),
        tail_rows=sum(counts[kind] * len(channels) for kind, channels in tails.items()),
        widest_tail=max((counts[kind] for kind in tails), default=0),
        # Besides the walk: a type's features, and a response that is picked or padded.
        column=4 * (walk_rows(schema, counts, schema.paths) + 3 * largest),
        fixed=step_bytes(schema, counts, schema.paths) + 4 * sum(counts.values()),
    )
