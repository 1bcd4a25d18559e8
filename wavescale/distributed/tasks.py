"""`Executor.map` as Ray tasks."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import ray
from ray import cloudpickle, exceptions

from wavescale.distributed import failures, hosts, relay, worker
from wavescale.distributed.layout import Layout

_RESULTS_PER_WORKER = 2
_SECONDS_BETWEEN_CHECKS = 10


# Tasks and results travel as bytes: Ray would hand arrays over read-only, and keep them pinned.
# With max_calls=0 a process that used a GPU is kept for the next task.
@ray.remote(max_calls=0, max_retries=failures.RETRIES)
def _run(task: bytes, item: bytes, layout: Layout, channel: relay.Channel) -> bytes:
    with relay.sending(channel), worker.working(layout):
        return cloudpickle.dumps(pickle.loads(task)(pickle.loads(item)))


def map_tasks(layout: Layout, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Keep every worker busy, with few results waiting for their turn to be yielded."""
    remote = _run.options(
        num_cpus=layout.cpus, num_gpus=layout.gpus, runtime_env=worker.runtime_env(layout)
    )
    shared, unsent = ray.put(cloudpickle.dumps(task)), iter(items)
    ordered: deque[ray.ObjectRef] = deque()
    running: list[ray.ObjectRef] = []
    with relay.Receiver() as receiver:
        try:
            while True:
                ready = [ordered.popleft()] if ordered and ordered[0] not in running else []
                room = layout.workers * _RESULTS_PER_WORKER - len(ordered)
                for item in islice(unsent, min(room, layout.workers - len(running))):
                    sent = remote.remote(shared, cloudpickle.dumps(item), layout, receiver.channel)
                    ordered.append(sent)
                    running.append(sent)
                if ready:
                    receiver.show_pending()
                    yield _result(ready[0])
                    running = _unfinished(running)
                elif running:
                    running = _wait_for_one(running, layout)
                else:
                    return
        finally:
            _cancel(running)


def _unfinished(tasks: list[ray.ObjectRef]) -> list[ray.ObjectRef]:
    return tasks and ray.wait(tasks, num_returns=len(tasks), timeout=0, fetch_local=False)[1]


def _wait_for_one(running: list[ray.ObjectRef], layout: Layout) -> list[ray.ObjectRef]:
    finished, rest = ray.wait(running, timeout=_SECONDS_BETWEEN_CHECKS, fetch_local=False)
    if not finished and not hosts.room(layout):
        raise failures.no_hosts_left()
    return rest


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
    except exceptions.OutOfMemoryError as error:
        raise failures.killed_for_memory() from error
    except (exceptions.WorkerCrashedError, exceptions.NodeDiedError) as error:
        raise failures.kept_dying() from error
