"""Channels along paths of relations, against dense means, and the budget that picks them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wavescale
from tests.partitioning.graphs import in_pieces, stray_files
from tests.typed.shop import (
    BUYS,
    FOLLOWS,
    along,
    assert_same,
    ids_of,
    precompute,
    shop,
    with_column,
)
from wavescale.channels.plan import ChannelPlan
from wavescale.datasets.source import Examples
from wavescale.executor import InProcess
from wavescale.filters.path_budget import label_paths, with_paths
from wavescale.filters.schema import Relation, Schema
from wavescale.partitioning.propagation import Propagation


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    graph = shop(90)
    return graph, precompute(tmp_path_factory.mktemp("shop"), "partition.parts=3", data=graph)


def test_each_channel_is_the_mean_that_its_name_says(stored):
    graph, store = stored
    compared = set()
    for start, own in {"user": store, **store.types}.items():
        for channel in own.channels:
            path = channel.removeprefix("psi:").removesuffix("-x")
            if (end := path.rpartition("-")[2]) not in graph[1]:
                continue
            x = np.array(graph[1][end]["v"].to_pylist())
            expected = x - along(graph, path, x) if "psi:" in channel else along(graph, path, x)
            found = own.responses(channel, ids_of(graph, start))[:, : x.shape[1]]
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=channel)
            compared.add(channel)
    assert compared >= {
        "user-buys-item-made_by-brand",
        "psi:user-buys-item-rev_buys-user",
        "user-follows-user",
        "user-follows_in-user",
        "user-follows_out-user",
        "item-made_by-brand",
        "item-x",
    }
    assert not stray_files(store)


def test_a_new_node_is_one_step_from_what_its_neighbours_store(stored):
    graph, store = stored
    for path in store.schema.paths:
        words = store.schema.name(path).split("-")
        theirs = store.types.get(words[2], store)
        own_features = "x" if theirs is store else f"{words[2]}-x"
        rest = "-".join(words[2:]) if words[3:] else own_features
        values = along(graph, "-".join(words[:3]), theirs.responses(rest, ids_of(graph, words[2])))
        found = store.responses("-".join(words), ids_of(graph, "user"))
        np.testing.assert_allclose(found, values, atol=1e-5)


def test_pieces_blocks_and_kernels_change_no_bit(stored, tmp_path, either_path):
    graph, store = stored
    with in_pieces():
        assert_same(precompute(tmp_path, "partition.parts=3", data=graph), store)


def test_labelled_rows_are_those_of_the_whole_store(stored, tmp_path):
    (edges, nodes), store = stored
    split = [part if at % 2 else "" for at, part in enumerate(nodes["user"]["split"].to_pylist())]
    fewer = edges, nodes | {"user": with_column(nodes["user"], "split", split)}
    part = precompute(tmp_path, "keep=labelled", "partition.parts=3", data=fewer)
    ids = part.ids(part.nodes)
    assert len(ids) == 45 and not part.types["item"].channels
    for channel in store.channels:
        ours, theirs = part.responses(channel, ids), store.responses(channel, ids)
        np.testing.assert_allclose(ours, theirs, atol=1e-6)  # The labels change the nodes' order.


def test_an_interrupted_precompute_continues(stored, tmp_path, monkeypatch):
    graph, store = stored
    keep, kept = Propagation.keep, []

    def failing(self, columns, responses):
        kept.append(columns)
        if len(kept) == 3:
            self.attempt.spill.persist(self.attempt.spill.names())
            raise KeyboardInterrupt
        keep(self, columns, responses)

    monkeypatch.setattr(Propagation, "keep", failing)
    with in_pieces():
        with pytest.raises(KeyboardInterrupt):
            precompute(tmp_path, "partition.parts=3", data=graph)
        assert_same(precompute(tmp_path, "partition.parts=3", data=graph), store)
    assert kept.count(kept[0]) == 1 and kept.count(kept[2]) == 2


def label_rows(store, train, tag):
    plan = ChannelPlan([1], 5, tag=tag, paths=label_paths(store.schema))
    task = store.labels().task
    store, (channels,) = plan.add_to(store, task, train, InProcess(), None, None)
    return store, channels


def test_labels_arrive_along_paths_and_never_at_their_own_node(tmp_path):
    graph = shop(90)
    store = precompute(tmp_path, data=graph)
    train, valid = (store.labels().part(name, 0) for name in ("train", "valid"))
    grown, channels = label_rows(store, train, "a")
    known = np.zeros((90, 3))
    known[store.source_order(train.nodes), train.values] = 1
    for channel in channels:
        mass = along(graph, channel.removeprefix("labels:").removesuffix("@a"), known)
        shares = (mass / (mass.sum(1, keepdims=True) + 1e-6))[store.source_order(valid.nodes)]
        found = grown.true_values([channel], valid.nodes)[:, 0, :3]
        np.testing.assert_allclose(found**2, shares, atol=1e-4)
    before = grown.true_values(channels, store.nodes)
    for at in (0, 17, 40):
        values = train.values.copy()
        values[at] = (values[at] + 1) % 3
        changed, names = label_rows(store, Examples(train.nodes, values), f"b{at}")
        differs = (changed.true_values(names, store.nodes) != before).flatten(1).any(1)
        assert differs.any() and not differs[train.nodes[at]]


def test_edge_columns_become_means_at_each_end(tmp_path):
    edges, nodes = shop(60)
    random, buys, follows = np.random.default_rng(1), edges[BUYS], edges[FOLLOWS]
    price, since = random.random(len(buys)), random.random(len(follows))
    extra = {
        "price": price,
        "order_id": random.permutation(len(buys)),
        "timestamp": random.integers(9, size=len(buys)),
        "paid": pa.array(random.integers(10**9, size=len(buys)), pa.timestamp("s")),
        "split": ["train", "test"] * (len(buys) // 2),
        "label": random.integers(2, size=len(buys)),
    }
    for name, values in extra.items():
        buys = with_column(buys, name, values)
    graph = {BUYS: buys, FOLLOWS: with_column(follows, "since", since)}, nodes
    store = precompute(tmp_path, "data.normalize=none", data=graph)

    def summary(ends, values, ids):
        own = [values[np.asarray(ends) == each] for each in ids]
        return np.array([len(v) for v in own]), [v.mean() if len(v) else 0 for v in own]

    users, proper = ids_of(graph, "user"), np.not_equal(follows["src"], follows["dst"])
    bought, spent = summary(buys["src"], price, users)
    (out, early), (into, late) = (
        summary(np.asarray(follows[end])[proper], since[proper], users) for end in ("src", "dst")
    )
    logs = [np.log1p(count) / 4 for count in (bought, out + into, out, into)]
    expected = np.stack([logs[0], spent, *logs[1:], early, late], 1)
    np.testing.assert_allclose(store.responses("x", users)[:, 2:], expected, atol=1e-6)
    sold, cost = summary(buys["dst"], price, items := ids_of(graph, "item"))
    found = store.types["item"].responses("item-x", items)[:, 3:5]
    np.testing.assert_allclose(found, np.stack([np.log1p(sold) / 4, cost], 1), atol=1e-6)


@st.composite
def schemas(draw):
    types = st.sampled_from(["a", "b-1", "b 1", "c"])
    triples = draw(
        st.lists(st.tuples(types, st.sampled_from(["r", "rev_r", "s"]), types), max_size=40)
    )
    relations = [Relation(*each, each[0] == each[2] and draw(st.booleans())) for each in triples]
    return Schema(("a", "b-1", "b 1", "c"), (Relation("a", "t", "c"), *relations))


@given(schemas(), st.sampled_from([10, 10**6]), st.none() | st.integers(1, 50))
def test_the_budget_holds_and_names_differ(schema, nodes, most):
    planned = with_paths(schema, ["a"], nodes, most)
    assert 0 < len(planned.paths) <= (most or 32 + len(schema.relations))
    assert len({planned.name(path) for path in planned.paths}) == len(planned.paths)
    assert Schema.load(planned.saved()) == planned
    followed = {step.relation for path in planned.paths for step in path}
    assert most or followed >= {step.relation for step in schema.steps_from("a")}
    returning = label_paths(planned)
    assert all(planned.near(path[0]) == planned.far(path[-1]) == "a" for path in returning)
    assert len(returning) <= 2 * len(planned.paths)


def test_labels_take_every_relation_before_any_takes_two(stored):
    schema = stored[1].schema
    assert {schema.name(path) for path in label_paths(schema)[:3]} == {
        "user-follows-user",
        "user-buys-item-rev_buys-user",
        "user-uses-device-rev_uses-user",
    }


def test_thirty_relations_do_not_explode(tmp_path):
    random = np.random.default_rng(0)
    src, dst = random.integers(200, size=(2, 3000))
    edges = pa.table({"src": src, "dst": dst, "relation": random.integers(30, size=3000)})
    summary = wavescale.precompute(data=(edges, None), store=tmp_path)
    paths = [name for name in summary["channels"] if name.startswith("node-")]
    assert len(summary["relations"]) == 30 and 30 <= len(paths) <= 32
