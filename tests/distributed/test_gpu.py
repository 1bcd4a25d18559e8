import pytest
import torch

from wavescale.distributed import ClusterConfig, open_executor
from wavescale.distributed.executors import open_ray
from wavescale.errors import UserError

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
