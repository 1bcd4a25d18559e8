"""Handing the reading of a graph's files to the workers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from wavescale.common.errors import UserError
from wavescale.common.memory import is_in_process
from wavescale.common.progress import Progress
from wavescale.executor import Executor

FEWEST_VALUES = 1 << 25
"""Fewer are read sooner than a private cluster starts."""


def repays_sharing(executor: Executor, parts: int, values: int) -> bool:
    return not is_in_process(executor) and parts > 1 and values >= FEWEST_VALUES


def share[Result](
    executor: Executor, jobs: Sequence[Callable[[], Result]], label: str
) -> list[Result]:
    """The results of the picklable `jobs`, in order.

    Once one fails on a worker, the unfinished ones run here. A fault in the files is then reported
    at its first row whatever the workers, and files that only this host has are still read.
    """
    results: dict[int, Result] = {}
    failed = False
    with Progress(label, len(jobs), "part") as progress:
        indices = takewhile(lambda _: not failed, range(len(jobs)))
        for index, outcome in executor.as_completed(partial(_try, jobs), indices):
            if isinstance(outcome, Exception):
                raise outcome
            if outcome:
                results[index] = outcome[0]
                progress.advance()
            failed |= not outcome
    return [results[index] if index in results else job() for index, job in enumerate(jobs)]


def _try[Result](jobs: Sequence[Callable[[], Result]], index: int) -> list[Result]:
    try:
        return [jobs[index]()]
    except (UserError, OSError):
        return []
