"""PyG's `Data` objects as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.common.spans import spans
from wavescale.datasets.checks import (
    check_node_count,
    checked_features,
    checked_nodes,
    checked_weights,
)
from wavescale.datasets.config import DataConfig
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.fragments import Edges
from wavescale.datasets.labels import labelled_rows, labels_digest, make_labels
from wavescale.datasets.source import GraphShape, Labels, RandomAccessSource
from wavescale.datasets.sparse_rows import Csr, Rows, held_bytes, to_dense
from wavescale.datasets.splits import split_codes
from wavescale.datasets.spread import WIDEST_CHECKED, float16_blurs, sampled_rows

_DENSIFIED_CELLS = 1 << 24
"""A sparse `x` up to this size is made dense, which gives it the fingerprint of a dense one."""
_SPARSE_BATCH_ROWS = 1 << 13


class DataSource(RandomAccessSource):
    """The arrays of a `Data` object, shared with it where their type allows."""

    def __init__(
        self, data: Any, config: DataConfig, normalize: str = "none", metric: str | None = None
    ) -> None:
        self.name, self.duplicates = config.name, config.duplicates
        self.normalize = config.normalize or normalize
        count = data.num_nodes or 0
        check_node_count(count, "The graph")
        self._edges = listed_edges(data, count, count)
        for unused in {"edge_attr", "weight"} & set(data.keys()) if self._edges[2] is None else ():
            log.info("%s is not used; set edge_weight to weigh the edges", unused)
        self._x = _features(data, count)
        self._labels = _labels(data, config, count, metric) if config.reads_labels else None

    @property
    def shape(self) -> GraphShape:
        src, _, weight = self._edges
        return GraphShape(self._x.shape[0], len(src), self._x.shape[1], weight is not None)

    def graph_fingerprint(self) -> str:
        x = self._x
        values = [x] if isinstance(x, np.ndarray) else [x.shape, x.indptr, x.indices, x.data]
        return digest(*self._edges, *values)

    def label_fingerprint(self) -> str:
        return labels_digest(self._labels)

    def needs_float32(self) -> bool:
        x, standard = self._x, self.normalize == "standard"
        if self.normalize == "row" or not 0 < x.shape[1] <= WIDEST_CHECKED:
            return False
        peaks = np.maximum(to_dense(x.max(0)), -to_dense(x.min(0))) if standard else None
        return float16_blurs(to_dense(x[sampled_rows(*x.shape)]), peaks, x.shape[0])

    def working_bytes(self) -> int:
        return sum(held_bytes(array) for array in (*self._edges, self._x) if array is not None)

    def edge_range(self, start: int, stop: int) -> Edges:
        src, dst, weight = (None if a is None else a[start:stop].copy() for a in self._edges)
        assert src is not None and dst is not None
        return Edges(src, dst, weight)

    def feature_block(self, nodes: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        return to_dense(self._x[nodes, columns])

    def feature_batches(self) -> Iterator[Rows]:
        if isinstance(x := self._x, np.ndarray):
            return super().feature_batches()
        return (x[span.start : span.stop].copy() for span in spans(x.shape[0], _SPARSE_BATCH_ROWS))

    def labels(self) -> Labels | None:
        return self._labels


def from_data(data: Any, config: DataConfig) -> DataSource:
    from torch_geometric.data import Data

    if not isinstance(data, Data):
        raise UserError(
            f"A {type(data).__name__} is not a graph that can be read. Pass a PyG Data or "
            "HeteroData object, such as dataset[0], or Arrow tables (edges, nodes)."
        )
    return DataSource(data, config)


def _array(values: Any) -> np.ndarray:
    import torch

    tensor = torch.as_tensor(values).detach().cpu().to_dense()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def attribute_rows(data: Any, key: str, count: int) -> np.ndarray:
    """The attribute `key` as [count, columns]."""
    values = _array(data[key])
    if values.ndim not in (1, 2) or len(values) != count:
        raise UserError(
            f"{key} has the shape {list(values.shape)}, but must have {count:,} rows and at most "
            "two dimensions."
        )
    return values[:, None] if values.ndim == 1 else values


def _features(data: Any, count: int) -> Rows:
    if data.x is None:
        return np.empty((count, 0), np.float32)
    if (x := _sparse(data.x, count)) is None:
        return checked_features(attribute_rows(data, "x", count), lambda row: f"Row {row} of x")
    for entry in np.flatnonzero(~np.isfinite(x.data))[:1]:
        row = int(np.searchsorted(x.indptr, entry, "right")) - 1
        checked_features(x[[row]].toarray(), f"Row {row} of x".format)
    return x if count * x.shape[1] > _DENSIFIED_CELLS else x.toarray()


def _sparse(x: Any, count: int) -> Csr | None:
    """A sparse tensor or SciPy matrix with `count` rows, as a float32 copy; None for all else."""
    if hasattr(x, "tocoo"):
        x = x.tocoo()
        values, places = x.data, x.coords
    elif "sparse" in str(getattr(x, "layout", "")) and not x.dense_dim():
        x = x.detach().cpu().to_sparse_coo().coalesce()
        values, places = _array(x.values()), tuple(x.indices().numpy())
    else:
        return None
    if len(x.shape) != 2 or x.shape[0] != count:
        raise UserError(f"x has the shape {list(x.shape)}, but must be [{count:,}, features].")
    from scipy.sparse import csr_array

    with np.errstate(over="ignore"):
        matrix = csr_array((values.astype(np.float32), places), tuple(x.shape))
    matrix.eliminate_zeros()
    return matrix


def listed_edges(data: Any, sources: int, targets: int) -> Edges:
    """Those of a `Data` object or of one edge type, between that many nodes."""
    if "edge_index" not in data and "adj_t" in data:
        data = _with_edge_index(data)
    ends = _array(data.edge_index) if "edge_index" in data else None
    if ends is not None and not ends.size:
        ends = np.empty((2, 0), np.int64)
    if ends is None or ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
        found = "none" if ends is None else f"one of {ends.dtype} with the shape {list(ends.shape)}"
        raise UserError(
            f"The graph needs an edge_index of integers with the shape [2, edges], but has {found}."
        )

    def where(row: int) -> str:
        return f"Edge {row} of edge_index"

    src, dst = checked_nodes(ends[0], sources, where), checked_nodes(ends[1], targets, where)
    # from_networkx keeps the name that NetworkX gives the weights.
    by_networkx = "weight" in data and len(data.weight) == len(src) != sources
    key = "edge_weight" if "edge_weight" in data else "weight" if by_networkx else None
    if key is None:
        return Edges(src, dst, None)
    weight = attribute_rows(data, key, len(src))
    if weight.shape[1] != 1:
        raise UserError(f"{key} must hold one number for each edge.")
    return Edges(src, dst, checked_weights(weight[:, 0], where))


def _with_edge_index(data: Any) -> Any:
    """Undoes ToSparseTensor, which transposes."""
    from torch_geometric.data import Data
    from torch_geometric.utils import to_edge_index

    ends, values = to_edge_index(data.adj_t)
    weighted = values is not None and values.ndim == 1 and bool((values != 1).any())
    return Data(edge_index=ends.flip(0), edge_weight=values if weighted else None)


def _labels(data: Any, config: DataConfig, count: int, metric: str | None) -> Labels | None:
    if data.y is None:
        return None
    nodes, values = labelled_rows(attribute_rows(data, "y", count), config)
    splits = _splits(data, count)
    return make_labels(config, "the graph", nodes, values, splits, metric=metric)


def _splits(data: Any, count: int) -> np.ndarray | None:
    keys = ("train_mask", "valid_mask" if "valid_mask" in data else "val_mask", "test_mask")
    if not any(key in data for key in keys):
        return None
    masks = [
        attribute_rows(data, key, count) if key in data else np.zeros((count, 1)) for key in keys
    ]
    if len({mask.shape[1] for mask in masks} - {1}) > 1 or any(m.max() > 1 for m in masks):
        raise UserError(f"{', '.join(keys)} must be boolean, with one column for each split.")
    # A mask of one column, such as WikiCS's test mask, serves every split.
    columns = zip(*(mask.T for mask in np.broadcast_arrays(*masks)), strict=True)
    return np.stack(
        [split_codes(count, [np.flatnonzero(m) for m in each], "the graph") for each in columns]
    )
