"""What a job does about a GPU that fails, wholly or in part."""

import sys
from contextlib import contextmanager

import pytest
import torch

import wavescale
from tests.filters.graphs import random_graph
from tests.gpu.commands import assert_predicts_alike, tables, train
from tests.partitioning.graphs import assert_matches_reference
from tests.partitioning.graphs import random_graph as random_source
from wavescale import filters
from wavescale.common import cuda_graphs
from wavescale.common.errors import UserError
from wavescale.common.fast_paths import FastPath
from wavescale.common.gpu_memory import fill_in_background
from wavescale.distributed import ClusterConfig, open_executor
from wavescale.filters import WaveletBank
from wavescale.filters.kernels import triton_hop
from wavescale.models import GSANConv, fusion, kernels
from wavescale.models.kernels import head_gpu
from wavescale.partitioning import StoreConfig, build_store
from wavescale.training.gpu_check import check_gpu

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("untried")]

QUICK = "train.epochs=3", "train.batch_size=32", "model.ensemble=false", "recipe.stages=0"
NO_COMPILER = "Failed to find C compiler. Please specify via CC environment variable."
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def raising(text):
    def fail(*arguments, **options):
        raise RuntimeError(f"{text}\nCUDA kernel errors might be asynchronously reported.")

    return fail


def break_triton(monkeypatch):
    monkeypatch.setattr(type(triton_hop._finish_rows), "run", raising(NO_COMPILER))
    monkeypatch.setattr(fusion, "JOB_ACTIVATIONS", 0)


def remove_triton(monkeypatch):
    for package, name in (
        (filters.kernels, "triton_hop"),
        (kernels, "head_gpu"),
        (kernels, "layers_gpu"),
    ):
        monkeypatch.delattr(package, name, raising=False)
        monkeypatch.delitem(sys.modules, f"{package.__name__}.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(fusion, "JOB_ACTIVATIONS", 0)


def skew_hop(monkeypatch):
    step = triton_hop.step
    monkeypatch.setattr(triton_hop, "step", lambda g, op, *rest: step(g, op.times(1.001), *rest))


def skew_head_gradient(monkeypatch):
    backward = head_gpu._Attend.backward

    def skewed(ctx, gradient):
        return backward(ctx, 1.2 * gradient)

    monkeypatch.setattr(head_gpu._Attend, "backward", skewed)


def freeze_replays(monkeypatch):
    """A replay that does not see its new batch."""
    capture = cuda_graphs.Captured._capture

    def stale(self, key, buffers):
        capture(self, key, buffers)
        graph, _, result = self.graphs[key]
        self.kept, self.graphs[key] = buffers, (graph, [b.clone() for b in buffers], result)

    monkeypatch.setattr(cuda_graphs.Captured, "_capture", stale)


def break_capture(monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", raising("CUDA error: operation not supported"))


def wait_inside_capture(monkeypatch):
    """The capture begins, and CUDA itself invalidates it."""
    graph = torch.cuda.graph

    @contextmanager
    def waiting(*arguments, **options):
        with graph(*arguments, **options):
            yield
            torch.rand(1, device="cuda").item()

    monkeypatch.setattr(torch.cuda, "graph", waiting)


def test_a_sound_gpu_passes_in_silence(warned, monkeypatch):
    if "tests.pretend_gpu.launches" in sys.modules:
        monkeypatch.setattr("tests.pretend_gpu.launches.MOST_INTERPRETED_NODES", 1000)
    states = torch.get_rng_state(), torch.cuda.get_rng_state()
    with open_executor(ClusterConfig()) as executor:
        assert executor.device == "cuda"
    assert warned == []
    assert all(map(torch.equal, states, (torch.get_rng_state(), torch.cuda.get_rng_state())))


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        (break_triton, "the Triton hop and the fused layers: Failed to find C compiler"),
        (remove_triton, "the Triton hop and the fused layers: import of triton halted"),
        (skew_hop, "the Triton hop: its result differs from the plain form's"),
        (skew_head_gradient, "the fused layers: the gradient of the attention differs"),
        (freeze_replays, "CUDA graphs: a replayed step differs"),
        (break_capture, "CUDA graphs: CUDA error: operation not supported"),
        (wait_inside_capture, "CUDA graphs: "),
    ],
)
def test_a_faulty_fast_path_gives_way_to_the_plain_form(tmp_path, monkeypatch, warned, fault, line):
    fault(monkeypatch)
    words, graph = (*QUICK, "model.dropout=0"), tables("multiclass")
    run = train(tmp_path, "cuda", *words, **graph)
    assert len(warned) == 1 and line in warned[0] and "\n" not in warned[0]
    plain = train(tmp_path, "cpu", *words, **graph)
    first_stages = (each.report["tried"][0]["valid"] for each in (run, plain))
    assert run.metrics["device"] == "cuda"
    assert next(first_stages) == pytest.approx(next(first_stages), abs=0.05)
    assert_predicts_alike(run)


