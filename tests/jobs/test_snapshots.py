"""`predict` on later snapshots, whose labels are other than those of training."""

import numpy as np
import pyarrow as pa
import pytest

from tests.jobs.tables import edges_within, graph, predict, train

NODES = 3000
CLASSES = np.arange(NODES) % 3
NAMES = np.array(["ant", "bee", "cat"])[CLASSES]
DRAWS = np.random.default_rng(0).random(NODES)
X = CLASSES + 0.8 * np.random.default_rng(1).standard_normal(NODES)
EDGES = edges_within(CLASSES, 6, share=0.7)


def snapshot(known, names=NAMES, edges=EDGES, x=X):
    return graph(edges, x=x, label=pa.array(names, mask=~known))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    assert train(folder, snapshot(DRAWS < 0.8))["recipes"]["channels"]["hops"]
    return folder


def accuracy(folder, data, nodes=DRAWS >= 0.8):
    return (predict(folder, data)["prediction"][:NODES] == NAMES)[nodes].mean()


def test_classes_are_matched_by_name(folder):
    known, plain = DRAWS < 0.8, predict(folder, snapshot(DRAWS < 0.8))
    names = np.where(known, np.char.upper(NAMES), "aardvark")
    renamed = predict(folder, snapshot(known | (DRAWS > 0.99), names))
    np.testing.assert_equal(renamed, plain)


@pytest.mark.parametrize("x", [X, X + 1e-3], ids=["own graph", "another"])
def test_no_share_of_labels_is_worse_than_none(folder, x):
    shares = 0, 0.001, 0.01, 0.03, 0.1, 0.3, 0.8
    none, *some = (accuracy(folder, snapshot(share > DRAWS, x=x)) for share in shares)
    assert min(some) >= none - 0.01
    assert x is X or some[-2] > none + 0.03


def test_nodes_that_no_label_reaches_are_scored_as_without_labels(folder):
    edges = pa.concat_tables(
        [EDGES, pa.table({k: EDGES[k].to_numpy() + NODES for k in ("src", "dst")})]
    )
    twice = {"names": np.tile(NAMES, 2), "edges": edges, "x": np.tile(X, 2)}
    half, none = (predict(folder, snapshot(np.arange(2 * NODES) < n, **twice)) for n in (NODES, 0))
    np.testing.assert_allclose(
        *(each["probability_ant"][NODES:] for each in (half, none)), atol=1e-5
    )


def test_one_more_label_changes_little_and_not_its_own_node(folder):
    known, node = DRAWS < 0.8, int(DRAWS.argmax())
    before = predict(folder, snapshot(known))["probability_ant"]
    known = known | (np.arange(NODES) == node)
    after = predict(folder, snapshot(known))["probability_ant"]
    tops = (set(np.argsort(-np.where(known, 0, each))[:200]) for each in (before, after))
    assert len(set.intersection(*tops)) >= 195
    other = np.where(np.arange(NODES) == node, np.roll(NAMES, 1), NAMES)
    assert predict(folder, snapshot(known, other))["probability_ant"][node] == after[node]


def test_labels_that_leave_out_a_class_do_not_argue_against_it(folder):
    none = accuracy(folder, snapshot(DRAWS < 0, x=X + 1e-3))
    for share in (0, 0.1):
        known = np.where(CLASSES == 2, share, 0.8) > DRAWS
        assert accuracy(folder, snapshot(known, x=X + 1e-3)) >= none - 0.01


def test_a_small_missing_class_does_not_cost_the_other_labels(tmp_path):
    names = np.where(np.arange(NODES) % 100 == 0, "doe", NAMES)
    train(tmp_path, snapshot(DRAWS < 0.8, names))
    none, some = (
        accuracy(tmp_path, snapshot((share > DRAWS) & (names != "doe"), names, x=X + 1e-3))
        for share in (0, 0.8)
    )
    assert some > none + 0.03
