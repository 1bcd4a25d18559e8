"""New nodes against a recomputation of the whole graph."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import wavescale
from tests.jobs.own_models import Mlp
from tests.serving.graphs import QUICK, assert_close, communities, held_out, predicted, train
from tests.typed.shop import BUYS, FOLLOWS, MADE_BY, USES, shop, with_column
from wavescale.serving import feature_channels

LABELS = *QUICK, "recipe.labels=true", "recipe.select=false"


def channel_errors(run, graph, request, **keys):
    """Each channel's error at the new nodes, as a share of its deviation over all nodes."""
    predictor, folder = wavescale.load(run, **keys), run.parent / "whole"
    whole = predicted(run, data=graph, store=folder, **keys)
    answer, store = predictor.predict_new(*request), wavescale.open_store(folder)
    channels = predictor.loaded.channels(predictor.patch(predictor.reader()(*request)))
    errors = {
        name: np.sqrt(np.mean((channels[name] - store.responses(name, answer["id"])) ** 2))
        / store.true_values([name], store.nodes).std().item()
        for name in predictor.loaded.model.channels
    }
    return answer, whole, errors


def assert_like_recomputing(folder, graph, *words, tolerance=0.06, worst=0.12, **keys):
    rest, request = held_out(graph)
    answer, whole, errors = channel_errors(
        train(folder, rest, *words, **keys), graph, request, **keys
    )
    assert_close(answer, whole, tolerance)
    assert max(errors.values()) < worst, errors
    return errors


