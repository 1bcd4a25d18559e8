"""Running a command until a deadline, and ending everything that it started."""

import ctypes
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

import psutil

ENDING_SECONDS = 3.0
"""A command is stopped this long before its deadline, so that it has gone by then."""
_PR_SET_CHILD_SUBREAPER = 36


def run_until(
    deadline: float,
    command: Sequence[str],
    environment: Mapping[str, str],
    output: IO[bytes],
    meanwhile: Callable[[], None],
) -> int | None:
    """The exit status, or `None` if time ran out. Either way none of its descendants is left."""
    # Orphans become ours, so that one which left its parent and its group is still found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # Such as the `tee` that a shell put behind our output.
    others = set(psutil.Process().children(recursive=True))
    try:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        while time.monotonic() < deadline - ENDING_SECONDS:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.1)
            meanwhile()
        return process.poll()
    finally:
        _end_descendants(others)


def _end_descendants(spared: set[psutil.Process]) -> None:
    """Ask first, since Ray then removes its files. One stuck in the driver is not waited for."""
    give_up, end = time.monotonic() + 2 * ENDING_SECONDS, psutil.Process.terminate
    while time.monotonic() < give_up:
        family = set(psutil.Process().children(recursive=True)) - spared
        if not family:
            return
        for process in family:
            with suppress(psutil.NoSuchProcess):
                end(process)
        psutil.wait_procs(family, ENDING_SECONDS / 3)
        end = psutil.Process.kill
