"""Threads for work that releases the GIL: inflating, parsing, and Numba's `nogil` kernels."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain, islice
from threading import Lock, RLock
from typing import TYPE_CHECKING, Any

from wavescale.common.resources import threads

SMALLEST_TASK, LARGEST_TASK = 1 << 20, 1 << 25
"""In values read: enough to pay for a thread, and few enough for the threads to end together."""


class _SharedProperty(cached_property[Any]):
    """A `cached_property` that threads wait for, instead of each computing its own."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        super().__init__(compute)
        self._lock = RLock()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        with self._lock:
            return super().__get__(instance, owner)


if TYPE_CHECKING:
    from functools import cached_property as shared_property
else:
    shared_property = _SharedProperty


def thread_map[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    count: int,
    cancel: Callable[[], None] = lambda: None,
) -> list[Result]:
    """`list(map(work, items))` on `count` threads, of which the caller's takes the first item.

    Each takes the next item when it is free, so lazy items are not read ahead. After an error or
    Ctrl-C no item is begun, and `cancel` is called to cut short those under way.
    """
    numbered = enumerate(items)
    first = list(islice(numbered, count))
    helpers, lock = len(first) - 1, Lock()
    stream = chain((first.pop(0) for _ in range(len(first))), numbered)
    if helpers < 1:
        return [work(item) for _, item in stream]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def take() -> tuple[int, Item] | None:
        with lock:
            return None if errors else next(stream, None)

    def drain(taken: list[tuple[int, Item]]) -> None:
        for index, item in chain((taken.pop() for _ in range(len(taken))), iter(take, None)):
            results[index] = work(item)

    def guarded(step: Callable[[], object]) -> None:
        try:
            step()
        except BaseException as error:
            errors.append(error)
            cancel()

    with ThreadPoolExecutor(helpers) as pool:
        own = [next(stream)]
        for _ in range(helpers):
            pool.submit(guarded, partial(drain, []))
        guarded(partial(drain, own))
        guarded(pool.shutdown)
    if errors:
        raise errors[0]  # Later ones may come from the cancelling.
    return [results[index] for index in range(len(results))]


def task_count(values: int, count: int) -> int:
    """Into how many tasks to cut a kernel's work on this many values, for `count` threads."""
    if count == 1:
        return 1
    return max(1, min(values // SMALLEST_TASK, 4 * count), values // LARGEST_TASK)


def for_slices(work: Callable[[slice], object], length: int, grain: int) -> None:
    """Call `work` on slices that cover `length` items, on threads unless they are under `grain`."""
    count = max(min(threads(), length // grain), 1)
    cuts = [length * index // count for index in range(count + 1)]
    thread_map(work, map(slice, cuts, cuts[1:]), count)


def buffer_count(memory: int, size: int) -> int:
    """How many buffers of `size` bytes one stream may have in flight: a twentieth of `memory`."""
    return max(1, min(2 * threads(), memory // 20 // size))


def ordered_map[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """A lazy `map` for streams: threads work at most `ahead` items in front of the consumer."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(min(ahead, threads()))
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > ahead or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_ahead[Item](items: Iterable[Item], ahead: int = 1) -> Iterator[Item]:
    """`items`, none of them None, produced by another thread while the consumer works."""
    iterator = iter(items)
    pool = ThreadPoolExecutor(1)
    try:
        pending = deque(pool.submit(next, iterator, None) for _ in range(ahead))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, iterator, None))
            yield item
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
