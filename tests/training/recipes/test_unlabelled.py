import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.training.recipes.graphs import planted
from wavescale.datasets import Task
from wavescale.models.objectives import objective_of
from wavescale.training.recipes.unlabelled import Consistency, pseudo_labels, unlabelled_pool


def objective(kind):
    return objective_of(Task(kind, 3, "", []))


@given(seed=st.integers(0, 99), share=st.sampled_from([0.1, 0.5, 1.0]))
def test_pseudo_labels_are_the_most_confident_of_each_class(seed, share):
    logits = torch.randn(40, 4, generator=torch.Generator().manual_seed(seed))
    nodes = 3 * np.arange(40)
    found = pseudo_labels(
        objective("multiclass"), [(nodes[:7], logits[:7]), (nodes[7:], logits[7:])], share
    )
    confidence, guess = logits.softmax(1).max(1)
    expected = {}
    for label in range(4):
        members = sorted(np.flatnonzero(guess == label), key=lambda row: -confidence[row])
        expected |= {3 * row: label for row in members[: int(np.ceil(share * len(members)))]}
    assert dict(zip(*found, strict=True)) == expected


def test_multilabel_pseudo_labels_leave_doubtful_entries_missing():
    logits = torch.tensor([[3.0, -0.1], [1.0, -2.0], [-4.0, 5.0], [-0.5, 0.2]])
    found = pseudo_labels(objective("multilabel"), [(np.arange(4), logits)], 0.5)
    assert found.nodes.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(found.values, [[1, np.nan], [np.nan, 0], [0, 1]])


@pytest.mark.parametrize("keep", ["all", "labelled"])
def test_the_pool_holds_stored_nodes_outside_the_training_set(tmp_path, keep):
    store = planted().store(tmp_path / "store", keep=keep)
    train = planted().examples(store, "train").nodes
    others = np.setdiff1d(store.nodes, train)
    np.testing.assert_array_equal(unlabelled_pool(store, train, 10_000, 0), others)
    some = unlabelled_pool(store, train, 30, 0)
    assert len(np.intersect1d(some, others)) == len(some) == 30


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_consistency_is_the_distance_from_the_sharpened_mean(kind):
    first, second = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    link = {"multiclass": lambda s: s.softmax(1), "multilabel": torch.sigmoid}.get(
        kind, torch.clone
    )
    target = mean = (link(first) + link(second)) / 2
    if kind == "multiclass":
        target = mean**2 / (mean**2).sum(1, keepdim=True)
    elif kind == "multilabel":
        target = mean**2 / (mean**2 + (1 - mean) ** 2)
    distance = sum((link(view) - target).square().sum(1) for view in (first, second)) / 2
    penalty = Consistency(objective(kind), weight=3.0, temperature=0.5, ramp=10)
    for epoch, weight in ((5, 1.5), (40, 3.0)):
        found = penalty(first, lambda: second, torch.tensor(float(epoch)))
        torch.testing.assert_close(found, weight * distance)
