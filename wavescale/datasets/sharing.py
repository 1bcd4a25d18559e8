"""Handing the reading of a graph's files to the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from wavescale.common.errors import UserError
from wavescale.common.memory import is_in_process
from wavescale.common.progress import Progress
from wavescale.datasets.fingerprints import File
from wavescale.executor import Executor

FEWEST_VALUES = 1 << 25
"""Fewer are read sooner than a private cluster starts."""


def repays_sharing(executor: Executor, parts: int, values: int) -> bool:
    return not is_in_process(executor) and parts > 1 and values >= FEWEST_VALUES


def share[Result](
    executor: Executor, jobs: Sequence[Callable[[], Result]], files: Sequence[File], label: str
) -> list[Result]:
    """The results of the picklable `jobs`, which read `files`, in order.

    Once one fails on a worker, the unfinished ones run here. A fault in the files is then reported
    at its first row whatever the workers, and files that other hosts lack, or have in another
    version, are still read.
    """
    results: dict[int, Result] = {}
    failed, files = False, [] if executor.local else files
    task = _Attempts(jobs, files, _versions(files))
    with Progress(label, len(jobs), "part") as progress:
        indices = takewhile(lambda _: not failed, range(len(jobs)))
        for index, outcome in executor.as_completed(task, indices):
            if isinstance(outcome, Exception):
                raise outcome
            if outcome:
                results[index] = outcome[0]
                progress.advance()
            failed |= not outcome
    return [results[index] if index in results else job() for index, job in enumerate(jobs)]


@dataclass
class _Attempts[Result]:
    jobs: Sequence[Callable[[], Result]]
    files: Sequence[File]
    versions: list[tuple[int, int]]

    @cached_property
    def _has_the_files(self) -> bool:
        return _versions(self.files) == self.versions

    def __call__(self, index: int) -> list[Result]:
        """Empty if the job cannot be done on this worker."""
        try:
            return [self.jobs[index]()] if self._has_the_files else []
        except (UserError, OSError):
            return []


def _versions(files: Sequence[File]) -> list[tuple[int, int]]:
    found = (file.filesystem.get_file_info(file.path) for file in files)
    return [(info.size, info.mtime_ns) for info in found]