def test_the_plain_hop_keeps_the_stores_bound(tmp_path, monkeypatch):
    skew_hop(monkeypatch)
    source = random_source(weighted=True)
    with open_executor(ClusterConfig(device="cuda"), trains=False) as executor:
        for name, bank in {"a": {"dtype": "float32", "directed": 1}, "b": {"scales": 5}}.items():
            config = StoreConfig(filters.BankConfig(**bank))
            store = build_store(source, config, str(tmp_path / name), executor)
            assert_matches_reference(store, source)


def test_a_gpu_that_torch_has_no_kernels_for(tmp_path, monkeypatch, warned):
    monkeypatch.setattr("wavescale.training.gpu_check.upload", raising(NO_KERNEL))
    missing = {"data": "tables", "data.edges": tmp_path / "none", "data.nodes": tmp_path / "none"}
    with pytest.raises(UserError, match=f"{NO_KERNEL}. Install .* device=cpu"):
        wavescale.precompute(store=tmp_path / "store", device="cuda", **missing)
    assert warned == [] and not list(tmp_path.iterdir())
    assert train(tmp_path, "auto", *QUICK, **tables("multiclass")).metrics["device"] == "cpu"
    assert len(warned) == 1 and NO_KERNEL in warned[0] and "\n" not in warned[0]


def test_a_kernel_that_spoils_the_gpu_sends_the_job_to_the_cpu(monkeypatch, warned):
    fail = raising("CUDA error: an illegal memory access was encountered")

    def spoil(*arguments):
        monkeypatch.setattr("wavescale.training.gpu_check.upload", fail)
        fail()

    monkeypatch.setattr(triton_hop, "step", spoil)
    with open_executor(ClusterConfig()) as executor:
        assert executor.device == "cpu"
    assert len(warned) == 1 and "the Triton hop left it unusable" in warned[0]


def test_a_layer_in_a_users_own_code_tries_the_kernels_too(monkeypatch, warned):
    break_triton(monkeypatch)
    edge_index, weight, _ = random_graph(40, seed=0, weighted=True)
    inputs = torch.randn(40, 5), edge_index, weight
    for layer in (WaveletBank(), GSANConv(5, 8, heads=2)):
        expected = layer(*inputs)
        with torch.inference_mode():
            actual = layer.cuda()(*(part.cuda() for part in inputs))
        torch.testing.assert_close(actual.cpu(), expected, rtol=1e-4, atol=1e-4)
    assert len(warned) == 2 and all(NO_COMPILER[:-1] in line for line in warned)


def test_a_sound_kernel_passes_under_the_callers_modes(monkeypatch, warned):
    monkeypatch.setattr(fusion, "JOB_ACTIVATIONS", 0)
    layer, edge_index = GSANConv(5, 8).cuda(), random_graph(9, seed=0)[0].cuda()
    with torch.inference_mode(), torch.autocast("cuda"):
        assert layer(torch.randn(9, 5, device="cuda"), edge_index).isfinite().all()
    assert warned == []


@pytest.mark.pretend_gpu
def test_a_gpu_without_bfloat16_trains_in_float32(tmp_path, card, warned):
    card.capability = 7, 5
    words, graph = (*QUICK, "model.dropout=0", "recipe.select=false"), tables("multiclass")
    run, plain = (train(tmp_path, device, *words, **graph) for device in ("cuda", "cpu"))
    assert run.history[-1]["loss"] == pytest.approx(plain.history[-1]["loss"], rel=1e-3)
    assert warned == []


@pytest.mark.pretend_gpu
def test_a_full_gpu_is_left_alone(card, warned):
    card.total = card.allocated
    with open_executor(ClusterConfig()) as executor:
        assert executor.device == "cpu"
    assert len(warned) == 1 and "Free the GPU's memory" in warned[0]


def test_a_background_upload_works_in_inference_mode():
    with torch.inference_mode():
        filled = fill_in_background(torch.zeros(3, device="cuda"), lambda target: target.fill_(2))
        assert filled().tolist() == [2, 2, 2]


def test_a_job_that_does_not_train_tries_only_the_hop(monkeypatch):
    break_triton(monkeypatch)
    assert set(check_gpu(trains=False).faults) == {FastPath.HOP}
