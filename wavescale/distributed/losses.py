"""Which of Ray's errors mean that a process or a host was lost, and how it was lost."""

import re
from contextlib import suppress
from pathlib import Path

import ray
from ray import exceptions

from wavescale.distributed import failures
from wavescale.distributed.failures import Loss

_LOSSES = (
    exceptions.RayActorError,
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
)
# Ray tells how an actor ended only in its error's text.
_CANNOT_START = "raised in its creation task"
_PROCESS = re.compile(r"\tpid: (\d+)\n.*?\tip: (\S+)", re.DOTALL)
_PROCESS_DIED = re.compile(r"worker (process has )?died")
_HOST_DIED = re.compile(r"its node has died|running on is dead|local raylet died")
# What a process writes as it crashes: an uncaught C++ error, as from NCCL's watchdog, or a signal.
_LAST_WORDS = re.compile(r"what\(\): +((?s:.*?))(?=\n\n|\n\*\*\*|\Z)|(Fatal Python error: .*)")
_LOG_SECONDS, _LOG_BYTES = 15, 100_000


def loss_or_raise(error: BaseException, who: str) -> Loss:
    """The loss that Ray's `error` reports. Any other is raised, since a retry would repeat it."""
    if isinstance(error, exceptions.OutOfMemoryError):
        raise failures.killed_for_memory() from error
    if not isinstance(error, _LOSSES) or _CANNOT_START in str(error):
        raise failures.ray_failed(error) from error
    loss = described(str(error), who)
    if memory := failures.lack_of_memory(loss.cause):
        raise memory from error
    return loss


def described(report: str, who: str) -> Loss:
    """Ray's `report` in one line, without its guesses at why processes die."""
    process = _PROCESS.search(report)
    if process:
        who = f"{who} (process {process[1]} on {process[2]})"
    if _HOST_DIED.search(report):
        return Loss(f"the host of {who} left the cluster")
    if not _PROCESS_DIED.search(report):
        lines = report.strip().splitlines()
        return Loss(f"{who} failed: {failures.one_line(lines[-1 if process else 0])}")
    if process and (words := _last_words(int(process[1]), process[2])):
        return Loss(f"{who} crashed: {words}")
    return Loss(f"{who} was killed or crashed", unexplained=True)


def _last_words(pid: int, host: str) -> str | None:
    log = ""
    if host == ray.util.get_node_ip_address():
        log = _end_of_log(pid)
    else:
        read = ray.remote(num_cpus=0, max_retries=0, resources={f"node:{host}": 0.001})
        with suppress(exceptions.RayError):  # The host may be going too.
            log = ray.get(read(_end_of_log).remote(pid), timeout=_LOG_SECONDS)
    found = _LAST_WORDS.search(log)
    return failures.one_line(found[1] or found[2]) if found else None


def _end_of_log(pid: int) -> str:
    """What a worker on this host last wrote to standard error."""
    logs = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
    file = max(logs.glob(f"worker-*-{pid}.err"), key=lambda f: f.stat().st_mtime, default=None)
    return file.read_bytes()[-_LOG_BYTES:].decode(errors="replace") if file else ""
