from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import reference
from tests.partitioning.graphs import in_pieces, random_graph, settings
from tests.training.recipes.graphs import NODES, planted
from wavescale.channels import crossfit
from wavescale.channels.crossfit import Route, Seeds, cross_fit, deal_folds
from wavescale.channels.labels import KnownLabels, LabelChannels
from wavescale.channels.plan import ChannelPlan
from wavescale.common.errors import UserError
from wavescale.executor import InProcess
from wavescale.filters.graph import Graph
from wavescale.filters.neighbourhood import neighbourhood
from wavescale.partitioning import build_store
from wavescale.training.recipes.config import RecipeConfig
from wavescale.training.recipes.label_channels import affordable, with_labels

EVERYTHING = RecipeConfig(hops=[1, 2, 5], folds=4)


def hop_matrices(src, dst, nodes, weight=None):
    listed = reference.adjacency_as_listed(src, dst, nodes).toarray()
    means = {"o": listed, "i": listed.T}
    means = {name: matrix / reference.degrees(matrix)[:, None] for name, matrix in means.items()}
    return means | {
        "s": reference.walk_matrix(reference.adjacency(src, dst, nodes, weight), "symmetric")
    }


def without_own_fold(matrix, nodes, values, fold, folds):
    """`matrix @ values`, with the entries between two nodes of a fold struck out."""
    matrix = matrix[:, nodes].copy()
    matrix[nodes] *= (fold[:, None] != fold) * folds / (folds - 1)
    return matrix @ values


def grow(graph, folder, config=EVERYTHING, device="cpu", **settings):
    store = graph.store(folder, **settings)
    task, train = store.labels().task, graph.examples(store, "train")
    plan = with_labels(ChannelPlan(directed=store.complete), config, store, task, train)
    return plan.add_to(store, task, train, InProcess(device), None, None)


def added_rows(store, groups, ids):
    return np.concatenate([store.responses(name, ids) for group in groups for name in group], 1)


