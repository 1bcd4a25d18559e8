"""The executor that a command's settings call for. Ray is imported only when it is needed."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from wavescale.common import resources
from wavescale.common.errors import DeviceError, UserError
from wavescale.common.options import format_size, parse_size
from wavescale.common.progress import log
from wavescale.distributed import layout as layouts
from wavescale.distributed.config import ClusterConfig
from wavescale.distributed.failures import explaining_memory_errors
from wavescale.distributed.layout import Layout
from wavescale.distributed.private import PrivateCluster
from wavescale.executor import Executor, InProcess, Item, Result

if TYPE_CHECKING:
    from wavescale.training.gpu_check import GpuReport

# Ray's services on a host, and Ray Train's controller and its barrier.
_SERVICE_BYTES = 350_000_000
_SIGNS_OF_A_FULL_GPU = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "busy or unavailable")


class RayExecutor:
    overhead = _SERVICE_BYTES + layouts.OBJECT_STORE_BYTES

    def __init__(
        self, layout: Layout, workers_per_host: int, local: bool, connect: Callable[[], object]
    ) -> None:
        self.layout, self.connect = layout, connect
        self.workers, self.device = layout.workers, layout.device
        self.workers_per_host, self.local = workers_per_host, local
        self._unused = True

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        from wavescale.distributed.remote_map import map_tasks, warm_up

        self.connect()
        if self._unused:
            warm_up(self.layout)
        self._unused = False
        return map_tasks(self.layout, task, items)

    def gang(self, task: Callable[[], Result]) -> Result:
        from wavescale.distributed.gang import run_gang

        self.connect()
        self._unused = False
        return run_gang(self.layout, task)


@contextmanager
def open_executor(
    config: ClusterConfig, memory: str | None = None, trains: bool = True
) -> Iterator[Executor]:
    """This process for one worker; otherwise Ray, which is left as it was found.

    A GPU is tried first, with all that the job will ask of it: less unless it `trains`.
    """
    if config.workers == 1 and not _address(config):
        executor = InProcess("cuda" if _local_gpus(config) else "cpu")
        if executor.device == "cuda" and not _tried_gpus(config, executor, trains):
            executor = InProcess()
        with explaining_memory_errors():
            yield executor
    else:
        with open_ray(config, memory, trains) as ray_executor:
            yield ray_executor


@contextmanager
def open_ray(
    config: ClusterConfig, memory: str | None = None, trains: bool = True
) -> Iterator[RayExecutor]:
    """The cluster that this program has joined, the one at `address`, or a private one."""
    _require_room_for_ray(memory)
    with explaining_memory_errors(), ExitStack() as stack:
        joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if not joined and (address := _address(config)):
            from wavescale.distributed import driver

            # A job has brought its code along.
            code = None if _is_job() else driver.code_environment()
            stack.enter_context(driver.connected(address, code))
            joined = True
        executor = _on_joined_cluster(config) if joined else _on_private_cluster(config, stack)
        if executor.device == "cuda":
            if found := _tried_gpus(config, executor, trains):
                executor.layout = replace(
                    executor.layout,
                    free_gpu_memory=found.free_share,
                    avoided=frozenset(found.faults),
                )
            elif joined:
                executor = _on_joined_cluster(replace(config, device="cpu"))
            else:
                executor.layout = replace(executor.layout, gpus=0)
                executor.device = "cpu"
        yield executor


def _tried_gpus(config: ClusterConfig, executor: Executor, trains: bool) -> "GpuReport | None":
    """The worst of what the workers' GPUs show, or `None` if the job is to move to the CPU."""
    from wavescale.common import fast_paths
    from wavescale.training.gpu_check import GpuReport, check_gpu

    try:
        reports = list(executor.map(check_gpu, [trains] * executor.workers))
    except DeviceError as error:
        reports = [GpuReport(str(error), {}, 0)]
    if cause := next((report.unusable for report in reports if report.unusable), None):
        remedy = "Install a build of PyTorch that suits the GPU and its driver"
        if any(sign in cause for sign in _SIGNS_OF_A_FULL_GPU):
            remedy = "Free the GPU's memory"
        if config.device == "cuda":
            raise UserError(
                f"device=cuda, but the GPU fails: {cause}. {remedy}, or use device=cpu."
            )
        log.warning(
            "The CPU does the work, because the GPU fails: %s. %s to use it.", cause, remedy
        )
        return None
    faults = {path: fault for report in reports for path, fault in report.faults.items()}
    fast_paths.report(faults)
    if isinstance(executor, InProcess):
        fast_paths.avoid(faults)
    return GpuReport(None, faults, min(report.free_share for report in reports))


def _require_room_for_ray(memory: str | None) -> None:
    if memory and parse_size("memory", memory) <= RayExecutor.overhead:
        raise UserError(
            f"memory={memory} leaves nothing for workers: Ray itself takes "
            f"{format_size(RayExecutor.overhead)}. Raise it, or use workers=1."
        )


def _is_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _address(config: ClusterConfig) -> str | None:
    return config.address or ("auto" if _is_job() else None)


def _on_joined_cluster(config: ClusterConfig) -> RayExecutor:
    from wavescale.distributed import hosts

    layout = hosts.choose_layout(config)
    if _is_job():  # Ray starts a job's driver with one thread.
        resources.set_threads(resources.usable_cores())
    return RayExecutor(
        layout, hosts.workers_per_host(layout), hosts.is_loopback(), connect=lambda: None
    )


def _on_private_cluster(config: ClusterConfig, stack: ExitStack) -> RayExecutor:
    cpus = layouts.cores_per_local_worker(config, resources.usable_cores())
    present = _local_gpus(config)
    gpus = layouts.gpus_per_local_worker(config.workers, present) if present else 0
    cluster = PrivateCluster(config.workers, cpus, present)
    stack.callback(cluster.close)

    @cache
    def connect() -> None:
        from wavescale.distributed import driver

        stack.enter_context(driver.connected(cluster.address))

    return RayExecutor(Layout(config.workers, cpus, gpus), config.workers, True, connect)


def _local_gpus(config: ClusterConfig) -> int:
    if config.device == "cpu":
        return 0
    import torch

    if config.device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU on this machine. Use device=cpu.")
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
