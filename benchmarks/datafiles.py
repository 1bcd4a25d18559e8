"""Writes a generated graph in the forms that real ones come in.

python -m benchmarks.datafiles csv products 0.25 DIR
"""

import argparse
import io
import subprocess
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal import isal_zlib
from pyarrow import csv

from wavescale.common.threads import ordered_map, read_ahead
from wavescale.datasets import Source
from wavescale.datasets.config import SyntheticConfig
from wavescale.datasets.splits import SPLIT_NAMES
from wavescale.datasets.synthetic import SyntheticSource

EDGE_CHUNK = 2**20
ROW_CHUNK = 2**14
AHEAD = 16
PARTS = 32
WARM_UP_SCALES = {"products": 0.07, "papers100M": 0.0025}
"""Large enough that precompute compiles the kernels that it uses at full size."""


def generated(shape: str, scale: float) -> SyntheticSource:
    return SyntheticSource(SyntheticConfig("synthetic", shape=shape, scale=scale))


def write_csv_gz(path: Path, chunks: Iterable[np.ndarray]) -> None:
    """Headerless rows in one gzip member, as OGB's are: several could be inflated side by side."""

    def text(chunk: np.ndarray) -> bytes:
        columns = list(np.ascontiguousarray(chunk.reshape(len(chunk), -1).T))
        table = pa.table(columns, names=list(map(str, range(len(columns)))))
        buffer = io.BytesIO()
        csv.write_csv(table, buffer, csv.WriteOptions(include_header=False))
        return buffer.getvalue()

    path.parent.mkdir(parents=True, exist_ok=True)
    packer = isal_zlib.compressobj(wbits=31)
    with path.open("wb") as file:
        for block in ordered_map(text, filter(len, chunks), AHEAD):
            file.write(packer.compress(block))
        file.write(packer.flush())


def write_ogb_csv(source: Source, folder: Path) -> None:
    """The layout of ogbn-arxiv and ogbn-products."""
    raw, shape = folder / "raw", source.shape
    edges = (np.stack(chunk[:2], axis=1) for chunk in source.edges(EDGE_CHUNK))
    write_csv_gz(raw / "edge.csv.gz", edges)
    write_csv_gz(raw / "node-feat.csv.gz", source.features(ROW_CHUNK))
    write_csv_gz(raw / "num-node-list.csv.gz", [np.array([shape.nodes])])
    write_csv_gz(raw / "num-edge-list.csv.gz", [np.array([shape.edges])])
    write_csv_gz(raw / "node-label.csv.gz", [_label_column(source)])
    _write_split(source, folder)


