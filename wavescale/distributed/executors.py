"""The executor that a command's settings call for. Ray is imported only when it is needed."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from wavescale.common import resources
from wavescale.common.errors import DeviceError, UserError
from wavescale.common.options import format_size, parse_size
from wavescale.common.progress import log
from wavescale.distributed import driver
from wavescale.distributed import layout as layouts
from wavescale.distributed.config import ClusterConfig
from wavescale.distributed.failures import explaining_memory_errors
from wavescale.distributed.layout import Layout
from wavescale.distributed.private import PrivateCluster
from wavescale.executor import Executor, InProcess

if TYPE_CHECKING:
    from wavescale.distributed.group import Group
    from wavescale.training.gpu_check import GpuReport

_SERVICE_BYTES = 350_000_000
"""Of Ray's own processes on a host."""
_SIGNS_OF_A_FULL_GPU = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "busy or unavailable")


class RayExecutor:
    """Its workers start at once, in the background, and serve until it is closed."""

    overhead = _SERVICE_BYTES + layouts.OBJECT_STORE_BYTES

    def __init__(
        self, layout: Layout, workers_per_host: int, local: bool, connect: Callable[[], object]
    ) -> None:
        from wavescale.distributed.group import Group

        self.workers, self.device = layout.workers, layout.device
        self.workers_per_host, self.local = workers_per_host, local
        self._group, starter = Group(layout), ThreadPoolExecutor(1)
        self._started = starter.submit(lambda: (connect(), self._group.members()))
        starter.shutdown(wait=False)

    @property
    def group(self) -> "Group":
        self._started.result()
        return self._group

    def close(self) -> None:
        if not self._started.exception():
            self._group.end()

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        from wavescale.distributed.remote_map import ended_calls

        with closing(ended_calls(self.group, task, items, in_order=True)) as calls:
            for call in calls:
                if call.error:
                    raise call.error
                yield call.result

    def as_completed[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result | Exception]]:
        from wavescale.distributed.remote_map import ended_calls

        calls = ended_calls(self.group, task, items, in_order=False)
        return ((call.item, call.error or call.result) for call in calls)

    def gang[Result](self, task: Callable[[], Result]) -> Result:
        from wavescale.distributed.gang import run_gang

        return run_gang(self.group, task)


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
            # A job has brought its code along.
            stack.enter_context(driver.connected(address, ships_code=not _is_job()))
            joined = True
        executor = _on_joined_cluster(config) if joined else _on_private_cluster(config, stack)
        stack.callback(executor.close)
        if executor.device == "cuda":
            group = executor.group
            if found := _tried_gpus(config, executor, trains):
                avoided = frozenset(found.faults)
                group.layout = replace(
                    group.layout, free_gpu_memory=found.free_share, avoided=avoided
                )
            elif joined:
                group.end()
                executor = _on_joined_cluster(replace(config, device="cpu"))
                stack.callback(executor.close)
            else:
                group.end()
                group.layout, executor.device = replace(group.layout, gpus=0), "cpu"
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
    cluster = stack.enter_context(closing(PrivateCluster(config.workers, cpus, present)))
    joining = stack.enter_context(ExitStack())  # Entered now, so that it ends after the workers.
    join = partial(joining.enter_context, cluster.joined())
    return RayExecutor(Layout(config.workers, cpus, gpus), config.workers, True, join)


def _local_gpus(config: ClusterConfig) -> int:
    if config.device == "cpu":
        return 0
    import torch

    if config.device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU on this machine. Use device=cpu.")
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
