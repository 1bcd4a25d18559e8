from unittest import mock

import pytest
import torch

from tests.gpu.commands import assert_predicts_alike, tables, train
from wavescale.common.errors import UserError
from wavescale.common.fast_paths import FastPath, is_avoided
from wavescale.common.memory import Allowance, Budget, Capacity
from wavescale.common.progress import log
from wavescale.distributed import ClusterConfig, open_executor
from wavescale.distributed.executors import open_ray
from wavescale.distributed.layout import Layout
from wavescale.distributed.worker import working
from wavescale.executor import InProcess
from wavescale.training.gpu_check import check_gpu

pytestmark = pytest.mark.gpu


def sum_of_ranks():
    total = torch.full((3,), torch.distributed.get_rank() + 1.0, device="cuda")
    torch.distributed.all_reduce(total)
    return torch.distributed.get_backend(), total.tolist()


def test_a_worker_with_its_own_gpu_uses_nccl():
    with open_ray(ClusterConfig(workers=1)) as executor:
        assert executor.gang(sum_of_ranks) == ("nccl", [1.0] * 3)


def test_workers_that_share_a_gpu_use_gloo():
    workers = torch.cuda.device_count() + 1
    with open_ray(ClusterConfig(workers=workers, device="cuda")) as executor:
        sums = executor.map(lambda n: torch.ones(n, device="cuda").sum().item(), range(6))
        assert list(sums) == list(range(6))
        assert executor.gang(sum_of_ranks) == ("gloo", [workers * (workers + 1) / 2] * 3)


def test_running_out_of_gpu_memory_says_what_to_change():
    config = ClusterConfig(workers=2, device="cuda")
    with pytest.raises(UserError, match=r"train\.batch_size"), open_executor(config) as executor:
        list(executor.map(lambda size: torch.empty(size, device="cuda"), [2**40]))


def plans(_):
    """What precompute and training would each plan for, and all of the GPU's memory."""
    training = Budget(Allowance.of(InProcess("cuda"), None)).free("cuda")
    return Capacity.measure(InProcess("cuda"), None).gpu, training, torch.cuda.mem_get_info()[1]


def test_runs_that_share_a_gpu_plan_for_their_part_of_it():
    """A trial of `tune` or a run of `leaderboard` is a job of one worker inside a worker."""
    with open_ray(ClusterConfig(workers=2 * torch.cuda.device_count())) as executor:
        for *planned, total in executor.map(plans, range(4)):
            assert all(0.3 * total < size <= 0.425 * total for size in planned)


def test_the_commands_on_workers_that_share_a_gpu(tmp_path):
    graph, words = (
        tables("multiclass"),
        ("model.dropout=0", "train.epochs=4", "recipe.select=false"),
    )
    words += ("recipe.labels=true", "recipe.smooth=true", "train.batch_size=32")
    plain = train(tmp_path, "cpu", *words, **graph)
    run = train(tmp_path, "auto", *words, workers=2, **graph)
    assert (run.metrics["device"], run.metrics["workers"]) == ("cuda", 2)
    assert_predicts_alike(run)
    assert run.history[-1]["loss"] == pytest.approx(plain.history[-1]["loss"], rel=0.05)


@pytest.mark.parametrize("broken", ["wavescale.filters.kernels.triton_hop.step", "torch.rand"])
def test_what_fails_on_a_workers_gpu_is_avoided_by_all(monkeypatch, caplog, broken):
    def check_broken(trains):
        with mock.patch(broken, side_effect=RuntimeError("No kernel image")):
            return check_gpu(trains)

    monkeypatch.setattr("wavescale.training.gpu_check.check_gpu", check_broken)
    monkeypatch.setattr(log, "propagate", True)
    with open_executor(ClusterConfig(workers=2), trains=False) as executor:
        avoided = executor.gang(lambda: is_avoided(FastPath.HOP))
        assert (executor.device, avoided) == (
            ("cpu", False) if broken == "torch.rand" else ("cuda", True)
        )
    assert len(caplog.messages) == 1 and "No kernel image" in caplog.messages[0]


def test_a_gpu_that_a_worker_cannot_open_leaves_the_job_to_the_cpu(monkeypatch, caplog):
    def open_again(trains):
        busy = RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
        with mock.patch("torch.cuda.set_device", side_effect=busy), working(Layout(2, 1, 0.5)):
            return check_gpu(trains)

    monkeypatch.setattr("wavescale.training.gpu_check.check_gpu", open_again)
    monkeypatch.setattr(log, "propagate", True)
    with open_executor(ClusterConfig(workers=2), trains=False) as executor:
        assert executor.device == "cpu"
    assert len(caplog.messages) == 1 and "Free the GPU's memory" in caplog.messages[0]
