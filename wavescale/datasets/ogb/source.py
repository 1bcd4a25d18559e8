"""A folder in OGB's raw layout as a source."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.threads import ordered_map
from wavescale.datasets.checks import Where, checked_features, checked_nodes
from wavescale.datasets.config import OGB_DATASETS, DataConfig, NamedConfig, OgbFolderConfig
from wavescale.datasets.downloads import dataset_root, fetch_folder
from wavescale.datasets.fingerprints import File, digest
from wavescale.datasets.fragments import Edges, Fragment
from wavescale.datasets.labels import labelled_rows, make_labels
from wavescale.datasets.ogb.layout import Relation, missing, read_layout, required_csv
from wavescale.datasets.ogb.matrices import Matrix, stream_bytes
from wavescale.datasets.source import GraphShape, Labels, Source
from wavescale.datasets.splits import SPLIT_NAMES, split_codes

OGB_URL = "https://snap.stanford.edu/ogb/data/nodeproppred"


def open_ogb(config: DataConfig, scratch: Path, memory: int) -> "OgbSource":
    if isinstance(config, NamedConfig):
        return OgbSource(_named_folder(config), config, scratch, memory)
    if not isinstance(config, OgbFolderConfig) or not config.path:
        raise UserError("data=ogb needs data.path=DIR, the folder that holds raw/ and split/.")
    return OgbSource(Path(config.path).expanduser().absolute(), config, scratch, memory)


def _named_folder(config: NamedConfig) -> Path:
    """Where ogb's loaders keep the dataset, or where its archive unpacks to."""
    root, archive = dataset_root(config), OGB_DATASETS[config.name].archive
    usual = config.name.replace("-", "_")
    for name in (usual, f"{usual}_pyg", f"{usual}_dgl", archive):
        if (root / name / "raw").is_dir():
            return root / name
    fetch_folder(f"{OGB_URL}/{archive}.zip", archive, root / usual)
    return root / usual


def _refuse_older_release(folder: Path, name: str) -> None:
    """Its scores would not compare with the leaderboard's. `data=ogb` takes any folder."""
    known, marks = OGB_DATASETS.get(name), sorted(folder.glob("RELEASE_v*.txt"))
    if known and marks and not (folder / f"RELEASE_v{known.release}.txt").exists():
        raise UserError(
            f"{folder} holds another release of {name} ({marks[-1].name}) than the leaderboard's, "
            f"v{known.release}. Move the folder away, so that the current one is downloaded, or "
            f"read it as it is with data=ogb data.path={folder}."
        )


