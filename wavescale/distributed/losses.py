"""Which of Ray's errors mean that a worker or its host was lost, and how it was lost."""

import re
from contextlib import suppress
from pathlib import Path

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from wavescale.distributed import failures, hosts
from wavescale.distributed.failures import LostError
from wavescale.distributed.worker import Identity

_LOSSES = exceptions.RayActorError, exceptions.NodeDiedError, exceptions.LocalRayletDiedError
# Ray tells that an actor could not be built only in its error's text.
_CANNOT_START = "raised in its creation task"
# What a process writes as it crashes: an uncaught C++ error, as from NCCL's watchdog, or a signal.
_LAST_WORDS = re.compile(r"what\(\): +((?s:.*?))(?=\n\n|\n\*\*\*|\Z)|(Fatal Python error: .*)")
_LOG_SECONDS, _LOG_BYTES = 15, 100_000


def explained(error: exceptions.RayError, rank: int, identity: Identity | None) -> Exception:
    """A `LostError`, or else a `UserError` for what a retry would repeat."""
    if isinstance(error, exceptions.OutOfMemoryError):
        return failures.killed_for_memory()
    if not isinstance(error, _LOSSES) or _CANNOT_START in str(error):
        return failures.ray_failed(error)
    if identity is None:
        return LostError(f"rank {rank} ended as it was starting", unexplained=True)
    who = f"rank {rank} (process {identity.pid} on {identity.host})"
    if not hosts.is_alive(identity.node):
        return LostError(f"the host of {who} left the cluster")
    if isinstance(error, exceptions.ActorUnavailableError):
        return LostError(f"{who} stopped answering")
    if words := _last_words(identity):
        return failures.lack_of_memory(words) or LostError(f"{who} crashed: {words}")
    return LostError(f"{who} was killed or crashed", unexplained=True)


def _last_words(identity: Identity) -> str | None:
    there, log = NodeAffinitySchedulingStrategy(identity.node, soft=False), ""
    read = ray.remote(_end_of).options(num_cpus=0, max_retries=0, scheduling_strategy=there)
    with suppress(exceptions.RayError):  # The host may be going too.
        log = ray.get(read.remote(identity.log), timeout=_LOG_SECONDS) if identity.log else ""
    found = _LAST_WORDS.search(log)
    return failures.one_line(found[1] or found[2]) if found else None


def _end_of(log: str) -> str:
    return Path(log).read_bytes()[-_LOG_BYTES:].decode(errors="replace")
