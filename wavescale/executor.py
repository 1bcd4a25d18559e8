"""How the lower layers hand out parallel work without knowing about Ray."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol

in_gang = ContextVar("in_gang", default=False)
"""Whether this is a rank of `Executor.gang`. The process group alone does not tell: it lasts."""


class Executor(Protocol):
    """Runs picklable functions on workers. A function may be run again after a failure."""

    workers: int
    """Tasks, or ranks, that run at once."""
    workers_per_host: int
    """How many of them share one host's memory budget."""
    local: bool
    """Whether every worker runs on the caller's host."""
    device: str
    """`cpu` or `cuda`; a worker's GPU is its current CUDA device."""
    overhead: int
    """Bytes of each host's memory that the executor's own processes take."""

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `task(item)` for each item, in the items' order."""

    def as_completed[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Yield each item with its result or error, and only then take another for that worker."""

    def gang[Result](self, task: Callable[[], Result]) -> Result:
        """Run `task` on every worker in one `torch.distributed` group; return rank 0's result."""


class InProcess:
    """One worker: the calling process, with no process group."""

    workers = 1
    workers_per_host = 1
    local = True
    overhead = 0

    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return map(task, items)

    def as_completed[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result | Exception]]:
        for item in items:
            try:
                outcome: Result | Exception = task(item)
            except Exception as error:
                outcome = error
            yield item, outcome

    def gang[Result](self, task: Callable[[], Result]) -> Result:
        return task()
