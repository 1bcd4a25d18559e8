"""`Executor.gang`: one process group, which lasts until a member is lost."""

import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psutil
import ray
from ray import cloudpickle

from wavescale.common.progress import log
from wavescale.distributed import collectives, failures, hosts
from wavescale.distributed.collectives import CollectiveError
from wavescale.distributed.failures import LostError
from wavescale.distributed.group import Group
from wavescale.distributed.member import Call
from wavescale.distributed.relay import Display
from wavescale.executor import in_gang

# A loss after this long is bad luck, such as a reclaimed spot host, and starts the count anew.
_HEALTHY_SECONDS = 600


def run_gang(group: Group, task: Callable[[], Any]) -> Any:
    in_a_row = 0
    while True:
        started = time.monotonic()
        try:
            return _attempt(group, task)
        except LostError as loss:
            in_a_row = 1 if time.monotonic() - started > _HEALTHY_SECONDS else in_a_row + 1
            if in_a_row > failures.RETRIES:
                raise failures.kept_dying(loss) from loss
            log.warning("A worker was lost: %s. Starting again from the last checkpoint.", loss)


def _attempt(group: Group, task: Callable[[], Any]) -> Any:
    try:
        while any(member.call for member in group.members()):
            group.advance()
        if group.joined and group.joined != group.members():
            group.end()  # Leaving a broken process group may hang.
        if not group.joined:
            # A file where the cluster is on loopback, as torch's TCP store listens everywhere.
            file = hosts.is_loopback() and f"file://{group.temporary_folder()}/group"
            meeting = file or _on_each(group, _free_address)
            _on_each(group, partial(_join, group.layout.backend, meeting, len(group.members())))
            group.joined = group.members()
        return _on_each(group, partial(_together, task))
    except BaseException:
        group.end()
        raise


def _on_each(group: Group, task: Callable[[int], Any]) -> Any:
    """`task(rank)` on every worker, and rank 0's result."""
    shared = ray.put(cloudpickle.dumps(task))
    with Display() as display:
        quiet = display.interest._replace(level=max(display.interest.level, logging.WARNING))
        calls = list[Call]()
        for member in group.members():
            calls.append(Call(shared, member.rank, display, quiet if calls else display.interest))
            member.begin(calls[-1], group.layout)
        while not all(call.ended for call in calls) and not any(call.error for call in calls):
            group.advance()
        _call_the_roll(group, calls)
    if errors := [call.error for call in calls if call.error]:
        raise first_cause(errors)
    group.abandon([], shared)
    return calls[0].result


def _call_the_roll(group: Group, calls: list[Call]) -> None:
    """Ranks see a connection break before Ray knows of a death, so wait for word from each."""
    enough = [call.replies + 2 for call in calls]  # The next reply may be from before the break.
    while all(isinstance(call.error, CollectiveError | LostError | None) for call in calls) and any(
        not call.ended and call.replies < least for call, least in zip(calls, enough, strict=True)
    ):
        group.advance()


def first_cause(errors: Sequence[BaseException]) -> BaseException:
    """Of the ranks' errors, the one that the others follow from."""
    if own := [error for error in errors if not isinstance(error, CollectiveError | LostError)]:
        return own[0]
    if lost := [error for error in errors if isinstance(error, LostError)]:
        return min(lost, key=lambda loss: (loss.unexplained, loss.__cause__ is None))
    return collectives.explained([each for each in errors if isinstance(each, CollectiveError)])


def _free_address(rank: int) -> str:
    host = ray.util.get_node_ip_address()
    with socket.create_server((host, 0)) as probe:
        return f"tcp://{host}:{probe.getsockname()[1]}"


def _join(backend: str, meeting: str, size: int, rank: int) -> None:
    import torch.distributed as dist

    host = ray.util.get_node_ip_address()
    # gloo would follow the host's name, which often resolves to an address no peer can reach.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == host for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    with collectives.marking_errors(f"Rank {rank} on {host}"):
        dist.init_process_group(backend, meeting, rank=rank, world_size=size)


def _together(task: Callable[[], Any], rank: int) -> Any:
    token = in_gang.set(True)
    try:
        with collectives.marking_errors(f"Rank {rank} on {ray.util.get_node_ip_address()}"):
            result = task()
    finally:
        in_gang.reset(token)
    return None if rank else result
