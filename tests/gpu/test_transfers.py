"""Bytes that cross to the GPU, waits for it, and the widths that its hops get."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

import wavescale
from tests.gpu.commands import tables, train
from tests.partitioning import graphs
from tests.training.problems import gsan, problem, store_of, trained
from tests.training.recipes.graphs import planted
from wavescale.common import gpu_memory
from wavescale.datasets import SOURCES
from wavescale.datasets.synthetic import SyntheticSource
from wavescale.executor import InProcess
from wavescale.filters import BankConfig, hops
from wavescale.filters.bank import apply_bank, last_to_read_x
from wavescale.partitioning import StoreConfig, build_store, column_blocks
from wavescale.partitioning.feature_pieces import FeaturePieces
from wavescale.training import open_run, predict_rows
from wavescale.training.gpu_check import check_gpu

GPU = InProcess("cuda")


class TwoGpus(graphs.OtherHosts):
    """As under Ray, each task gets a copy of its own."""

    device, local = "cuda", True

    def map(self, task, items):
        return [pickle.loads(pickle.dumps(task))(item) for item in items]


@pytest.fixture
def source():
    """A graph whose adjacency outweighs a block of its features."""
    return graphs.random_graph(nodes=400, edges=40_000, columns=12)


@pytest.fixture
def narrow(monkeypatch):
    check_gpu(trains=False)  # Its own copies are not the work's.
    monkeypatch.setattr(column_blocks, "_quickest_width", lambda costs, *_: 4 - costs.carried)


@pytest.fixture
def widths(monkeypatch):
    """Of the hops that follow."""
    found, choose = set(), hops._kernel

    def noting(device):
        return lambda graph, operator, y, out: (
            found.add(y.shape[1]),
            choose(device)(graph, operator, y, out),
        )

    monkeypatch.setattr(hops, "_kernel", noting)
    return found


def adjacency_bytes(store):
    blocks = store.graph().blocks
    return 4 * store.num_nodes + sum(b.offsets.nbytes + b.columns.nbytes for b in blocks)


@pytest.mark.pretend_gpu
@pytest.mark.parametrize("executor", [GPU, TwoGpus()], ids=["one", "two"])
def test_each_gpu_gets_the_adjacency_once_and_each_feature_once(
    tmp_path, source, narrow, usage, executor
):
    store = build_store(source, StoreConfig(), str(tmp_path / "store"), executor)
    positions = 3 * 4 * store.num_nodes
    once = executor.workers * adjacency_bytes(store)
    assert usage["pinned bytes"] == once + source.x.nbytes + positions
    assert usage["pageable bytes"] == 0
    assert usage["downloaded bytes"] == 9 * (source.x.nbytes // 2 + 4 * 12)
    # For each block and channel: its peak, its scale and its values. None for a hop or an upload.
    assert usage["waits"] <= 3 * 9 * 3 + 3 * executor.workers
    graphs.assert_matches_reference(store, source)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["files", "generator"])
def test_the_next_block_arrives_while_this_one_hops(tmp_path, source, narrow, monkeypatch, kind):
    if kind == "generator":
        source = SyntheticSource(replace(SOURCES["synthetic"], scale=0.002))
    fill, choose, streams, hopped = FeaturePieces.fill, hops._kernel, [], []
    second_arrived = threading.Event()

    def filling(self, store, columns, x):
        fill(self, store, columns, x)
        streams.append(torch.cuda.current_stream())
        if columns.start:
            second_arrived.set()
        return x

    def waiting(device):
        hopped.append(device)
        assert len(hopped) != 5 or second_arrived.wait(60), "the first block has 7 hops to go"
        return choose(device)

    with monkeypatch.context() as patch:
        patch.setattr(FeaturePieces, "fill", filling)
        patch.setattr(hops, "_kernel", waiting)
        store = build_store(source, StoreConfig(), str(tmp_path / "gpu"), GPU)
    assert [stream == torch.cuda.current_stream() for stream in streams[:3]] == [True, False, False]
    plain, ids = build_store(source, StoreConfig(), str(tmp_path / "cpu"), InProcess()), store.nodes
    for channel in store.channels:
        ours, expected = (each.responses(channel, store.ids(ids)) for each in (store, plain))
        np.testing.assert_allclose(ours, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize(
    "bank", [{}, {"scales": 5}, {"directed": 2}, {"second_order": True}, {"scales": 0, "low": 0}]
)
def test_the_bank_is_done_with_x_when_it_says_so(source, bank):
    bank, x = BankConfig(**bank), torch.tensor(source.x)
    graph = hops.Graph.from_edges(torch.tensor(np.stack([source.src, source.dst])), len(x))
    expected = dict(apply_bank(graph, x, bank))
    for channel, responses in apply_bank(graph, x, bank):
        assert torch.equal(responses, expected[channel])
        if channel == last_to_read_x(bank):
            x.fill_(torch.nan)
    assert x.isnan().all()


@pytest.mark.pretend_gpu
@pytest.mark.parametrize("executor", [GPU, TwoGpus()], ids=["one", "two"])
def test_smoothing_uploads_the_adjacency_once_for_each_gpu(tmp_path, narrow, usage, executor):
    graph = planted(nodes=300)
    many = replace(graph, y=np.arange(300) % 9, src=np.arange(40_000) % 300)
    many = replace(many, dst=np.random.default_rng(0).integers(300, size=40_000))
    store = many.store(tmp_path / "store")
    words = "recipe.select=false", "recipe.smooth=true", "train.epochs=1"
    wavescale.train(*words, store=store.location, run=tmp_path / "run", device="cpu")
    run = open_run(tmp_path / "run")
    other = many.relabelled([5]).store(tmp_path / "other")
    usage.clear()
    rows = sum(map(len, predict_rows(run, other, executor)))
    assert rows == 300 and usage["kernels"] > 3 * 30
    assert usage["pinned bytes"] // adjacency_bytes(store) == executor.workers
    assert usage["pageable bytes"] < adjacency_bytes(store), "only the model's weights"
    assert usage["waits"] < 40 * executor.workers


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_label_and_smoothing_blocks_are_whole_vectors(tmp_path, monkeypatch, widths, device):
    """With room for 32 columns and the mass, 80 classes go 31 at a time."""
    choose = column_blocks._quickest_width
    monkeypatch.setattr(column_blocks, "_quickest_width", lambda costs, _, n: choose(costs, 32, n))
    monkeypatch.setattr("wavescale.channels.crossfit._SIDE_BY_SIDE_VALUES", 0)
    graph = tables("multiclass", nodes=702)
    edges, nodes = graph["data"]
    graph["data"] = edges, nodes.set_column(1, "label", [np.arange(702) % 80])
    words = "recipe.select=false recipe.labels=true recipe.smooth=true recipe.folds=2"
    train(tmp_path, device, *words.split(), "train.epochs=1", **graph)
    assert widths == {4, 32, 20}


@pytest.mark.pretend_gpu
@pytest.mark.parametrize("feed", ["resident", "host", "disk"])
def test_a_step_does_not_wait_for_the_gpu(tmp_path, usage, feed):
    store, counts = store_of(problem(), tmp_path / "store"), []
    for steps in (4, 16):
        keys = {"feed": feed, "epochs": 5, "batch_size": 144 // steps, "checkpoint_seconds": 999}
        seen = []
        trained(
            store, tmp_path / str(steps), gsan(), GPU, lambda *_, s=seen: s.append(usage.copy()),
            **keys,
        )  # fmt: skip
        counts.append(seen[3] - seen[2])
    assert counts[0]["waits"] == counts[1]["waits"] <= 5
    assert counts[1]["replays"] >= 2 * 15
    assert (counts[1]["pinned bytes"] == 0) == (feed == "resident")
    assert counts[1]["pageable bytes"] <= 16 * 8
    assert open_run(tmp_path / "16").finished


@pytest.mark.gpu
def test_an_upload_goes_in_pieces_and_frees_its_source_at_once(monkeypatch):
    monkeypatch.setattr(gpu_memory, "_PIECE_BYTES", 100)
    for source in (torch.randn(50, 9)[:, 2:7], torch.arange(999), torch.ones(2, 80), torch.ones(0)):
        expected = source.clone()
        uploaded = gpu_memory.upload(source, "cuda")
        source.zero_()
        assert uploaded.is_cuda and torch.equal(uploaded.cpu(), expected)
        assert len(gpu_memory._uploads.in_flight) <= 4
