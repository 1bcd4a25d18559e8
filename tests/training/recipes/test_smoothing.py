import numpy as np
import pytest
import torch

from tests import reference
from tests.training.recipes.graphs import NODES, planted
from wavescale.common.folders import Folder
from wavescale.inference import correct_and_smooth
from wavescale.inference.correct_and_smooth import (
    SETTINGS,
    VOTES,
    SmoothBlock,
    Tiles,
    write_outputs,
)


def iterate(walk, start, alpha):
    state = start
    for _ in range(correct_and_smooth.HOPS):
        state = alpha * walk @ state + (1 - alpha) * start
    return state


def plain(graph, outputs, stored, setting):
    """Correct and Smooth on whole dense matrices, by the source's ids."""
    walk = reference.walk_matrix(reference.adjacency(graph.src, graph.dst, NODES), "symmetric")
    labels = np.eye(3)[graph.y] if graph.y.ndim == 1 else graph.y
    train = (graph.split == "train")[:, None]
    known, present = train & ~np.isnan(labels), np.isin(np.arange(NODES), stored)[:, None] * 1.0
    if setting.vote:
        voted = outputs * (walk @ (outputs * present * ~train) + 0.1) ** setting.alpha
        return np.where(train, outputs, voted)[stored]
    errors = np.where(known, labels - outputs, 0)
    corrected = outputs + setting.correct * iterate(
        walk, errors, correct_and_smooth.CORRECTION_ALPHA
    )
    start = np.where(known, labels, np.where(train, outputs, corrected)) * present
    total, mass = (iterate(walk, values, setting.alpha)[stored] for values in (start, present))
    return np.where(train[stored], outputs[stored], total / mass)


def smooth(graph, store, outputs, folder, width, device="cpu"):
    runs = np.array_split(store.nodes, 3)
    stream = [(nodes, torch.tensor(outputs[store.source_order(nodes)])) for nodes in runs]
    model = write_outputs(Folder(folder / "model"), outputs.shape[1], width, stream)
    results = {
        s: Tiles(Folder(folder / s.name), model.outputs, width, model.firsts)
        for s in SETTINGS + VOTES
    }
    task = SmoothBlock(store, graph.examples(store, "train"), model, results, device)
    for block in model.blocks:
        task(block)
    return task


@pytest.mark.parametrize(
    ("kind", "keep", "width", "device"),
    [
        ("multiclass", "all", 2, "cpu"),
        ("multiclass", "labelled", 3, "cpu"),
        ("multilabel", "all", 1, "cpu"),
        pytest.param("multiclass", "labelled", 2, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_blocks_give_the_dense_result(tmp_path, kind, keep, width, device):
    graph, random = planted(kind), np.random.default_rng(0)
    store = graph.store(tmp_path / "store", keep=keep)
    outputs = random.random((NODES, store.labels().task.outputs), dtype=np.float32)
    nodes = random.permutation(store.nodes)
    for setting, tiles in smooth(graph, store, outputs, tmp_path, width, device).results.items():
        expected = plain(graph, outputs, store.source_order(nodes), setting)
        np.testing.assert_allclose(tiles.rows(nodes), expected, atol=1e-5)


def test_only_unfinished_blocks_are_done_again(tmp_path):
    graph = planted()
    store = graph.store(tmp_path / "store")
    task = smooth(graph, store, np.full((NODES, 3), 1 / 3, np.float32), tmp_path, 2)
    folder = tmp_path / SETTINGS[-1].name
    lost, written = (folder / "2-2").read_bytes(), (folder / "2-0").stat().st_mtime_ns
    before = task.results[SETTINGS[-1]].rows(store.nodes)
    (folder / "2-2").unlink()
    for block in task.model.blocks:
        task(block)
    assert len((folder / "2-2").read_bytes()) == len(lost)
    assert (folder / "2-0").stat().st_mtime_ns == written
    assert torch.equal(task.results[SETTINGS[-1]].rows(store.nodes), before)