@given(
    seed=st.integers(0, 99),
    folds=st.integers(2, 7),
    hops=st.sampled_from(["s", "ss", "ssss", "io", "oio"]),
    room=st.sampled_from([1, 250, 10**6]),
    some_rows=st.booleans(),
)
def test_cross_fit_is_the_dense_product_without_the_own_fold(seed, folds, hops, room, some_rows):
    random = np.random.default_rng(seed)
    src, dst = random.integers(1, 30, (2, 60))
    nodes, values = random.permutation(30)[:12], random.normal(size=(12, 3)).astype(np.float32)
    fold = deal_folds(torch.tensor(nodes), folds)
    rows = np.sort(random.permutation(30)[:20]) if some_rows else np.arange(30)
    weight = torch.tensor(random.random(60) + 0.1) if seed % 2 else None
    graph = Graph.from_edges(torch.tensor(np.stack([src, dst])), 30, weight)
    seeds = Seeds(torch.tensor(nodes), torch.tensor(values), fold, folds)
    route = Route(hops, sorted({1, len(hops)}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crossfit, "_SIDE_BY_SIDE_VALUES", room)
        patch.setattr(crossfit, "_PUSHED_VALUES", room)
        patch.setattr(crossfit, "_FEWEST_NODES", room)
        patch.setattr(crossfit, "_NODES_PER_SOURCE", 2)
        results = cross_fit(graph, seeds, route, torch.tensor(rows) if some_rows else None)
    for stop, result in zip(route.stops, results, strict=True):
        matrix = np.eye(30)
        for hop in hops[:stop]:
            matrix = hop_matrices(src, dst, 30, weight)[hop] @ matrix
        expected = without_own_fold(matrix, nodes, values, fold.numpy(), folds)
        np.testing.assert_allclose(result, expected[rows], atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_stored_channels_follow_their_formulas(tmp_path, device):
    graph, ids = planted(), np.arange(NODES)
    store, (directed, labels, _, relay) = grow(graph, tmp_path / "store", device=device)
    train, walk = graph.part("train"), hop_matrices(graph.src, graph.dst, NODES)["s"]
    fold = deal_folds(torch.tensor(train), 4).numpy()
    seeds = np.c_[np.eye(3)[graph.y[train]], np.ones(len(train))]

    arrived = without_own_fold(walk @ walk, train, seeds, fold, 4)
    stored = store.responses(labels[1], ids)
    shares = arrived[:, :3] / (arrived[:, 3:] + 1e-6)
    np.testing.assert_allclose(stored[:, :3] ** 2, shares, atol=5e-3)
    np.testing.assert_allclose(np.expm1(stored[:, 3]) / 1e4, arrived[:, 3], atol=1e-5)
    gated = [without_own_fold(walk * x @ walk, train, seeds, fold, 4) for x in graph.x.T]
    np.testing.assert_allclose(store.responses(relay[0], ids), np.hstack(gated), atol=1e-5)
    means = reference.directed(graph.src, graph.dst, graph.x, 2)
    for name in directed:
        np.testing.assert_allclose(store.responses(name, ids), means[name], atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("weighted", [False, True])
def test_two_hops_around_few_stored_rows_give_the_whole_graphs_channels(
    tmp_path, monkeypatch, weighted, device
):
    source, sizes = random_graph(nodes=600, edges=700, weighted=weighted), []

    def measured(graph, centres):
        near = neighbourhood(graph, centres)
        sizes.append(near.graph.num_nodes)
        return near

    def channels(name):
        with in_pieces(edges=300):
            config = settings(keep="labelled", halo=0)
            store = build_store(source, config, str(tmp_path / name), InProcess())
            labels = store.labels()
            train, recipe = labels.part("train", 0), RecipeConfig(hops=[1, 2], relay=False)
            plan = with_labels(ChannelPlan(), recipe, store, labels.task, train)
            added = plan.add_to(store, labels.task, train, InProcess(device), None, None)
        return added_rows(*added, np.flatnonzero(source.split))

    monkeypatch.setattr("wavescale.channels.labels.neighbourhood", measured)
    near = channels("near")
    monkeypatch.setattr("wavescale.channels.plan._small_neighbourhood", lambda *_: None)
    whole = channels("whole")
    assert np.count_nonzero(whole) > 50 and len(sizes) == 1 and sizes[0] < 350
    # A GPU adds in any order, and the root of a share magnifies that.
    np.testing.assert_allclose(
        near**2, whole**2, atol=0.05 * (device == "cuda"), rtol=0.01 * (device == "cuda")
    )


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_a_label_reaches_other_rows_but_never_its_own(tmp_path, kind):
    graph, ids = planted(kind), np.arange(NODES)
    before = added_rows(*grow(graph, tmp_path / "store"), ids)
    assert np.isfinite(before).all()
    isolated, connected = graph.part("train")[[0, 5]]
    for node in (isolated, connected):
        after = added_rows(*grow(graph.relabelled([node]), tmp_path / "store"), ids)
        np.testing.assert_array_equal(after[node], before[node])
        assert (after != before).any() == (node == connected)


def test_blocks_of_columns_and_kept_rows_do_not_change_the_channels(tmp_path):
    graph, config = planted(), replace(EVERYTHING, relay=False)
    part, (labels,) = grow(graph, tmp_path / "part", config, keep="labelled")
    whole = graph.store(tmp_path / "whole")
    known = KnownLabels.of(whole, whole.labels().task, graph.examples(whole, "train"), 4)
    channels = LabelChannels(known, [Route("sssss", [5])], "tag")
    blocks = [next(channels(whole.graph(), b, None))[1] for b in (range(1), range(1, 4))]
    ids = part.source_order(part.nodes)
    assert len(ids) < NODES
    expected = torch.cat(blocks, dim=1)[whole.find(ids)]
    np.testing.assert_allclose(part.responses(labels[-1], ids), expected, atol=2e-3)


def test_adding_channels_leaves_the_features_files_alone_and_is_done_once(tmp_path):
    def files():
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.arrow")}

    planted().store(tmp_path / "store")
    features = files()
    grow(planted(), tmp_path / "store")
    grown = files()
    grow(planted(), tmp_path / "store")
    assert features.items() < grown.items() and files() == grown


def test_relay_needs_every_nodes_features(tmp_path):
    with pytest.raises(UserError, match="keep=all"):
        grow(planted(), tmp_path / "store", replace(EVERYTHING, relay=True), keep="labelled")


@given(st.floats(8, 5000), st.sampled_from([0, 2]))
def test_hops_and_folds_stay_within_their_passes(passes, cheap):
    hops, folds = affordable(RecipeConfig(), passes, cheap)
    assert folds >= 4 and hops[:2] == [1, 2] and folds * (hops[-1] - cheap) <= passes
    assert affordable(RecipeConfig(hops=[9, 2], folds=3), passes, cheap) == ([2, 9], 3)
