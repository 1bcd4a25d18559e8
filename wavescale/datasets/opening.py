"""From a config to its source. Each kind's libraries are imported only when it is chosen."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from wavescale.common.errors import UserError
from wavescale.datasets.config import (
    OGB_DATASETS,
    ColumnsConfig,
    DataConfig,
    NamedConfig,
    OgbFolderConfig,
    SyntheticConfig,
    TablesConfig,
)
from wavescale.datasets.source import Source
from wavescale.datasets.typed.links import GraphParts
from wavescale.executor import Executor

type _Tables = tuple[ColumnsConfig, Any, Any]


def open_source(
    config: DataConfig,
    scratch: Path,
    memory: int,
    encoding: dict[str, Any] | None = None,
    executor: Executor | None = None,
    snapshot: bool = True,
) -> Source:
    """The graph that `config` names, downloaded first if it is a named one that is absent.

    The source may keep files in `scratch` while it is in use, and sizes its buffers to a small
    share of `memory` bytes. `encoding` is that of the graph which a model was trained on.
    The workers of `executor` help to survey large tables. Without `snapshot`, labels and splits are
    read as for training even so.
    """
    config = replace(config, snapshot=snapshot and encoding is not None)
    if isinstance(config, SyntheticConfig):
        from wavescale.datasets.synthetic import SyntheticSource

        return SyntheticSource(config)
    if isinstance(config, TablesConfig):
        from wavescale.datasets.tables.folder import table_locations
        from wavescale.datasets.tables.opening import open_tables

        edges, nodes = table_locations(config)
        return open_tables(config, edges, nodes, scratch, memory, encoding, executor)
    if isinstance(config, OgbFolderConfig) or config.name in OGB_DATASETS:
        from wavescale.datasets.ogb.source import open_ogb
        from wavescale.datasets.typed.matching import TYPED

        folder = open_ogb(config, scratch, memory)
        if not folder.layout.types[0].name or (encoding is not None and TYPED not in encoding):
            return folder
        from wavescale.datasets.ogb.typed import with_types

        return with_types(folder, encoding)
    if isinstance(config, NamedConfig):
        from wavescale.datasets.named_pyg import open_pyg

        return open_pyg(config)
    raise UserError(f"data={config.name} has no files: from Python, pass the graph as `data`.")


def from_memory(
    graph: Any,
    config: DataConfig,
    scratch: Path,
    memory: int,
    encoding: dict[str, Any] | None = None,
    executor: Executor | None = None,
) -> Source:
    """A PyG `Data` or `HeteroData` object, or a pair `(edges, nodes)` of tables, as a source."""
    config = replace(config, snapshot=encoding is not None)
    if tables := _given_tables(graph, config):
        from wavescale.datasets.tables.opening import open_tables

        return open_tables(*tables, scratch, memory, encoding, executor)
    from torch_geometric.data import HeteroData

    from wavescale.datasets.hetero_data import from_hetero_data
    from wavescale.datasets.pyg import from_data

    for key in ("labels", "time_column"):
        if getattr(config, key, None):
            raise UserError(f"data.{key} is for tables: give a Data object its y and its masks.")
    if isinstance(graph, HeteroData):
        return from_hetero_data(graph, config, memory, encoding)
    return from_data(graph, config)


def open_parts(
    config: DataConfig, graph: Any, scratch: Path, memory: int, executor: Executor
) -> GraphParts:
    """The node types and the edges, without labels, of `graph` or else of what `config` names."""
    config = replace(config, reads_labels=False)
    if graph is None and isinstance(config, TablesConfig):
        from wavescale.datasets.tables.folder import table_locations

        edges, nodes = table_locations(config)
        tables: _Tables | None = config, edges, nodes
    else:
        tables = _given_tables(graph, config)
    if tables:
        from wavescale.datasets.tables.opening import table_parts

        return table_parts(*tables, scratch, memory, executor)
    if hasattr(graph, "edge_types"):
        from wavescale.datasets.hetero_data import hetero_parts

        return hetero_parts(graph, config)
    if graph is not None:
        return GraphParts.of_plain(from_memory(graph, config, scratch, memory))
    if not (isinstance(config, OgbFolderConfig) or config.name in OGB_DATASETS):
        return GraphParts.of_plain(open_source(config, scratch, memory))
    from wavescale.datasets.ogb.source import open_ogb
    from wavescale.datasets.ogb.typed import ogb_parts

    folder = open_ogb(config, scratch, memory)
    return ogb_parts(folder) if folder.layout.types[0].name else GraphParts.of_plain(folder)


def _given_tables(graph: Any, config: DataConfig) -> _Tables | None:
    """The config, the edges and the nodes, if `graph` is a pair of tables."""
    if not (isinstance(graph, tuple | list) and len(graph) == 2):
        return None
    from wavescale.datasets.tables.frames import arrow_tables

    columns = config if isinstance(config, ColumnsConfig) else ColumnsConfig(**vars(config))
    return columns, *arrow_tables(graph[0], graph[1], columns.id_column)
