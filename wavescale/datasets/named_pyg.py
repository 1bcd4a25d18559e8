"""The named datasets of PyG: where their raw files are, and reading them."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from wavescale.common.errors import UserError
from wavescale.datasets.config import PYG_DATASETS, NamedConfig
from wavescale.datasets.downloads import dataset_root, fetch_file
from wavescale.datasets.pyg import DataSource


def open_pyg(config: NamedConfig) -> DataSource:
    """Parse the dataset's raw files afresh: PyG's `processed/` cache is an unchecked pickle."""
    from torch_geometric import datasets

    known = PYG_DATASETS[config.name]
    root = dataset_root(config)
    arguments = [str(root), known.name] if known.name else [str(root / config.name)]

    class Unprocessed(getattr(datasets, known.loader)):  # type: ignore[misc]
        """Keeps what `process` parses, and reads and writes nothing under `processed/`."""

        def _download(self) -> None:
            for path in map(Path, self.raw_paths):
                if not path.exists():
                    fetch_file(address(self, path.name), path)

        def _process(self) -> None:
            try:
                self.process()
            except _PARSING_ERRORS as error:
                raise UserError(
                    f"The files in {self.raw_dir} are damaged ({error}). Delete that folder to "
                    "download them again."
                ) from error

        def save(self, graphs: list[Any], path: str) -> None:
            (self.graph,) = graphs

        def load(self, path: str) -> None:
            pass

    return DataSource(Unprocessed(*arguments).graph, config, known.normalize, known.metric)


_PARSING_ERRORS = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    ValueError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
)


def address(dataset: Any, file: str) -> str:
    """Where PyG gets one of the dataset's raw files. Its own download accepts a truncated one."""
    base = getattr(dataset, "processed_url", None) or dataset.url
    if "{}" in base:
        return base.format(dataset.name)
    if file.startswith("out1_"):
        return f"{base}/new_data/{getattr(dataset, 'name', 'film')}/{file}"
    return f"{base}/splits/{file}" if "_split_" in file else f"{base.rstrip('/')}/{file}"
