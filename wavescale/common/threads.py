"""Threads for work that releases the GIL: inflating, parsing, and Numba's `nogil` kernels."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from wavescale.common.resources import threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def buffer_count(memory: int, size: int) -> int:
    """How many buffers of `size` bytes one stream may have in flight: a twentieth of `memory`."""
    return max(1, min(2 * threads(), memory // 20 // size))


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`map` on this process's threads, at most `ahead` items in front of the consumer."""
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


def read_ahead(items: Iterable[Item], ahead: int = 1) -> Iterator[Item]:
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


def for_slices(work: Callable[[slice], object], length: int, grain: int) -> None:
    """Call `work` on slices that cover `length` items, on threads unless they are under `grain`."""
    count = min(threads(), length // grain) if length > grain else 1
    if count <= 1:
        work(slice(0, length))
        return
    step = -(-length // count)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, (slice(at, at + step) for at in range(0, length, step))))
