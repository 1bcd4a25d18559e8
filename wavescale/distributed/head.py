"""The process that runs a private cluster until its standard input has a byte, or closes.

`python -m wavescale.distributed.head CPUS GPUS WORKERS` prints the cluster's address. The pipe
closes when the command ends, even by `kill -9`; then every Ray process and temporary file goes.
"""

import ctypes
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import psutil
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.parameter import RayParams

from wavescale.distributed.layout import OBJECT_STORE_BYTES

_raylet = import_module("ray._raylet")  # Compiled, with incomplete type stubs.
_PR_SET_CHILD_SUBREAPER = 36
_AGENT_PORTS = (
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
)
_start_process = services.start_ray_process


@contextmanager
def on_loopback() -> Iterator[None]:
    """For joining the cluster. Ray's variables would come too late if a program has imported it."""
    _raylet.Config.initialize("")  # Reads RAY_AUTH_MODE again.
    before = ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before


class _QuietNode(Node):
    """A head without the dashboard's processes, which Ray has no setting to leave out."""

    def start_api_server(self, **options: Any) -> None:
        """Even when disabled, the dashboard asks cloud metadata addresses about the machine."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        for port in _AGENT_PORTS:  # The raylet waits to learn them; -1 means "not in use".
            _raylet.persist_port(self._session_dir, self._node_id, port, -1)
        services.start_ray_process = _with_idle_agent
        super().start_raylet(*arguments, **options)


def _with_idle_agent(command: list[str], *arguments: Any, **options: Any) -> Any:
    """The raylet insists on a dashboard agent; `cat` too lives until the raylet's pipe closes."""
    # The shell swallows the options that the raylet appends.
    return _start_process([*command, "--dashboard_agent_command=sh -c cat"], *arguments, **options)


def _start(cpus: int, gpus: int, workers: int, folder: str) -> Node:
    settings: dict[str, Any] = {
        # Prestarted processes would lack the workers' environment, and never be used.
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        # Ray would start spare processes while the first ones are still starting.
        "worker_maximum_startup_concurrency": workers,
        "worker_niceness": 0,
        "task_oom_retries": 1,
        "enable_metrics_collection": False,
        "task_events_report_interval_ms": 0,
    }
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=cpus,
        num_gpus=gpus,  # As torch counts them: Ray asks NVML, which a container may lack.
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=folder,
        no_monitor=True,
        include_log_monitor=False,  # type: ignore[arg-type]
        _system_config=settings,
    )
    return _QuietNode(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)


def _kill_descendants() -> None:
    while family := psutil.Process().children(recursive=True):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=1)


def _end(folder: str) -> None:
    _kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _end_with_input(folder: str) -> None:
    os.read(0, 1)
    _end(folder)


def main(cpus: int, gpus: int, workers: int) -> None:
    if sys.platform == "linux":  # Adopt orphaned workers, so that none is overlooked.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # Not TMPDIR, which may be too long for the paths of Ray's sockets.
    folder = tempfile.mkdtemp(prefix="wavescale-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    signal.signal(signal.SIGTERM, lambda *_: _end(folder))
    watcher = threading.Thread(target=_end_with_input, args=(folder,))
    watcher.start()
    try:
        node = _start(cpus, gpus, workers, folder)
        print(node.gcs_address, flush=True)
        watcher.join()
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        _end(folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
