"""What a held-out edge may not reach, and what a training edge may not help."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import wavescale
from tests.links.shops import BUYS, friendships, purchases, shop, train
from wavescale.datasets.pairs.roles import KEPT, TEST, VALID, ends_of
from wavescale.executor import InProcess
from wavescale.jobs.commands.link_stores import open_links
from wavescale.jobs.config.compose import compose
from wavescale.jobs.config.schemas import PrecomputeConfig
from wavescale.links.rows import ranker_rows


def rewired(edges, part, count):
    """The edges of `part` lead to other nodes, but never repeat another pair."""
    edges, random = {name: own.copy() for name, own in edges.items()}, np.random.default_rng(1)
    taken = {
        *zip(edges["src"], edges["dst"], strict=True),
        *zip(edges["dst"], edges["src"], strict=True),
    }
    for row in np.flatnonzero(edges["split"] == part):
        while (pair := (edges["src"][row], random.integers(count))) in taken or pair[0] == pair[1]:
            pass
        taken |= {pair, pair[::-1]}
        edges["dst"][row] = pair[1]
    return edges


def graph_of(kind, edges):
    """With features, weights, and the edges listed the other way too."""
    random = np.random.default_rng(2)
    weights = np.where(edges["split"] == "train", 1 + edges["src"] % 3, 1 + edges["dst"])
    edges = edges | {"weight": weights.astype(float)}
    turned = {"src": edges["dst"], "dst": edges["src"]}
    if kind == "one type":
        unmarked = edges | turned | {"split": np.full(len(weights), "train")}
        nodes = pa.table({"id": np.arange(400), "size": random.normal(size=400)})
        return pa.concat_tables([pa.table(edges), pa.table(unmarked)]), nodes
    items = {"id": np.arange(200), "price": random.normal(size=200)}
    links, nodes = shop(edges, item=items, user={"id": np.arange(300)})
    return links | {("item", "bought_by", "user"): pa.table(turned)}, nodes


def training_rows(run):
    rows = ranker_rows(wavescale.open_store(wavescale.open_run(run).store))
    train = rows.required_labels().part("train", 0)
    return rows.read(rows.channels, train.nodes), torch.tensor(train.values)


@pytest.mark.parametrize("kind", ["one type", "two types"])
def test_held_out_edges_reach_nothing(tmp_path, kind):
    edges, count = (friendships(), 400) if kind == "one type" else (purchases(), 200)
    versions = {"first": edges, **{part: rewired(edges, part, count) for part in ("test", "valid")}}
    metrics = {name: train(graph_of(kind, own), tmp_path / name) for name, own in versions.items()}
    lists = {name: wavescale.load(tmp_path / name).predict() for name in versions}

    assert metrics["test"]["test"] < metrics["first"]["test"] / 2
    assert metrics["test"]["scores"]["valid"] == metrics["first"]["scores"]["valid"]
    assert metrics["test"]["baseline"]["valid"] == metrics["first"]["baseline"]["valid"]
    assert lists["test"].equals(lists["first"])

    assert all(
        map(torch.equal, training_rows(tmp_path / "valid"), training_rows(tmp_path / "first"))
    )
    assert not lists["valid"].equals(lists["first"])  # The final ranking may use them.


@pytest.mark.parametrize("words", [(), ("data.time_column=at",)])
def test_edges_without_structure_are_ranked_by_chance(tmp_path, words):
    """If an edge helped to score itself, the loss would fall and validation would rise."""
    edges = purchases(600, 400, 10, groups=1, split=False)
    edges["at"] = np.random.default_rng(0).random(6000)
    metrics = train(shop(edges), tmp_path, *words)
    chance = 20 / 390
    assert metrics["valid"] < 2 * chance and metrics["test"] < 1.6 * chance
    x, labels = training_rows(tmp_path)
    for channel in x.float().unbind(1)[:-1]:
        values, held = channel[:, :160], labels[:, :160] > 0
        assert abs(values[held].mean() - values.mean()) <= 0.4 * values.std()


def roles_of(edges, *words):
    config = compose(PrecomputeConfig, ["data=memory", "data.task=link", "dry_run=true", *words])
    with open_links(config, config.data, shop(edges), InProcess()) as source:
        heads, tails = ends_of(source.pairs.keys)
        pairs = zip(heads.tolist(), (tails - source.first_tail).tolist(), strict=True)
        return dict(zip(pairs, source.pairs.roles.tolist(), strict=True)), source.pairs


def test_time_puts_later_edges_last_and_a_repeat_counts_when_it_first_occurs():
    edges = purchases(split=False)
    times = np.random.default_rng(0).permutation(3600)
    pairs = list(zip(edges["src"].tolist(), edges["dst"].tolist(), strict=True))
    twice = {name: np.tile(own, 2) for name, own in edges.items()}
    twice |= {"at": np.concatenate([times, times + 9000]), "weight": np.repeat([1.0, 50.0], 3600)}
    roles, read = roles_of(twice, "data.time_column=at")
    in_time = [roles[pairs[row]] for row in times.argsort()]
    assert in_time == [KEPT] * 1728 + [0] * 432 + [VALID] * 720 + [TEST] * 720
    assert set(read.weights) == {1}


def test_a_draw_follows_the_seed_and_not_the_order_of_rows():
    edges = purchases(split=False)
    roles, _ = roles_of(edges)
    assert np.bincount([*roles.values()])[VALID:].tolist() == [180, 360]
    assert roles_of({name: own[::-1] for name, own in edges.items()})[0] == roles
    assert roles_of(edges, "data.seed=1")[0] != roles


def test_relations_between_the_same_types_are_left_out(tmp_path):
    edges = purchases(600, 400, 10, groups=1)
    links, _ = shop(edges)
    links["user", "views", "item"] = links[BUYS].drop_columns("split")
    assert train((links, None), tmp_path)["test"] < 0.09


def test_a_node_that_only_a_held_out_edge_names_gives_nothing_away(tmp_path):
    src, dst = np.random.default_rng(0).integers(6000, size=(2, 3000))
    scores = train((pa.table({"src": src, "dst": dst}), None), tmp_path)["scores"]["test"]
    assert scores["mrr"] < 0.06 and scores["hits@10"] < 0.12


@pytest.mark.parametrize("column", ["year", "split"])
def test_other_relations_are_cut_by_their_times_and_splits(tmp_path, column):
    """Each paper has the two authors of one edge."""
    ends = np.random.default_rng(0).integers(300, size=(2, 1200))
    held = {
        "year": np.arange(1200),
        "split": np.repeat(["train", "valid", "test"], [900, 100, 200]),
    }
    papers = {"src": ends.ravel(), "dst": np.tile(np.arange(1200), 2)}
    links = {
        ("author", "with", "author"): pa.table(
            {"src": ends[0], "dst": ends[1], column: held[column]}
        ),
        ("author", "writes", "paper"): pa.table(papers | {column: np.tile(held[column], 2)}),
    }
    words = "data.relation=with", *["data.time_column=year"] * (column == "year")
    assert train((links, None), tmp_path, *words)["test"] < 0.085
