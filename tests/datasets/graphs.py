"""Reading a source whole, and writing small folders in OGB's layout with plain libraries."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wavescale.datasets import Labels, open_source
from wavescale.datasets.config import TablesConfig

MEMORY = 2**30


class Whole(NamedTuple):
    edges: np.ndarray
    weights: np.ndarray | None
    features: np.ndarray
    labels: Labels | None
    ids: list | None


def read_whole(source, chunk=1000):
    shape = source.shape
    chunks, rows = list(source.edges(chunk)), list(source.features(chunk))
    assert all(len(each.src) == chunk for each in chunks[:-1])
    assert all(len(each) == chunk and each.dtype == np.float32 for each in rows[:-1])
    assert all(each.src.dtype == each.dst.dtype == np.int32 for each in chunks)
    edges = np.hstack([np.empty((2, 0), int), *(np.stack(each[:2]) for each in chunks)])
    weights = np.hstack([[], *(each.weight for each in chunks)]) if shape.weighted else None
    features = np.vstack(rows) if rows else np.empty((shape.nodes, 0))
    assert edges.shape == (2, shape.edges)
    assert features.shape == (shape.nodes, shape.features)
    ids = source.ids()
    return Whole(edges, weights, features, source.labels(), ids and ids.to_pylist())


def assert_same(got, expected):
    np.testing.assert_array_equal(got.edges, expected.edges)
    np.testing.assert_equal(got.weights, expected.weights)
    np.testing.assert_allclose(got.features, expected.features, atol=1e-6)
    np.testing.assert_equal(vars(got.labels), vars(expected.labels))
    assert got.ids == expected.ids


def open_tables(edges, nodes, encoding=None, memory=MEMORY, settings=None, **more):
    config = TablesConfig("tables", edges=str(edges), nodes=str(nodes), **(settings or {}), **more)
    return open_source(config, Path(edges).parent / "scratch", memory, encoding)


def write_csv(path, values, header=False, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(values).to_csv(path, header=header, index=False, **options)


def write_split(folder, nodes, random):
    parts = np.array_split(random.permutation(nodes), 3)
    for name, part in zip(("train", "valid", "test"), parts, strict=True):
        write_csv(folder / f"{name}.csv.gz", part)
    return parts


def write_plain(folder, split="time", nodes=60, edges=300, width=5, classes=4):
    """Like ogbn-arxiv. Returns the train, valid and test nodes."""
    random, raw = np.random.default_rng(0), folder / "raw"
    write_csv(raw / "edge.csv.gz", random.integers(nodes - 1, size=(edges, 2)))
    write_csv(raw / "num-node-list.csv.gz", [nodes])
    write_csv(raw / "num-edge-list.csv.gz", [edges])
    write_csv(raw / "node-label.csv.gz", random.integers(classes, size=nodes))
    if width:
        write_csv(raw / "node-feat.csv.gz", random.standard_normal((nodes, width), np.float32))
    return write_split(folder / "split" / split, nodes, random)


def write_proteins(folder, nodes=60, edges=300):
    random = np.random.default_rng(1)
    write_csv(folder / "raw/edge-feat.csv.gz", random.random((edges, 8)).round(3))
    parts = write_plain(folder, "species", nodes, edges, width=0)
    write_csv(folder / "raw/node-label.csv.gz", random.integers(2, size=(nodes, 112)))
    return parts


def write_papers(folder, nodes=90, edges=400, save=np.savez_compressed, order="C"):
    random, raw = np.random.default_rng(2), folder / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    save(
        raw / "data.npz",
        edge_index=np.asarray(random.integers(nodes, size=(2, edges)), order=order),
        node_feat=np.asarray(random.standard_normal((nodes, 6), np.float32), order=order),
        node_year=random.integers(2020, size=(nodes, 1)),
        num_nodes_list=[nodes],
        num_edges_list=[edges],
    )
    labels, labelled = np.full((nodes, 1), np.nan, np.float32), np.arange(1, nodes, 2)
    labels[labelled, 0] = random.integers(4, size=len(labelled))
    save(raw / "node-label.npz", node_label=labels)
    return write_split(folder / "split/time", labelled, random)


def write_mag(folder):
    random, raw = np.random.default_rng(3), folder / "raw"
    counts = {"author": 40, "field_of_study": 9, "institution": 7, "paper": 60}
    triplets = [
        ("author", "affiliated_with", "institution"),
        ("author", "writes", "paper"),
        ("paper", "cites", "paper"),
        ("paper", "has_topic", "field_of_study"),
    ]
    write_csv(raw / "num-node-dict.csv.gz", [counts], header=True)
    write_csv(raw / "triplet-type-list.csv.gz", triplets)
    for triplet in triplets:
        ends = random.integers([counts[triplet[0]] - 1, counts[triplet[2]] - 1], size=(90, 2))
        write_csv(raw / "relations" / "___".join(triplet) / "edge.csv.gz", ends)
        write_csv(raw / "relations" / "___".join(triplet) / "num-edge-list.csv.gz", [len(ends)])
    write_csv(raw / "node-feat/paper/node-feat.csv.gz", random.standard_normal((60, 5)).round(6))
    write_csv(raw / "node-label/paper/node-label.csv.gz", random.integers(4, size=60))
    only_papers = [{name: name == "paper" for name in counts}]
    write_csv(raw / "nodetype-has-label.csv.gz", only_papers, header=True)
    write_csv(folder / "split/time/nodetype-has-split.csv.gz", only_papers, header=True)
    return write_split(folder / "split/time/paper", 60, random)


OGB_FIXTURES = {
    "ogbn-arxiv": write_plain,
    "ogbn-products": lambda folder: write_plain(folder, "sales_ranking"),
    "ogbn-papers100M": write_papers,
    "ogbn-proteins": write_proteins,
    "ogbn-mag": write_mag,
}


def write_named(name, root):
    """A small stand-in for that OGB dataset, where `data.root=root` finds it."""
    folder = root / name.replace("-", "_")
    return folder, OGB_FIXTURES[name](folder)