class OgbSource(Source):
    """Several node types are merged, as in the graph of a run that has no schema."""

    def __init__(self, folder: Path, config: DataConfig, scratch: Path, memory: int) -> None:
        self.folder, self.config, self.scratch, self.memory = folder, config, scratch, memory
        self._known = known = OGB_DATASETS.get(config.name)
        self.name, self.duplicates = config.name if known else folder.name, config.duplicates
        _refuse_older_release(folder, config.name)
        self.layout = layout = read_layout(folder, scratch)
        from_edges = [relation.features for relation in layout.relations if relation.features]
        self._feature_files = [kind.features for kind in layout.types if kind.features] + from_edges
        self.normalize = config.normalize or ("standard" if from_edges else "none")
        if known and not self._feature_files:
            raise missing(f"The node-feat or edge-feat file of {folder / 'raw'}")
        self._splits = self._split_files()
        if layout.labels is None and (known or self._splits):
            raise missing(f"The node-label file of {folder / 'raw'}")

    @cached_property
    def shape(self) -> GraphShape:
        nodes = sum(kind.count for kind in self.layout.types)
        edges = sum(relation.count for relation in self.layout.relations)
        if len({matrix.width for matrix in self._feature_files}) > 1:
            raise UserError(f"The node types in {self.folder} must have features of one width.")
        width = self._feature_files[0].width if self._feature_files else 0
        return GraphShape(nodes, edges, width, weighted=False)

    def graph_fingerprint(self) -> str:
        return self._graph_digest

    @cached_property
    def _graph_digest(self) -> str:
        types, relations = self.layout.types, self.layout.relations
        files = [*(relation.ends for relation in relations), *self._feature_files]
        return digest(
            [(kind.count, kind.features is None) for kind in types],
            [(each.head.start, each.tail.start, each.count) for each in relations],
            list(ordered_map(lambda matrix: matrix.fingerprint(), files, len(files))),
        )

    def label_fingerprint(self) -> str:
        files = [self.layout.labels, *(part for split in self._splits for part in split)]
        settings = self.config.name, self.config.task, self.config.metric
        drawn = None if self._splits else ["by id", self.config.seed, self.config.snapshot]
        missing = [] if self.config.missing_labels is None else [self.config.missing_labels]
        return digest(settings, drawn, [each and each.fingerprint() for each in files], *missing)

    def files(self) -> list[File]:
        matrices = [*(relation.ends for relation in self.layout.relations), *self._feature_files]
        return [File.local(matrix.path) for matrix in matrices]

    def working_bytes(self) -> int:
        shape, averaged = self.shape, not all(kind.features for kind in self.layout.types)
        values = shape.nodes * shape.features
        means = averaged * min(self.memory // 5, 24 * values)
        return means + min(2 * stream_bytes(self.memory), 16 * (values + 2 * shape.edges))

    def edge_fragments(self, size: int) -> list[Fragment[Edges]]:
        relations = self.layout.relations
        stops = accumulate(relation.count for relation in relations)
        return [
            Fragment(range(stop - relation.count, stop), partial(self.edges_of, relation))
            for relation, stop in zip(relations, stops, strict=True)
        ]

    def edges_of(self, relation: Relation) -> Iterator[Edges]:
        ends = relation.ends
        for start, block in ends.exactly(relation.count, "edges", np.int64, self.memory):
            src, dst = (
                checked_nodes(column, kind.count, _rows(ends, start), kind.start)
                for column, kind in zip(block.T, (relation.head, relation.tail), strict=True)
            )
            yield Edges(src, dst, None)

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        files = [(kind, kind.features) for kind in self.layout.types if kind.features]
        if self._feature_files and len(files) < len(self.layout.types):
            from wavescale.datasets.ogb.means import NeighbourMeans

            means = NeighbourMeans(self.layout, self.shape, self.edges_of, self.features_of)
            read = partial(means.rows, size, self.scratch, self.memory)
            return [Fragment(range(self.shape.nodes), read)]
        return [
            Fragment(
                range(kind.start, kind.start + kind.count),
                partial(self.features_of, matrix, kind.count, "nodes"),
            )
            for kind, matrix in files
        ]

    def features_of(self, matrix: Matrix, rows: int, what: str) -> Iterator[np.ndarray]:
        for start, block in matrix.exactly(rows, what, np.float32, self.memory):
            yield checked_features(block, _rows(matrix, start), lambda column: str(column + 1))

    def labels(self) -> Labels | None:
        matrix, count, known = self.layout.labels, self.layout.types[0].count, self._known
        if matrix is None:
            return None
        pieces = [
            (start + (rows := np.flatnonzero(~np.isnan(block).all(axis=1))), block[rows])
            for start, block in matrix.exactly(count, "nodes", np.float64, self.memory)
        ]
        nodes, values = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        kept, values = labelled_rows(values, self.config)
        nodes = nodes[kept]
        splits = (
            np.stack([_codes(split, count) for split in self._splits]) if self._splits else None
        )
        if known is None:
            return make_labels(self.config, matrix.name, nodes, values, splits)
        classes = list(range(known.classes)) if known.classes else None
        if classes and not np.isin(values, classes).all():
            raise UserError(f"{matrix.name} has labels that are not 0 to {classes[-1]}.")
        metric = "accuracy" if classes else "rocauc"
        official: dict[str, Any] = {"metric": metric, "evaluator": self.name}
        return make_labels(
            self.config, matrix.name, nodes, values, splits, classes=classes, **official
        )

    def _split_files(self) -> list[list[Matrix]]:
        """The train, valid and test files of each split, in the order of their folders' names."""
        if self._known:
            folders = [self.folder / "split" / self._known.split]
        else:
            folders = sorted(path for path in self.folder.glob("split/[!.]*") if path.is_dir())
            if not folders and any(self.folder.glob("split/train.csv*")):
                folders = [self.folder / "split"]
        kind = self.layout.types[0].name
        return [
            [required_csv(folder / kind, part, 1) for part in SPLIT_NAMES.values()]
            for folder in folders
        ]


def _codes(split: list[Matrix], count: int) -> np.ndarray:
    members = [checked_nodes(part.read(np.int64)[:, 0], count, _rows(part, 0)) for part in split]
    return split_codes(count, members, str(Path(split[0].name).parent))


def _rows(matrix: Matrix, start: int) -> Where:
    return lambda row: f"Row {start + row + 1} of {matrix.name}"