def write_ogb_npz(source: Source, folder: Path) -> None:
    """The layout of ogbn-papers100M: deflated, with int64 edges and NaN for no label."""
    raw, shape = folder / "raw", source.shape
    raw.mkdir(parents=True, exist_ok=True)
    ends = (chunk[end].astype(np.int64) for end in (0, 1) for chunk in source.edges(EDGE_CHUNK))
    with (
        # The same format several times faster; level 1 is one that both libraries have.
        mock.patch.object(zipfile, "zlib", isal_zlib),
        zipfile.ZipFile(raw / "data.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as npz,
    ):
        _write_member(npz, "edge_index", "<i8", (2, shape.edges), ends)
        rows = source.features(ROW_CHUNK)
        _write_member(npz, "node_feat", "<f4", (shape.nodes, shape.features), rows)
        _write_member(npz, "num_nodes_list", "<i8", (1,), [np.array([shape.nodes])])
        _write_member(npz, "num_edges_list", "<i8", (1,), [np.array([shape.edges])])
    np.savez_compressed(raw / "node-label.npz", node_label=_label_column(source))
    _write_split(source, folder)


def write_tables(source: Source, folder: Path) -> None:
    """`edges.parquet` and `nodes.parquet`, with string ids and a column for each feature."""
    folder.mkdir(parents=True, exist_ok=True)
    ids = string_ids(source.shape.nodes)
    edges = (
        pa.table({"src": ids.take(chunk.src), "dst": ids.take(chunk.dst)})
        for chunk in source.edges(EDGE_CHUNK)
    )
    _write_parquet(folder / "edges.parquet", edges)
    _write_parquet(folder / "nodes.parquet", _node_tables(source, ids))


def write_parts(source: Source, folder: Path) -> None:
    """The same tables as the folders `edges` and `nodes`, of Parquet files as Spark leaves them."""
    shape, ids = source.shape, string_ids(source.shape.nodes)
    edges = (
        pa.table({"src": ids.take(chunk.src), "dst": ids.take(chunk.dst)})
        for chunk in source.edges(-(-shape.edges // PARTS))
    )
    nodes = _node_tables(source, ids, -(-shape.nodes // PARTS))
    for name, tables in (("edges", edges), ("nodes", nodes)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index, table in enumerate(read_ahead(tables)):
            path = folder / name / f"part-{index:05}.parquet"
            pq.write_table(table, path, use_dictionary=False)


def string_ids(count: int) -> pa.Array:
    """Ten characters each, like a shop's product codes."""
    digits = pa.array(np.arange(count) * 2_654_435_761 % 10**9).cast(pa.string())
    return pc.binary_join_element_wise("B", pc.utf8_lpad(digits, 9, "0"), "")


WRITERS = {"csv": write_ogb_csv, "npz": write_ogb_npz, "tables": write_tables, "parts": write_parts}


def cached_files(kind: str, shape: str, scale: float, root: Path) -> Path:
    """The folder under `root` with that graph as one of the `WRITERS`, written if absent."""
    folder = root / f"{shape}-{scale:g}-{kind}"
    if not folder.exists():
        draft = root / f"{folder.name}.draft"
        WRITERS[kind](generated(shape, scale), draft)
        draft.rename(folder)
    return folder


def in_page_cache(folder: Path) -> Path:
    """Read a graph's files once, so that every run finds them in memory."""
    subprocess.run(["cat", *folder.glob("*/*.*")], stdout=subprocess.DEVNULL, check=True)
    return folder


def _label_column(source: Source) -> np.ndarray:
    labels = source.labels()
    column = np.full((source.shape.nodes, 1), np.nan, np.float32)
    column[labels.nodes, 0] = labels.values
    return column


def _write_split(source: Source, folder: Path) -> None:
    labels = source.labels()
    for code, name in SPLIT_NAMES.items():
        path = folder / "split" / "random" / f"{name}.csv.gz"
        write_csv_gz(path, [labels.nodes[labels.splits[0] == code]])


def _write_member(
    npz: zipfile.ZipFile, name: str, dtype: str, shape: tuple, chunks: Iterable[np.ndarray]
) -> None:
    with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        for chunk in read_ahead(chunks):
            member.write(chunk.data)


def _node_tables(source: Source, ids: pa.Array, rows: int = 2**20) -> Iterator[pa.Table]:
    """By default in pyarrow's and pandas' row groups."""
    labels = source.labels()
    classes = pa.array(_label_column(source)[:, 0], from_pandas=True).cast(pa.int64())
    codes = np.zeros(len(ids), np.int8)
    codes[labels.nodes] = labels.splits[0]
    known = pa.table(
        {"id": ids, "label": classes, "split": pa.array([None, *SPLIT_NAMES.values()]).take(codes)}
    )
    start = 0
    for features in source.features(rows):
        table = known.slice(start, len(features))
        for index, column in enumerate(np.ascontiguousarray(features.T)):
            table = table.append_column(f"f{index}", pa.array(column))
        yield table
        start += len(features)


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in read_ahead(tables):
            writer.write_table(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("shape")
    parser.add_argument("scale", type=float)
    parser.add_argument("root", type=Path)
    print(cached_files(**vars(parser.parse_args())))
