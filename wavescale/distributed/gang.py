"""`Executor.gang` on Ray Train: one process group, started again when a member is lost."""

import os
import pickle
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import psutil
import ray
from ray import cloudpickle, exceptions, train
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.exceptions import (
    RayTrainError,
    WorkerGroupStartupFailedError,
    WorkerGroupStartupTimeoutError,
    WorkerHealthCheckFailedError,
    WorkerHealthCheckTimeoutError,
)
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig

from wavescale.common.progress import log
from wavescale.distributed import collectives, environment, failures, hosts, losses, relay, worker
from wavescale.distributed.layout import Layout
from wavescale.distributed.ray_train import LeanTrainer

_TRAIN_SETTINGS = {
    # Ray Train notices a finished or failed worker only this often.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    # After this long without room for the workers, their number is thought over.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "30",
    # A preempted host is handled like any lost one, which saves the process that watches for it.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# A loss after this long is bad luck, such as a reclaimed spot host, and starts the count anew.
_HEALTHY_SECONDS = 600


def run_gang(layout: Layout, task: Callable[[], Any]) -> Any:
    """Ray Train's own retries are off: they would also repeat a user's mistake."""
    payload, in_a_row = cloudpickle.dumps(task), 0
    while True:
        layout, started = _what_still_fits(layout), time.monotonic()
        try:
            return pickle.loads(_attempt(layout, payload))
        except train.WorkerGroupError as error:
            loss = _loss_among_ranks(error)
        except train.ControllerError as error:
            if isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                log.info(f"Waiting until the cluster has room for {layout.workers} workers.")
                continue
            loss = _loss_or_raise(error.controller_failure, "a starting worker")
        except exceptions.RayError as error:
            loss = losses.loss_or_raise(error, "Ray Train's controller")
        in_a_row = 1 if time.monotonic() - started > _HEALTHY_SECONDS else in_a_row + 1
        if in_a_row > failures.RETRIES:
            raise failures.kept_dying(loss)
        log.warning("A worker was lost: %s. Starting again from the last checkpoint.", loss.cause)


def _what_still_fits(layout: Layout) -> Layout:
    room = hosts.room(layout)
    if room == 0:
        raise failures.no_hosts_left()
    if room < layout.workers:
        log.warning(f"The cluster has lost a host. Going on with workers={room}.")
    return replace(layout, workers=room)


def _loss_among_ranks(failure: train.WorkerGroupError) -> failures.Loss:
    """Raises the cause unless it is a loss. A collective's error counts only if it stands alone."""
    broken, lost = [], []
    for rank, error in sorted(failure.worker_failures.items()):
        if isinstance(error, collectives.CollectiveError):
            broken.append(error)
        elif isinstance(error, exceptions.RayError | RayTrainError):
            lost.append((error, f"rank {rank}"))
        else:
            raise error from failure
    if not lost:
        raise collectives.explained(broken) from failure
    found = [_loss_or_raise(error, who) for error, who in lost]
    return min(found, key=lambda loss: loss.unexplained)


def _loss_or_raise(error: Exception, who: str) -> failures.Loss:
    if isinstance(error, WorkerHealthCheckTimeoutError):
        return failures.Loss(f"{who} stopped answering")
    if isinstance(error, WorkerHealthCheckFailedError):
        error = error.health_check_failure
    elif isinstance(error, WorkerGroupStartupFailedError):  # Only the text of its cause arrives.
        error = exceptions.RayActorError(error_msg=str(error))
    return losses.loss_or_raise(error, who)


def _attempt(layout: Layout, payload: bytes) -> bytes:
    with (
        tempfile.TemporaryDirectory(prefix="wavescale-") as folder,
        relay.Receiver() as receiver,
        environment.variables(_TRAIN_SETTINGS),
    ):
        mailbox = receiver.mailbox
        trainer = LeanTrainer(
            lambda: _rank(payload, layout, mailbox),
            scaling_config=ScalingConfig(
                num_workers=layout.workers,
                use_gpu=bool(layout.gpus),
                resources_per_worker={"CPU": layout.cpus, "GPU": layout.gpus},
            ),
            # Checkpoints go to the run's folder; this one holds only Ray's bookkeeping.
            run_config=RunConfig(  # type: ignore[arg-type]
                storage_path=folder,
                failure_config=FailureConfig(
                    max_failures=0, controller_failure_limit=0, max_preemption_failures=0
                ),
                worker_runtime_env=worker.runtime_env(layout),
            ),
        )
        return trainer.fit().return_value


def _rank(payload: bytes, layout: Layout, mailbox: relay.Mailbox) -> bytes:
    import torch.distributed as dist

    rank, host = train.get_context().get_world_rank(), ray.util.get_node_ip_address()
    with (
        _portable_errors(),
        relay.sending(mailbox, warnings_only=rank > 0),
        worker.working(layout),
        collectives.marking_errors(f"Rank {rank} on {host}"),
    ):
        _use_interface_of(host)
        meeting = broadcast_from_rank_zero(_meeting_point(host) if rank == 0 else None)
        dist.init_process_group(layout.backend, meeting, rank=rank, world_size=layout.workers)
        result = pickle.loads(payload)()
        return cloudpickle.dumps(result if rank == 0 else None)


@contextmanager
def _portable_errors() -> Iterator[None]:
    """Ray Train takes a rank whose error does not survive pickling for a dead one."""
    try:
        yield
    except Exception as error:
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        raise


def _meeting_point(host: str) -> str:
    """A file where the cluster is on loopback, as torch's TCP store listens on all interfaces."""
    if hosts.is_loopback():
        session = ray._private.worker.global_worker.node.get_session_dir_path()
        return f"file://{tempfile.mkdtemp(dir=session)}/group"
    with socket.create_server((host, 0)) as probe:
        return f"tcp://{host}:{probe.getsockname()[1]}"


def _use_interface_of(host: str) -> None:
    """gloo would follow the host's name, which often resolves to an address no peer can reach."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == host for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
