"""`Executor.map` and `Executor.as_completed` on a group of workers."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import ray
from ray import cloudpickle

from wavescale.common.progress import log
from wavescale.distributed import failures
from wavescale.distributed.group import Group
from wavescale.distributed.member import Call
from wavescale.distributed.relay import Display

_RESULTS_PER_WORKER = 2


def ended_calls(
    group: Group, task: Callable[[Any], Any], items: Iterable[Any], in_order: bool
) -> Generator[Call, None, None]:
    """Keep every worker busy. An item is taken only when one is free, and few results wait."""
    shared, pending = ray.put(cloudpickle.dumps(task)), list[Call]()
    with Display() as display:
        unsent = (Call(shared, item, display, display.interest) for item in items)
        try:
            while True:
                ended = [call for call in pending[: 1 if in_order else None] if call.ended]
                exhausted = (in_order or not ended) and _fill(group, pending, unsent)
                if ended:
                    pending.remove(ended[0])
                    yield ended[0]
                elif exhausted and not pending:
                    return
                group.advance(block=not ended)
                for call in pending:
                    _retry_if_lost(call)
        finally:
            group.abandon(pending, shared)


def _fill(group: Group, pending: list[Call], unsent: Iterator[Call]) -> bool:
    """Give each idle worker a call. Returns whether one was left without, for want of items."""
    while member := group.idle():
        if (call := next((call for call in pending if not call.begun), None)) is None:
            if len(pending) >= _RESULTS_PER_WORKER * group.layout.workers:
                break
            if (call := next(unsent, None)) is None:
                return True
            pending.append(call)
        member.begin(call, group.layout)
    return False


def _retry_if_lost(call: Call) -> None:
    if not isinstance(loss := call.error, failures.LostError):
        return
    if call.losses == failures.RETRIES:
        call.error = failures.kept_dying(loss)
        return
    log.warning("A worker was lost: %s. Starting its task again.", loss)
    call.begun, call.ended, call.error, call.losses = False, False, None, call.losses + 1