@pytest.mark.parametrize(
    "words",
    [
        (*LABELS, "recipe.relay=true"),
        (*LABELS, "bank.walk=row", "recipe.hops=[1,4]", "recipe.directed=true"),
        (*QUICK, "bank.walk=symmetric", "bank.directed=3", "data.normalize=standard"),
        (*LABELS, "data.duplicates=sum", "data.normalize=row", "data.components=3"),
        (*QUICK, "data.feature_columns=[]", "bank.directed=1"),
        ("model=gsan", "model.alpha=0.5", "train.epochs=8"),
        ("model=scgcn", "train.epochs=8"),
        ("model=sign", "recipe.labels=true", "recipe.select=false", "train.epochs=8"),
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_channels_and_answers_are_close(tmp_path, words, weighted):
    errors = assert_like_recomputing(tmp_path, communities(weighted=weighted), *words)
    first_hops = ("x", "low1", "psi0", "in1", "out1", "labels1", "labels_i", "labels_o")
    assert max(own for name, own in errors.items() if name.split("@")[0] in first_hops) < 2e-3


def test_second_order_channels(tmp_path):
    words = "model=sign", "bank.second_order=true", "train.epochs=8"
    assert "psi1_3" in assert_like_recomputing(tmp_path, communities(), *words, worst=0.5)


def test_a_model_of_ones_own(tmp_path):
    assert_like_recomputing(tmp_path, communities(), model=Mlp)
    with pytest.raises(wavescale.UserError, match="model="):
        wavescale.load(tmp_path / "run")


@pytest.mark.parametrize("model", ["gat", "gcn"])
def test_a_model_of_the_whole_graph_is_exact(tmp_path, model):
    graph = communities(weighted=True)
    words = f"model={model}", "train.epochs=5", "bank.dtype=float32"
    assert_like_recomputing(tmp_path, graph, *words, tolerance=1e-5)
    with pytest.raises(wavescale.UserError, match="cannot be explained"):
        wavescale.load(tmp_path / "run").explain(["n0"])


@pytest.mark.parametrize(
    "way", [(False, 0.8, False, 0), (True, 0.5, False, 0), (False, 1.2, True, 0.15)], ids=str
)
def test_smoothing_reaches_new_nodes(tmp_path, monkeypatch, way):
    from wavescale.training.recipes import search, smoothing

    monkeypatch.setattr(search, "smoothings", lambda *_: [smoothing.Smoothing(*way)])
    words = "train.epochs=2", "recipe.smooth=true", "recipe.labels=false", "recipe.select=false"
    # A vote hears the neighbours' outputs as they were without the new node.
    tolerance = 0.08 if way[2] else 0.015
    assert_like_recomputing(tmp_path, communities(), *words, tolerance=tolerance)
    predictor, request = wavescale.load(tmp_path / "run"), held_out(communities())[1]
    smoothed, predictor.loaded.smoothing = predictor.predict_new(*request), None
    with pytest.raises(AssertionError):
        assert_close(predictor.predict_new(*request), smoothed, 2 * tolerance)


@pytest.mark.parametrize("task", ["rare", "regression", "multilabel"])
def test_other_tasks(tmp_path, task):
    edges, nodes = communities(900)
    v, words = np.array(nodes["v"].to_pylist()), [*QUICK, "recipe.labels=true"]
    if task == "multilabel":
        nodes = nodes.drop_columns("label")
        nodes = with_column(with_column(nodes, "is_a", v[:, 0] > 0), "is_b", v[:, 1] > 1)
        words.append("data.label_column=is_*")
    else:
        noisy = v[:, 0] + np.random.default_rng(0).standard_normal(len(v))
        nodes = with_column(nodes, "label", noisy > 2.2 if task == "rare" else 1e6 + noisy)
    assert_like_recomputing(tmp_path, (edges, nodes), *words)
    rest, request = held_out((edges, nodes))
    answer = wavescale.load(tmp_path / "run").predict_new(*request)
    assert answer.schema == predicted(tmp_path / "run", data=rest).schema


def test_nodes_without_edges_and_nodes_linked_only_to_each_other(tmp_path):
    rest, (nodes, _) = held_out(communities())
    run, (a, b, c, _) = train(tmp_path, rest, *QUICK, "recipe.labels=true"), nodes["id"].to_pylist()
    links = pa.table({"src": [a, b, b, c], "dst": [b, a, c, c]})
    whole = pa.concat_tables([rest[0], links]), pa.concat_tables([rest[1], nodes])
    recomputed, predictor = predicted(run, data=whole), wavescale.load(run)
    assert_close(predictor.predict_new(nodes, links), recomputed, 2e-3)
    for no_edges in (None, links[:0]):
        assert_close(predictor.predict_new(nodes[3:], no_edges), recomputed, 2e-3)


def test_blocks_of_columns_change_nothing(tmp_path, monkeypatch):
    rest, request = held_out(communities(width=40), 30)
    predictor = wavescale.load(train(tmp_path, rest, *LABELS))
    at_once = predictor.predict_new(*request)
    monkeypatch.setattr(feature_channels, "_VALUES_A_BLOCK", 1)
    monkeypatch.setattr(feature_channels, "_READ_TOGETHER", 0)
    assert_close(predictor.predict_new(*request), at_once, 1e-5)


@pytest.mark.parametrize("words", [(), ("data.normalize=standard", "recipe.directed=true")])
def test_a_typed_graph(tmp_path, words):
    edges, nodes = shop(600)
    price = np.random.default_rng(0).random(len(edges[BUYS]))
    edges[BUYS] = with_column(edges[BUYS], "price", price)
    errors = assert_like_recomputing(tmp_path, (edges, nodes), *LABELS, *words, worst=0.4)
    assert max(own for name, own in errors.items() if name.count("-") <= 2) < 2e-3
    assert any(name.startswith("labels:user-buys") for name in errors)


def test_relations_in_a_column(tmp_path):
    edges, nodes = communities()
    kinds = np.random.default_rng(0).choice(["pays", "calls", None], len(edges))
    graph = with_column(edges, "type", kinds), nodes
    errors = assert_like_recomputing(tmp_path, graph, *LABELS, worst=0.2)
    assert errors["x"] < 2e-3 and errors["node-pays-node"] < 0.01
    nodes, links = held_out((with_column(edges, "type", ["meets"] * len(edges)), nodes))[1]
    with pytest.raises(wavescale.UserError, match=r"'meets' .* relations are calls, pays"):
        wavescale.load(tmp_path / "run").predict_new(nodes, links)


def test_one_relation_with_columns(tmp_path):
    edges, nodes = communities()
    amount = np.random.default_rng(0).random(len(edges))
    assert_like_recomputing(tmp_path, (with_column(edges, "amount", amount), nodes), *LABELS)


def test_new_nodes_of_other_types(tmp_path):
    graph = shop(600)
    rest, (users, links) = held_out(graph)
    links[USES] = with_column(links[USES], "dst", [777, 777, 778, 3])
    shared = pa.table({"src": [0], "dst": [778]})  # With a stored user.
    links[USES] = pa.concat_tables([links[USES], shared])
    whole = graph[0] | {USES: pa.concat_tables([rest[0][USES], links[USES]])}, graph[1]
    run, request = train(tmp_path, rest, *LABELS), ({"user": users}, links)
    with pytest.raises(wavescale.UserError, match=r"777 .* neither a stored device nor a new"):
        wavescale.load(run).predict_new(*request)
    request[0]["device"] = pa.table({"id": [777, 778]})
    answer, recomputed, errors = channel_errors(run, whole, request)
    assert_close(answer, recomputed, 0.03)
    assert max(errors.values()) < 0.4 and errors["user-uses-device"] < 2e-3
    request[0]["item"] = pa.table({"id": [9000], "v": [[1.0, 0, 0]]})
    links[MADE_BY] = pa.table({"src": [9000], "dst": [1]})
    with pytest.raises(wavescale.UserError, match=r"the brand 1\. It keeps only the types next"):
        wavescale.load(run).predict_new(*request)
    with pytest.raises(wavescale.UserError, match="several tables of edges"):
        wavescale.load(run).predict_new(users, links[FOLLOWS])


def test_text(tmp_path):
    edges, nodes = communities()
    random, words = np.random.default_rng(0), [f"w{at}" for at in range(300)]
    texts = [" ".join([f"about{name}", *random.choice(words, 9)]) for name in nodes["label"]]
    graph = edges, with_column(nodes, "text", texts)
    assert assert_like_recomputing(tmp_path, graph, *QUICK, "data.text_columns=[text]")["x"] < 2e-3


@pytest.mark.parametrize("typed", [False, True])
def test_a_run_from_pyg_takes_any_columns_of_the_right_width(tmp_path, typed):
    x, pairs, amounts = torch.randn(201, 3), torch.randint(200, (2, 900)), torch.rand(902, 2)
    pairs = torch.cat([pairs, torch.tensor([[200, 200], [5, 6]])], 1)

    def graph(nodes, edges):
        y = (x[:nodes, 0] + x[:nodes, 1].roll(0) > 0).long()
        if not typed:
            return Data(x[:nodes], pairs[:, :edges], y=y)
        data = HeteroData(user={"x": x[:nodes], "y": y}, item={"num_nodes": 200})
        data[BUYS].update({"edge_index": pairs[:, :edges], "edge_attr": amounts[:edges]})
        return data

    run = train(tmp_path, graph(200, 900), *QUICK, "recipe.labels=false", "recipe.smooth=false")
    predictor, whole = wavescale.load(run), predicted(run, data=graph(201, 902))
    links = {"src": [200, 200], "dst": [5, 6]} | {"attr": amounts[900:].tolist()}
    apart = {f"x{at}": [value] for at, value in enumerate(x[200].tolist())}
    for columns in ({"x": [x[200].tolist()]}, apart):
        assert_close(predictor.predict_new({"id": [200], **columns}, links), whole, 0.02)
    with pytest.raises(wavescale.UserError, match=r"reads 3 features, but .* has 2, in .* x"):
        predictor.predict_new({"id": [200], "x": [[1.0, 2.0]]}, links)


def test_a_later_snapshot_serves_without_training_again(tmp_path):
    graph = communities()
    earlier, (nodes, edges) = held_out(graph, 8)[0], held_out(graph, 1)[1]
    run = train(tmp_path, earlier, *QUICK, "recipe.labels=true")
    later = predicted(run, data=held_out(graph, 1)[0], store=tmp_path / "later")
    predictor = wavescale.load(run, store=tmp_path / "later")
    assert_close(predictor.predict(later["id"]), later, 1e-5)
    assert_close(predictor.predict_new(nodes, edges), predicted(run, data=graph), 0.03)
    assert pc.sum(pc.is_in(later["id"], earlier[1]["id"])).as_py() == len(later) - 7
