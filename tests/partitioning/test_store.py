"""Reading a store, choosing its rows, and growing it."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

from tests import reference
from tests.partitioning import graphs
from tests.partitioning.graphs import random_graph
from wavescale.common.errors import UserError
from wavescale.datasets.tables.ids import IdLookup
from wavescale.executor import InProcess
from wavescale.filters import BankConfig, Operator, hop
from wavescale.partitioning import add_channels, cover_nodes, missing_rows
from wavescale.store import describe_store, open_store

EXACT = BankConfig(dtype="float32")
NAMES = [f"{index:03}" for index in range(120)][::-1]


def test_rows_come_back_in_any_order_with_repeats(build):
    source = random_graph(names=NAMES)
    with graphs.in_pieces():
        store = pickle.loads(pickle.dumps(build(source, bank=EXACT)))
    for nodes in ([], [7, 8, 9], [119, 0, 64, 64, 3], [2, 2, 4], np.arange(0, 120, 7)):
        indices = store.source_order(nodes)
        assert np.array_equal(store.read(["psi1", "x"], nodes)[:, 1], source.x[indices])
        assert store.ids(nodes).to_pylist() == [NAMES[index] for index in indices]
        assert store.find(store.ids(nodes)).tolist() == list(nodes)
    assert not [m for m in psutil.Process().memory_maps() if m.path.startswith(store.location)]


def test_few_and_many_ids_are_found_alike():
    known = pa.chunked_array([NAMES[:50], NAMES[50:]])
    for repeats in (1, 100):
        wanted = pa.array([NAMES[70], "none", None, NAMES[3], NAMES[70]] * repeats)
        assert IdLookup(known).find_exactly(wanted).tolist() == [70, -1, -1, 3, 70] * repeats


def test_unknown_ids_nodes_and_channels_are_named(build):
    named, numbered = build(random_graph(names=NAMES)), build(random_graph(), "numbered")
    for call, message in (
        (partial(named.responses, "x", ["007", "7"]), "1 of the ids, such as '7'"),
        (partial(named.responses, "psi9", ["007"]), "no channel psi9"),
        (partial(numbered.responses, "x", [-1, 120]), "2 of the ids"),
        (partial(numbered.responses, "x", ["seven"]), "not ids"),
        (partial(numbered.read, ["x"], [120]), "no node 120"),
    ):
        with pytest.raises(UserError, match=message):
            call()


def test_labels_follow_their_nodes(build):
    source = random_graph()
    store = build(source)
    labels, indices = store.labels(), store.source_order(np.arange(120))
    assert labels.task == source.labels().task
    assert np.array_equal(labels.values, source.classes[indices])
    assert np.array_equal(labels.splits[0], source.split[indices])
    assert build(source.but(classes=None), "unlabelled").labels() is None


def test_plain_arrow_reads_the_documented_schema(build):
    source = random_graph(names=NAMES)
    store = build(source)
    table = store.dataset().to_table()
    assert table.schema.names == ["node", "id", *store.bank.channels]
    assert table["psi1"].type == pa.list_(pa.float16(), 5)
    exponents = json.loads(table.schema.field("psi1").metadata[b"exponents"])
    values = np.ldexp(np.array(table["psi1"].to_pylist(), np.float32), exponents)
    assert np.array_equal(values, store.responses("psi1", table["id"]))
    true = pa.Table.from_batches(b for shard in range(3) for b in store.batches(shard, ["psi1"]))
    assert true["id"].equals(table["id"])
    assert np.array_equal(true["psi1"].to_pylist(), values)


def test_a_store_of_the_first_release_opens():
    store = open_store(Path(__file__).parent.with_name("released") / "weighted-store")
    assert describe_store(store.location)["partition"]["parts"] == 2
    edges = np.array([0, 1, 2, 0]), np.array([1, 2, 3, 2])
    x = np.arange(10, dtype=np.float32).reshape(5, 2)
    source = graphs.ArraySource(*edges, x, np.float32([1, 2, 3, 4]), names=list("vwxyz"))
    graphs.assert_matches_reference(store, source)
    assert store.labels().values[store.find(list("vwxyz"))].tolist() == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(("halo", "unlabelled"), [(0, 0), (1, 0), (1, 4), (0, 1000)])
def test_kept_rows(build, halo, unlabelled):
    source = random_graph(edges=150)
    with graphs.in_pieces():
        store = build(source, bank=EXACT, keep="labelled", halo=halo, unlabelled=unlabelled)
    targets, split = store.source_order(store.targets), np.flatnonzero(source.split)
    assert set(split) <= set(targets)
    assert len(targets) == min(len(split) + unlabelled, 120)
    w = graphs.adjacency(source)
    stored = np.union1d(targets, np.flatnonzero(w[targets].any(0) * halo))
    assert sorted(store.source_order(store.nodes)) == stored.tolist()
    expected = reference.bank(w, source.x)["psi3"][stored]
    np.testing.assert_allclose(store.responses("psi3", stored), expected, atol=1e-5)
    for absent in np.setdiff1d(np.arange(120), stored)[:1]:
        with pytest.raises(UserError, match=f"id {absent} is not among .* keep=all"):
            store.responses("x", [absent])


def test_a_halo_larger_than_its_estimate(build):
    source = random_graph().but(src=np.zeros(119, int), dst=np.arange(1, 120))
    source.split = (np.arange(120) == 0) * 1
    assert build(source, keep="labelled", halo=1).num_rows == 120


@pytest.mark.parametrize(("halo", "executor"), [(0, InProcess()), (1, graphs.OtherHosts())])
def test_every_node_is_covered_without_a_store_of_all(build, tmp_path, monkeypatch, halo, executor):
    source = random_graph(edges=150, normalize="standard")
    whole, store = build(source, "whole", bank=EXACT), build(source, bank=EXACT, keep="labelled")
    monkeypatch.setattr(missing_rows, "SLICE_BYTES", 70 * 9 * 5 * 4)
    config, source = graphs.settings(halo=halo, scratch=str(tmp_path / "scratch")), source.but()
    covered = []
    for piece in cover_nodes(store, source, config, executor):
        assert piece.num_rows <= 70
        assert piece.has_halo == halo
        ids = piece.ids(piece.nodes)
        assert np.array_equal(piece.responses("phi", ids), whole.responses("phi", ids))
        covered += piece.targets.tolist()
    assert covered == list(range(120))
    assert source.reads == {"features": 1}
    assert not graphs.stray_files(store)
    assert not list(tmp_path.glob("scratch/*"))
    with pytest.raises(UserError, match="has changed"):
        next(cover_nodes(store, random_graph(seed=1), config, executor))


def walk_from_first_nodes(name, graph, columns, rows):
    x = torch.eye(graph.num_nodes)[:, columns.start : columns.stop]
    yield name, hop(graph, x, Operator.walk(), rows)


def add_walk(store, name, executor=None, channel=None):
    channel, executor = channel or name, executor or InProcess()
    compute = partial(walk_from_first_nodes, channel)
    return add_channels(store, name, [channel], 3, compute, executor, bytes_per_column=2000)


def test_added_channels(build):
    source = random_graph()
    store = build(source, keep="labelled", halo=1)
    with graphs.in_pieces():
        grown = add_walk(store, "walk", graphs.OtherHosts())
    order = store.source_order(np.arange(120))
    expected = reference.walk_matrix(graphs.adjacency(source))[order[store.nodes]][:, order[:3]]
    reopened = open_store(store.location)
    actual = reopened.responses("walk", store.ids(store.nodes))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    assert (reopened.fingerprint, graphs.contents(grown)) == (
        store.fingerprint,
        graphs.contents(store),
    )
    assert add_walk(store, "walk").added == grown.added
    with pytest.raises(UserError, match="column named psi1"):
        add_walk(store, "clash", channel="psi1")
    with pytest.raises(UserError, match="cannot name a group"):
        add_walk(store, "../outside")
    with pytest.raises(UserError, match="differ in width"):
        reopened.read(["x", "walk"], store.nodes)


def test_groups_are_added_side_by_side_and_go_with_their_labels(build):
    source = random_graph()
    store = build(source)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(partial(add_walk, store), ["a", "b", "a"]))
    assert open_store(store.location).channels[-2:] == ["a", "b"]
    relabelled = build(source.but(classes=source.classes[::-1]))
    assert open_store(store.location).channels == store.bank.channels
    assert not graphs.stray_files(relabelled)
