"""The vectors: against plain algebra, and the same however the work is cut."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from tests.embedding.graphs import (
    adjacency,
    balanced,
    communities,
    dense_similarities,
    embed,
    vectors,
)
from tests.typed.shop import ids_of, shop
from wavescale.common import memory, resources
from wavescale.embedding import pipeline
from wavescale.embedding.noise import noise
from wavescale.jobs.commands import embed as command
from wavescale.partitioning import build_store, plan
from wavescale.partitioning.propagation import Propagation


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(plan, "VALUES_PER_PIECE", (256, 256))
    monkeypatch.setattr(pipeline, "_VALUES_AT_ONCE", 100)


def similarities(table):
    return vectors(table) @ vectors(table).T


@pytest.mark.parametrize(
    ("features", "weighted", "parts", "detail"),
    [(0, False, 1, 0), (0, True, 4, 1), (5, True, 4, 0.4)],
)
def test_equals_dense_algebra(tmp_path, small_pieces, features, weighted, parts, detail):
    edges, nodes = communities(features=features, weighted=weighted)
    table = embed(tmp_path, (edges, nodes), f"partition.parts={parts}", seed=3, detail=detail)
    matrix = adjacency(len(nodes), *(column.to_numpy() for column in edges.columns))
    x = balanced(np.array(nodes["x"].to_pylist())) if features else None
    np.testing.assert_allclose(
        similarities(table), dense_similarities(matrix, x, 8, 3, detail), atol=2e-3
    )
    assert table["id"].to_pylist() == list(range(len(nodes)))
    assert table.schema.names == ["id", "embedding"]
    assert table["embedding"].type == pa.list_(pa.float32(), 8)
    np.testing.assert_allclose(np.linalg.norm(vectors(table)[-2:], axis=1), bool(features), 1e-6)


def test_typed_graph_equals_dense_algebra(tmp_path, small_pieces):
    edges, nodes = graph = shop(90)
    table, kinds = embed(tmp_path, graph), ["brand", "device", "item", "user"]
    names = [(kind, each) for kind in kinds for each in ids_of(graph, kind)]
    assert list(zip(table["type"].to_pylist(), table["id"].to_pylist(), strict=True)) == names
    listed = [
        (names.index((head, row["src"])), names.index((tail, row["dst"])), row.get("weight", 1))
        for (head, _, tail), own in edges.items()
        for row in own.to_pylist()
    ]
    features = [
        balanced(np.array(nodes[kind]["v"].to_pylist()))
        if kind in nodes
        else np.zeros((len(ids_of(graph, kind)), 0))
        for kind in kinds
    ]
    matrix = adjacency(len(names), *map(np.array, zip(*listed, strict=True)))
    expected = dense_similarities(matrix, block_diag(*features), 8)
    np.testing.assert_allclose(similarities(table), expected, atol=2e-3)


def test_neither_memory_nor_threads_change_a_bit(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "VALUES_PER_PIECE", (1 << 14, 1 << 14))
    # Building a store sets more aside than so small a budget.
    monkeypatch.setattr(command, "build_store", with_default_memory)
    widths, keep = [], Propagation.keep

    def noted(self, columns, responses):
        widths[-1] = max(widths[-1], len(columns))
        keep(self, columns, responses)

    def run(threads, *words):
        widths.append(0)
        monkeypatch.setattr(resources, "_cores_at_start", lambda: threads)
        resources.set_threads(threads)
        with threadpool_limits(threads, "blas"):
            return embed(tmp_path, graph, "partition.parts=2", *words, dimensions=48)

    monkeypatch.setattr(Propagation, "keep", noted)
    graph, before = communities(20_000, features=3), (pa.cpu_count(), torch.get_num_threads())
    try:
        first, *others = run(1), run(3), run(1, f"memory={memory._PROCESS_BYTES // 10**6 + 8}MB")
    finally:
        pa.set_cpu_count(before[0])
        torch.set_num_threads(before[1])
    assert widths[2] < widths[0]
    assert all(first.equals(other) for other in others)


def with_default_memory(source, config, *rest):
    return build_store(source, replace(config, memory=None), *rest)


def test_seeds_differ_and_both_find_the_communities(tmp_path):
    edges, nodes = communities()
    tables = [embed(tmp_path, (edges, None), seed=seed) for seed in (0, 1)]
    assert not tables[0].equals(tables[1])
    for table in tables:
        label = nodes["label"].to_numpy()[table["id"].to_numpy()]
        centres = np.stack([vectors(table)[label == each].mean(0) for each in range(3)])
        assert ((vectors(table) @ centres.T).argmax(1) == label).mean() > 0.9


def test_noise_follows_from_its_place():
    whole, rows = noise(0, np.arange(20_000), range(16)), np.array([19_999, 7, 0], np.int32)
    np.testing.assert_array_equal(noise(0, rows, range(3, 9)), whole[rows, 3:9])
    columns = np.hstack([whole[1:], whole[:-1], noise(1, np.arange(1, 20_000), range(16))])
    np.testing.assert_allclose(3 * columns.T @ columns / len(columns), np.eye(48), atol=0.04)


@pytest.mark.parametrize(
    "pairs", [[(0, 0)], [(0, 1)], [(0, 1), (1, 2), (2, 0)], [(0, 1), (2, 3), (3, 4), (5, 5)]]
)
@pytest.mark.parametrize("feature", [None, "constant", "varied"])
def test_fewer_nodes_than_dimensions(tmp_path, pairs, feature):
    src, dst = np.array(pairs).T
    ids = np.arange(np.max(pairs) + 1)
    x = {"x": [[0.1, 7.0 + each * (feature == "varied")] for each in ids]} if feature else {}
    graph = pa.table({"src": src, "dst": dst}), pa.table({"id": ids} | x)
    lengths = np.linalg.norm(vectors(embed(tmp_path, graph, dimensions=128)), axis=1)
    assert len(lengths) == len(ids) and set(lengths.round(4)) <= {0, 1}
    assert lengths[src[src != dst]].all()
