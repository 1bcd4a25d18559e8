"""PyG's `HeteroData` as a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.spans import spans
from wavescale.datasets.checks import checked_features
from wavescale.datasets.config import DataConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Edges, Fragment, edge_copies
from wavescale.datasets.pyg import DataSource, attribute_rows, listed_edges
from wavescale.datasets.source import Source
from wavescale.datasets.sparse_rows import BATCH_CELLS, Rows
from wavescale.datasets.spread import WIDEST_CHECKED
from wavescale.datasets.typed.edge_leaks import refuse_edge_copies
from wavescale.datasets.typed.links import GraphParts, Links
from wavescale.datasets.typed.matching import choose_target
from wavescale.datasets.typed.source import TypedSource

_OF_THE_TARGET = ("y", "train_mask", "val_mask", "valid_mask", "test_mask")
_REMEDIES = "take it out, or set data.feature_columns=[edge_attr]"


def from_hetero_data(
    data: Any, config: DataConfig, memory: int, encoding: dict[str, Any] | None
) -> TypedSource:
    counts = _node_counts(data)
    labelled = [kind for kind in data.node_types if "y" in data[kind]]
    nodes, links = hetero_parts(data, config, choose_target(config, counts, labelled, encoding))
    source = TypedSource(config, nodes, links, memory, encoding)
    if not (config.snapshot or "edge_attr" in (getattr(config, "feature_columns", None) or ())):
        refuse_edge_copies(source, (), lambda _: _REMEDIES)
    return source


def hetero_parts(data: Any, config: DataConfig, target: str | None = None) -> GraphParts:
    """Only the `target` has labels, and comes first."""
    import torch
    from torch_geometric.data import Data

    counts = _node_counts(data)
    stores: dict[str, Any] = {
        kind: data[kind] if kind in data.node_types else {} for kind in counts
    }
    nodes, no_edges = dict[str, Source](), torch.empty(2, 0, dtype=torch.int64)
    for kind in sorted(counts, key=lambda kind: (kind != target, kind)):
        keys = ("x", *_OF_THE_TARGET * (kind == target))
        own = {key: stores[kind][key] for key in keys if key in stores[kind]}
        with _naming(f"node type {kind}"):
            nodes[kind] = DataSource(
                Data(edge_index=no_edges, num_nodes=counts[kind], **own), config
            )
    links: list[Links] = []
    for triple in data.edge_types:
        with _naming(f"edge type {triple}"):
            links.append(_ArrayLinks(triple, data[triple], counts))
    return GraphParts(nodes, links)


def _node_counts(data: Any) -> dict[str, int]:
    """A type that says nothing of its size has the nodes that its edges name."""
    if not data.edge_types:
        raise UserError("The HeteroData has no edge types: give one an edge_index.")
    stated = {
        kind: store.num_nodes
        for kind, store in data.node_items()
        if {"x", "y", "num_nodes", "node_id"} & set(store.keys())
    }
    counts = dict.fromkeys(data.node_types, 0)
    for (head, _, tail), store in data.edge_items():
        for kind, end in zip((head, tail), store.get("edge_index", ((), ())), strict=False):
            counts[kind] = max(counts.get(kind, 0), int(end.max()) + 1 if len(end) else 1)
    return counts | stated


@contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In the {what}: {error}") from error


class _ArrayLinks(Links):
    def __init__(self, triple: tuple[str, str, str], store: Any, counts: dict[str, int]) -> None:
        self.head, self.name, self.tail = triple
        self.head_nodes, self.tail_nodes = counts[self.head], counts[self.tail]
        src, dst, weight = listed_edges(store, self.head_nodes, self.tail_nodes)
        self._edges = Edges(src, dst + self.tail_start, weight)
        self.count, self.weighted = len(src), weight is not None
        self._features = np.empty((self.count, 0), np.float32)
        if "edge_attr" in store:
            values = attribute_rows(store, "edge_attr", self.count)
            self._features = checked_features(values, "Row {} of edge_attr".format)

    @property
    def feature_names(self) -> list[str]:
        """A narrow `edge_attr` may be unrelated columns side by side."""
        if (width := self._features.shape[1]) > WIDEST_CHECKED:
            return [f"{self.name}.edge_attr"] * width
        return [f"{self.name}.edge_attr[:, {at}]" for at in range(width)]

    def fingerprint(self) -> str:
        return digest(*self._edges, self._features)

    def fragments(self, size: int) -> list[Fragment[Edges]]:
        return [Fragment(span := range(self.count), partial(edge_copies, self._edges, span))]

    def feature_batches(self) -> Iterator[Rows]:
        rows = spans(self.count, max(BATCH_CELLS // self._features.shape[1], 1))
        return (self._features[span.start : span.stop] for span in rows)

    def working_bytes(self) -> int:
        return 12 * self.count + self._features.nbytes
