"""`Executor.map` as Ray tasks."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import count, islice
from typing import Any, NamedTuple

import ray
from ray import cloudpickle, exceptions

from wavescale.common.progress import log
from wavescale.distributed import failures, hosts, losses, relay, worker
from wavescale.distributed.layout import Layout

_RESULTS_PER_WORKER = 2
_SECONDS_BETWEEN_CHECKS = 5


# Tasks and results travel as bytes: Ray would hand arrays over read-only, and keep them pinned.
# With max_calls=0 a process that used a GPU is kept for the next task.
@ray.remote(max_calls=0, max_retries=failures.RETRIES)
def _run(task: bytes, item: bytes, layout: Layout, mailbox: relay.Mailbox) -> bytes:
    with relay.sending(mailbox), worker.working(layout):
        return cloudpickle.dumps(pickle.loads(task)(pickle.loads(item)))


@ray.remote(max_calls=0, max_retries=0)
def _import_libraries() -> None:
    import_module("torch")
    import_module("wavescale.partitioning.build")


def warm_up(layout: Layout) -> None:
    """Start every worker now, rather than each when a stage first has a task for it."""
    for _ in range(layout.workers):
        _import_libraries.options(**_placement(layout)).remote()


def _placement(layout: Layout) -> dict[str, Any]:
    return {
        "num_cpus": layout.cpus,
        "num_gpus": layout.gpus,
        "runtime_env": worker.runtime_env(layout),
    }


def map_tasks(layout: Layout, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Keep every worker busy, with few results waiting for their turn to be yielded."""
    remote, shared = _run.options(**_placement(layout)), ray.put(cloudpickle.dumps(task))
    with relay.Receiver() as receiver:
        window = _Window(layout, lambda item: remote.remote(shared, item, layout, receiver.mailbox))
        unsent = enumerate(map(cloudpickle.dumps, items))
        try:
            for turn in count():
                window.fill(unsent)
                while turn in window.running:
                    window.wait()
                    window.fill(unsent)
                if turn not in window.finished:
                    return
                result = window.finished.pop(turn)
                window.fill(unsent)
                receiver.show_pending()
                yield _result(result)
        finally:
            _cancel([sent.result for sent in window.running.values()])


class _Sent(NamedTuple):
    item: bytes
    result: ray.ObjectRef


class _Window:
    """The tasks that have been sent and whose results have not been taken, by their turn."""

    def __init__(self, layout: Layout, send: Callable[[bytes], ray.ObjectRef]) -> None:
        self._layout, self._send, self._crashes = layout, send, hosts.count_crashed()
        self.running: dict[int, _Sent] = {}
        self.finished: dict[int, ray.ObjectRef] = {}

    def fill(self, unsent: Iterator[tuple[int, bytes]]) -> None:
        self._collect(len(self.running), timeout=0)
        idle = self._layout.workers - len(self.running)
        room = self._layout.workers * _RESULTS_PER_WORKER - len(self.running) - len(self.finished)
        for turn, item in islice(unsent, min(idle, room)):
            self.running[turn] = _Sent(item, self._send(item))

    def wait(self) -> None:
        """Until a task has ended, or it is time to look at the hosts."""
        if self._collect(1, _SECONDS_BETWEEN_CHECKS):
            return
        if not hosts.room(self._layout):
            raise failures.no_hosts_left()
        # Ray retries a task of a host that fell silent only when its connection times out.
        if (crashes := hosts.count_crashed()) != self._crashes:
            self._crashes = crashes
            log.warning("The cluster has lost a host. Starting the unfinished tasks again.")
            _cancel([sent.result for sent in self.running.values()])
            self.running = {
                turn: _Sent(s.item, self._send(s.item)) for turn, s in self.running.items()
            }

    def _collect(self, most: int, timeout: float) -> bool:
        turns = {sent.result: turn for turn, sent in self.running.items()}
        ended = ray.wait(list(turns), num_returns=most, timeout=timeout)[0] if turns else []
        for result in ended:
            self.finished[turns[result]] = self.running.pop(turns[result]).result
        return bool(ended)


def _cancel(running: list[ray.ObjectRef]) -> None:
    """End tasks that nobody waits for any more, before their files are cleared away."""
    if running and ray.is_initialized():
        for task in running:
            ray.cancel(task, force=True)
        ray.wait(running, num_returns=len(running), timeout=_SECONDS_BETWEEN_CHECKS)


def _result(task: ray.ObjectRef) -> Any:
    try:
        return pickle.loads(ray.get(task))
    except exceptions.RayTaskError as error:
        raise error.cause from error
    except exceptions.RayError as error:
        raise failures.kept_dying(losses.loss_or_raise(error, "a task's worker")) from error
