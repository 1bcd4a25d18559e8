"""Which files an OGB folder has. A graph of one type is the simplest case of one with several."""

import gzip
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavescale.common.errors import UserError
from wavescale.datasets.checks import check_node_count
from wavescale.datasets.ogb.matrices import CsvMatrix, Matrix, NpzMatrix


@dataclass(frozen=True)
class NodeType:
    name: str
    start: int
    """The number that its node 0 has in the whole graph."""
    count: int
    features: Matrix | None


@dataclass(frozen=True)
class Relation:
    head: NodeType
    tail: NodeType
    count: int
    ends: Matrix
    features: Matrix | None = None
    name: str = ""


@dataclass(frozen=True)
class Layout:
    types: list[NodeType]
    """The type that has the labels comes first, so that its nodes keep their numbers."""
    relations: list[Relation]
    labels: Matrix | None


def read_layout(folder: Path, scratch: Path) -> Layout:
    raw = folder / "raw"
    if not raw.is_dir():
        raise UserError(f"{raw} is missing: data.path must be the folder that holds raw/.")
    if (raw / "data.npz").exists():
        layout = _binary(raw, scratch)
    else:
        layout = _typed(raw) if (raw / "num-node-dict.csv.gz").exists() else _plain(raw)
    check_node_count(sum(kind.count for kind in layout.types), str(folder))
    return layout


def optional_csv(folder: Path, stem: str, width: int | None = None) -> CsvMatrix | None:
    paths = (folder / f"{stem}{suffix}" for suffix in (".csv.gz", ".csv"))
    return next((CsvMatrix(path, width) for path in paths if path.is_file()), None)


def required_csv(folder: Path, stem: str, width: int) -> CsvMatrix:
    if (matrix := optional_csv(folder, stem, width)) is None:
        raise missing(folder / f"{stem}.csv.gz")
    return matrix


def missing(what: object) -> UserError:
    return UserError(f"{what} is missing. Restore it, or unpack or download the dataset again.")


def _count(matrix: Matrix) -> int:
    counts = matrix.read(np.int64).ravel()
    if len(counts) != 1:
        raise UserError(f"{matrix.name} lists {len(counts):,} graphs; it must list exactly one.")
    return int(counts[0])


def _plain(raw: Path) -> Layout:
    ends = required_csv(raw, "edge", 2)
    nodes, edges = (_count(required_csv(raw, f"num-{of}-list", 1)) for of in ("node", "edge"))
    kind = NodeType("", 0, nodes, optional_csv(raw, "node-feat"))
    edge_features = None if kind.features else optional_csv(raw, "edge-feat")
    relation = Relation(kind, kind, edges, ends, edge_features)
    return Layout([kind], [relation], optional_csv(raw, "node-label"))


def _binary(raw: Path, scratch: Path) -> Layout:
    data, labels = raw / "data.npz", raw / "node-label.npz"
    ends = NpzMatrix(data, "edge_index", scratch, transposed=True)
    if ends.width != 2:
        raise UserError(f"{ends.name} must have the shape 2 × edges.")
    with zipfile.ZipFile(data) as npz:
        present = [name for name in ("node_feat", "edge_feat") if f"{name}.npy" in npz.namelist()]
    features = {name: NpzMatrix(data, name, scratch) for name in present[:1]}
    nodes = _count(NpzMatrix(data, "num_nodes_list", scratch))
    kind = NodeType("", 0, nodes, features.get("node_feat"))
    relation = Relation(kind, kind, ends.rows, ends, features.get("edge_feat"))
    label_matrix = NpzMatrix(labels, "node_label", scratch) if labels.exists() else None
    return Layout([kind], [relation], label_matrix)


def _typed(raw: Path) -> Layout:
    path = raw / "num-node-dict.csv.gz"
    try:
        names, numbers = _cells(path)
        counts = dict(zip(names, map(int, numbers), strict=True))
    except ValueError as error:
        raise UserError(f"{path} must have a row of types and a row of counts: {error}") from error
    labels = {name: optional_csv(raw / "node-label" / name, "node-label") for name in counts}
    if sum(matrix is not None for matrix in labels.values()) > 1:
        raise UserError(f"{raw / 'node-label'} has labels for several node types: keep one.")
    types: dict[str, NodeType] = {}
    for name in sorted(counts, key=lambda name: (labels[name] is None, name)):
        start = sum(kind.count for kind in types.values())
        features = optional_csv(raw / "node-feat" / name, "node-feat")
        types[name] = NodeType(name, start, counts[name], features)
    relations = []
    for triplet in sorted(_cells(path := raw / "triplet-type-list.csv.gz")):
        if len(triplet) != 3 or not {triplet[0], triplet[2]} <= set(types):
            raise UserError(f"{path} lists {','.join(triplet)}, not head,relation,tail.")
        folder = raw / "relations" / "___".join(triplet)
        ends, count = required_csv(folder, "edge", 2), required_csv(folder, "num-edge-list", 1)
        head, name, tail = triplet
        relations.append(Relation(types[head], types[tail], _count(count), ends, name=name))
    return Layout(list(types.values()), relations, labels[next(iter(types))])


def _cells(path: Path) -> list[list[str]]:
    try:
        return [line.split(",") for line in gzip.decompress(path.read_bytes()).decode().split()]
    except FileNotFoundError:
        raise missing(path) from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(f"{path} cannot be read ({error}). Get it again.") from error
