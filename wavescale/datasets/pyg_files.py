"""Parsing the raw files of PyG's named datasets into the very arrays that PyG makes of them.

Importing PyG takes several times as long as training on one of these graphs.
"""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

_MASKS = ("train_mask", "val_mask", "test_mask")
_PLANETOID_VALID = 500


class Arrays(dict[str, np.ndarray]):
    """Stands in for a `Data` object, whose absent attributes are None."""

    def __getattr__(self, key: str) -> np.ndarray | None:
        if key.startswith("_"):
            raise AttributeError(key)
        return self.get(key)

    @property
    def num_nodes(self) -> int:
        return len(self["x"])


def read_planetoid(paths: list[Path]) -> Arrays:
    """The test nodes' rows come apart from the others. CiteSeer has nodes in neither."""
    *pickles, index = paths
    _, test_x, other_x, train_y, test_y, other_y, neighbours = map(_unpickle, pickles)
    test = np.array(index.read_text().split(), np.int64)
    count = int(test.max()) + 1
    x, y = np.zeros((count, other_x.shape[1]), np.float32), np.zeros(count, np.int64)
    for nodes, features, one_hot in (
        (np.arange(len(other_y)), other_x, other_y),
        (test, test_x, test_y),
    ):
        x[nodes[_rows(features.indptr)], features.indices] = features.data
        y[nodes] = one_hot.argmax(1)
    src = np.repeat(list(neighbours), [len(each) for each in neighbours.values()])
    dst = np.array([node for each in neighbours.values() for node in each])
    train, masks = len(train_y), np.zeros((3, count), bool)
    masks[0, :train] = masks[1, train : train + _PLANETOID_VALID] = masks[2, test] = True
    by_target = _distinct(dst[src != dst], src[src != dst])[::-1]
    return Arrays(x=x, y=y, edge_index=by_target.copy(), **dict(zip(_MASKS, masks, strict=True)))


def read_geom_gcn(paths: list[Path], indexed: bool = False) -> Arrays:
    """Text with a header. If `indexed`, nodes are in any order and list the columns that are 1."""
    nodes, edges, *splits = paths
    lines = [line.split("\t") for line in nodes.read_text().split("\n")[1:-1]]
    ids, features, labels = zip(*lines, strict=True)
    y = np.array(labels, np.int64)
    if indexed:
        order = np.array(ids, np.int64)
        rows = np.repeat(order, [text.count(",") + 1 for text in features])
        columns = np.array(",".join(features).split(","), np.int64)
        x = np.zeros((order.max() + 1, columns.max() + 1), np.float32)
        x[rows, columns], y = 1, y[order.argsort()]
    else:
        x = np.loadtxt(features, np.float32, delimiter=",", ndmin=2)
    src, dst = np.loadtxt(edges, np.int64, skiprows=1, ndmin=2).T
    stored = [_load(path, _MASKS) for path in splits]
    masks = {key: np.stack([each[key] for each in stored], 1).astype(bool) for key in _MASKS}
    return Arrays(x=x, y=y, edge_index=_distinct(src, dst), **masks)


def read_heterophilous(paths: list[Path]) -> Arrays:
    keys = [f"{key}s" for key in _MASKS]
    raw = _load(paths[0], ("node_features", "node_labels", "edges", *keys))
    masks = {key: raw[f"{key}s"].T for key in _MASKS}
    edge_index = _both_ways(*raw["edges"].T)
    return Arrays(x=raw["node_features"], y=raw["node_labels"], edge_index=edge_index, **masks)


def read_sparse_npz(paths: list[Path]) -> Arrays:
    """Features and adjacency as compressed sparse rows. Positive features become 1."""
    keys = ("attr_data", "attr_indices", "attr_indptr", "attr_shape", "adj_indices", "adj_indptr")
    raw = _load(paths[0], (*keys, "labels"))
    x = np.zeros(raw["attr_shape"], np.float32)
    stored = _rows(raw["attr_indptr"]), raw["attr_indices"]
    np.add.at(x, stored, raw["attr_data"].astype(np.float32))
    x[stored] = np.where(x[stored] > 0, 1, x[stored])
    src, dst = _rows(raw["adj_indptr"]), raw["adj_indices"]
    edge_index = _both_ways(src[src != dst], dst[src != dst])
    return Arrays(x=x, y=raw["labels"].astype(np.int64), edge_index=edge_index)


def _load(path: Path, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.load(file) as arrays:
        return {key: arrays[key] for key in keys}


def _rows(offsets: np.ndarray) -> np.ndarray:
    """Each entry's row, in compressed sparse rows."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _distinct(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """int64 [2, pairs], ascending. Sorting is many times quicker than `np.unique`'s hashing."""
    if min(first.min(), second.min()) < 0 or max(first.max(), second.max()) >> 31:
        raise ValueError("an edge names no node")
    keys = np.sort(first.astype(np.int64) << 32 | second)
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])


def _both_ways(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    return _distinct(np.concatenate([src, dst]), np.concatenate([dst, src]))


class _SparseRows:
    """Takes the attributes of a pickled `scipy.sparse.csr_matrix`."""

    @property
    def shape(self) -> tuple[int, int]:
        return vars(self)["_shape"]


class _DataUnpickler(pickle.Unpickler):
    """Makes only the kinds of object that Planetoid's files hold, so that they can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "__builtin__.list": list,
            "collections.defaultdict": defaultdict,
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),  # Its state follows.
            "numpy.dtype": np.dtype,
            "numpy.ndarray": None,  # Only an argument of the above.
            "scipy.sparse.csr.csr_matrix": _SparseRows,
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"one of them asks for {module}.{name}")
        return allowed[f"{module}.{name}"]


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _DataUnpickler(file, encoding="latin1").load()
