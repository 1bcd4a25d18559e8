"""The named datasets of PyG: where their raw files are, on the web and in PyG's folders."""

import pickle
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wavescale.common.errors import UserError
from wavescale.datasets import pyg_files
from wavescale.datasets.config import PYG_DATASETS, NamedConfig
from wavescale.datasets.downloads import dataset_root, fetch_file
from wavescale.datasets.pyg import DataSource

_PLANETOID = "https://github.com/kimiyoung/planetoid/raw/master/data"
_GEOM_GCN = "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn"
_WIKIPEDIA_COMMIT = "f1fc0d14b3b019c562737240d06ec83b07d16a8f"
_BENCHMARK = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
_HETEROPHILOUS = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
_CITATIONS = "https://github.com/abojchevski/graph2gauss/raw/master/data"
_PARSING_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
)


class _RawFiles(NamedTuple):
    folder: str
    """Under the root; the files are in its `raw/`."""
    addresses: list[str]
    read: Callable[[list[Path]], pyg_files.Arrays]


def open_pyg(config: NamedConfig) -> DataSource:
    """Parse the dataset's raw files afresh: PyG's `processed/` cache is an unchecked pickle."""
    known, raw = PYG_DATASETS[config.name], _raw_files(config.name)
    folder = dataset_root(config) / raw.folder / "raw"
    paths = [folder / address.rpartition("/")[2] for address in raw.addresses]
    for address, path in zip(raw.addresses, paths, strict=True):
        if not path.exists():
            fetch_file(address, path)
    try:
        graph = raw.read(paths)
    except _PARSING_ERRORS as error:
        raise UserError(
            f"The files in {folder} are damaged ({error}). Delete that folder to download them "
            "again."
        ) from error
    return DataSource(graph, config, known.normalize, known.metric)


def _raw_files(dataset: str) -> _RawFiles:
    loader, name = PYG_DATASETS[dataset].loader, PYG_DATASETS[dataset].name or dataset
    match loader:
        case "Planetoid":
            parts = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
            addresses = [f"{_PLANETOID}/ind.{name.lower()}.{part}" for part in parts]
            return _RawFiles(name, addresses, pyg_files.read_planetoid)
        case "WebKB":
            return _RawFiles(name, _geom_gcn(name, "master"), pyg_files.read_geom_gcn)
        case "Actor":
            read = partial(pyg_files.read_geom_gcn, indexed=True)
            return _RawFiles(name, _geom_gcn("film", "master"), read)
        case "WikipediaNetwork":
            addresses = _geom_gcn(name, _WIKIPEDIA_COMMIT)
            return _RawFiles(f"{name}/geom_gcn", addresses, pyg_files.read_geom_gcn)
        case "HeterophilousGraphDataset":
            return _RawFiles(name, [f"{_HETEROPHILOUS}/{name}.npz"], pyg_files.read_heterophilous)
        case "Amazon":
            folder, address = name.capitalize(), f"{_BENCHMARK}/amazon_electronics_{name}.npz"
        case "Coauthor":
            folder = "CS" if name == "cs" else "Physics"
            address = f"{_BENCHMARK}/ms_academic_{name[:3]}.npz"
        case _:
            folder, address = name, f"{_CITATIONS}/{name}.npz"
    return _RawFiles(folder, [address], pyg_files.read_sparse_npz)


def _geom_gcn(name: str, revision: str) -> list[str]:
    tables = ("node_feature_label", "graph_edges")
    files = [f"new_data/{name}/out1_{table}.txt" for table in tables]
    files += [f"splits/{name}_split_0.6_0.2_{split}.npz" for split in range(10)]
    return [f"{_GEOM_GCN}/{revision}/{file}" for file in files]
