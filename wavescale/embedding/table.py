"""The vectors as Arrow rows, under the nodes' own ids and types."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

import numpy as np
import pyarrow as pa

from wavescale.datasets import Source
from wavescale.datasets.typed.links import PLAIN
from wavescale.store.files import from_matrix, from_vector


def record_batches(
    types: Mapping[str, Source], vectors: Iterable[np.ndarray]
) -> Iterator[pa.RecordBatch]:
    """`id`, `type` for a typed graph, and `embedding`. `vectors` has one type after another."""
    ids = {kind: own.ids() for kind, own in types.items()}
    common = _common_type({pa.int64() if own is None else own.type for own in ids.values()})
    firsts = [0, *accumulate(own.shape.nodes for own in types.values())]
    start = 0
    for rows in vectors:
        for (kind, known), first, last in zip(ids.items(), firsts, firsts[1:], strict=False):
            own = range(max(start, first) - first, min(start + len(rows), last) - first)
            if not own:
                continue
            columns = {"id": _ids_at(known, own).cast(common)}
            if list(types) != [PLAIN[0]]:
                columns["type"] = pa.repeat(kind, len(own))
            columns["embedding"] = from_matrix(rows[first + own.start - start :][: len(own)])
            yield pa.record_batch(columns)
        start += len(rows)


def _ids_at(known: pa.ChunkedArray | None, nodes: range) -> pa.Array:
    if known is None:
        return from_vector(np.arange(nodes.start, nodes.stop))
    return known.slice(nodes.start, len(nodes)).combine_chunks()


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """One that holds every type's ids: text, unless they are alike or all fit int64."""
    if len(kinds) == 1:
        return kinds.pop()
    fit = all(map(pa.types.is_integer, kinds)) and pa.uint64() not in kinds
    return pa.int64() if fit else pa.large_string()
