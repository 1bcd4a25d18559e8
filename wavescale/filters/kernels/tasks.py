"""Running GIL-free kernels on torch's number of threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from threading import Lock

import torch

Task = Callable[[], object]

SMALLEST_TASK, LARGEST_TASK = 1 << 20, 1 << 25
"""In values read: enough to pay for a thread, and few enough for the threads to end together."""


def task_count(values: int) -> int:
    """Into how many tasks to cut work on this many values."""
    threads = torch.get_num_threads()
    if threads == 1:
        return 1
    return max(1, min(values // SMALLEST_TASK, 4 * threads), values // LARGEST_TASK)


def run_tasks(tasks: Iterator[Task]) -> None:
    """Each thread takes the next task when it is free, so a lazy stream is never read ahead."""
    first = list(islice(tasks, 2))
    helpers = torch.get_num_threads() - 1 if len(first) > 1 else 0
    stream, lock = chain((first.pop(0) for _ in range(len(first))), tasks), Lock()

    if not helpers:
        for task in stream:
            task()
        return

    def take() -> Task | None:
        with lock:
            return next(stream, None)

    def work() -> None:
        for task in iter(take, None):
            task()

    with ThreadPoolExecutor(helpers) as pool:
        running = [pool.submit(work) for _ in range(helpers)]
        try:
            work()
        finally:
            # After an error or Ctrl-C, the helpers stop at the end of their tasks.
            stream = chain()
    for helper in running:
        helper.result()
