"""A block of feature columns along the paths of a typed graph."""

from collections.abc import Iterator, Mapping

import torch.nn.functional as F
from torch import Tensor

from wavescale.common.gpu_memory import upload
from wavescale.filters.operators import allocate
from wavescale.filters.relations import TypedGraph
from wavescale.filters.schema import BAND_PREFIX
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.partitioning.propagation import Propagation


def path_responses(
    responses: Propagation, features: Mapping[str, FeaturePieces], columns: range
) -> Iterator[tuple[str, Tensor]]:
    """Each of `responses.channels` that the bank does not make."""
    store, graph, wanted = responses.store, responses.graph, set(responses.channels)
    assert isinstance(graph, TypedGraph)
    schema, stores = graph.schema, {graph.schema.target: store, **store.types}
    rows = None if responses.rows is None else upload(responses.rows, graph.device)
    tails = (path for paths in schema.tails.values() for path in paths)
    paths = [path for path in (*schema.paths, *tails) if schema.name(path) in wanted]

    def stored(values: Tensor, kind: str) -> Tensor:
        values = values[rows] if rows is not None and kind == schema.target else values
        lacking = len(columns) - values.shape[1]
        return F.pad(values, (0, lacking)) if lacking else values

    for kind, pieces in features.items():
        own_name = "x" if kind == schema.target else schema.features_name(kind)
        is_kept = own_name in wanted and not (own_name == "x" and schema.links_targets)
        ending = [path for path in paths if schema.far(path[-1]) == kind]
        if not (ending or is_kept):
            continue
        # The columns that a narrow type lacks take no hops.
        own = columns[: max(pieces.columns - columns.start, 0)]
        x = allocate((stores[kind].num_nodes, len(own)), graph.device)
        if own:
            pieces.fill(stores[kind], own, x)
        if is_kept:
            yield own_name, stored(x, kind)
        for path, values in graph.walk(x, ending):
            yield schema.name(path), stored(values, schema.near(path[0]))
            if path in schema.bands:
                yield BAND_PREFIX + schema.name(path), stored(x - values, kind)
