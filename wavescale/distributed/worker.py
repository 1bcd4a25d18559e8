"""A worker's process: a Ray actor that runs one call at a time, on a thread of its own.

The actor's main thread stays free to answer the driver, with the call's messages so far.
"""

import os
import pickle
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import psutil
import ray
from ray import cloudpickle

from wavescale.common import resources
from wavescale.common.errors import DeviceError
from wavescale.common.imports import import_quickly
from wavescale.distributed import relay
from wavescale.distributed.layout import Layout


class Identity(NamedTuple):
    pid: int
    host: str
    node: str
    """Ray's id of the host."""
    log: str | None
    """The file on that host which gets its standard error."""


class Reply(NamedTuple):
    events: list[relay.Event]
    outcome: bytes | None
    """Once the call has ended: its result and None, or its error and a traceback, pickled."""


class Worker:
    """Tasks, items and results travel as bytes: Ray would hand arrays over read-only."""

    def __init__(self) -> None:
        self._thread, self._outbox = ThreadPoolExecutor(1), relay.Outbox()
        self._task: Callable[[], Callable[[Any], Any]] | None = None
        self._running: Future[bytes] = Future()
        self._thread.submit(import_quickly, "wavescale.training.train")

    def identity(self) -> Identity:
        log = next((file.path for file in psutil.Process().open_files() if file.fd == 2), None)
        node = ray.get_runtime_context().get_node_id()
        return Identity(os.getpid(), ray.util.get_node_ip_address(), node, log)

    def begin(
        self, task: bytes | None, item: bytes, layout: Layout, interest: relay.Interest
    ) -> Reply:
        """Without a `task`, the last one is called again, with whatever it has kept."""
        self._task = cache(partial(pickle.loads, task)) if task else self._task
        self._running = self._thread.submit(self._call, item, layout, interest)
        return self.poll()

    def poll(self) -> Reply:
        ended = wait([self._running], relay.SECONDS_BETWEEN_UPDATES).done
        return Reply(self._outbox.take(), self._running.result() if ended else None)

    def forget(self) -> None:
        """Free what the last task has kept."""
        self._task, self._running = None, Future()
        self._thread.submit(resources.release_memory)

    def _call(self, item: bytes, layout: Layout, interest: relay.Interest) -> bytes:
        try:
            with self._outbox.collecting(interest), working(layout):
                assert self._task
                return cloudpickle.dumps((self._task()(pickle.loads(item)), None))
        except BaseException as error:
            return cloudpickle.dumps((_portable(error), traceback.format_exc()))


def _portable(error: BaseException) -> Exception:
    """An error that the driver can unpickle, and that does not pass for its own exit."""
    with suppress(Exception):
        if isinstance(error, Exception):
            return pickle.loads(cloudpickle.dumps(error))
    return RuntimeError(f"{type(error).__name__}: {error}")


def runtime_env(layout: Layout) -> dict[str, dict[str, str]]:
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
    # NCCL reaches the host's other GPUs directly only if Ray has not hidden them.
    all_gpus = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    return {"env_vars": all_gpus | dict.fromkeys(threads, str(layout.cpus))}


@contextmanager
def working(layout: Layout) -> Iterator[None]:
    """Use the cores and the GPU that Ray has reserved, and leave the GPU's memory free after."""
    resources.set_threads(layout.cpus)
    if not layout.gpus:
        yield
        return
    import torch

    from wavescale.common.fast_paths import avoid

    # Ray names a GPU as CUDA_VISIBLE_DEVICES does, if that is set; torch counts the visible ones.
    name, visible = str(ray.get_gpu_ids()[0]), os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        torch.cuda.set_device(visible.split(",").index(name) if visible else int(name))
        if layout.gpus < 1:  # Plans follow this limit, and so does torch's cache.
            torch.cuda.set_per_process_memory_fraction(layout.gpus * layout.free_gpu_memory)
    except RuntimeError as error:
        raise DeviceError(f"A worker cannot open its GPU: {str(error).splitlines()[0]}") from error
    avoid(layout.avoided)
    try:
        yield
    finally:
        with suppress(RuntimeError):  # A spoilt GPU must not hide the work's own outcome.
            torch.cuda.empty_cache()
