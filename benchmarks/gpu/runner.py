"""Running parts one after another, so that none can take another's time, disk or results."""

import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.gpu.processes import run_until
from benchmarks.gpu.record import FAILED, OVERRAN, PASSED, SKIPPED, Outcome, Record

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Part:
    name: str
    seconds: float
    """The time that is kept for it. It may also use what the parts before it left."""
    arguments: Sequence[str]
    """Of `python`."""
    environment: Mapping[str, str] = field(default_factory=dict)
    spare: bool = False
    """No time is kept for it: it runs only if the parts before it left `seconds`."""
    obstacle: str = ""
    """Why it cannot run on this machine."""


def run_parts(parts: Sequence[Part], started: float, record: Record, scratch: Path) -> None:
    """Ends by `started` plus the time that is kept for the parts."""
    deadline = started
    for part in parts:
        outcome, now = (
            record.begin(part.name, f"python {shlex.join(part.arguments)}"),
            time.monotonic(),
        )
        deadline += 0 if part.spare else part.seconds
        if part.obstacle:
            outcome.status, outcome.lines = SKIPPED, [part.obstacle]
        elif not part.spare:
            _run(part, deadline, outcome, record, scratch)
        elif now + part.seconds <= deadline:
            _run(part, now + part.seconds, outcome, record, scratch)
        else:
            outcome.status, outcome.lines = SKIPPED, ["No time was left; run it by name."]
        record.save()


def _run(part: Part, deadline: float, outcome: Outcome, record: Record, scratch: Path) -> None:
    started = time.monotonic()
    scratch.mkdir(parents=True, exist_ok=True)
    # Removed from here, because a part that is killed cannot remove its own stores.
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        environment = _environment(folder) | dict(part.environment)
        command = [sys.executable, *part.arguments]
        try:
            status = run_until(deadline, command, environment, record.log, record.follow)
        finally:
            outcome.seconds = time.monotonic() - started
            record.log.write(b"\n")
            record.follow()
            record.save()
    outcome.status = OVERRAN if status is None else FAILED if status else PASSED
    if status:
        cause = f"exit status {status}" if status > 0 else signal.strsignal(-status)
        outcome.lines.append(f"Ended with: {cause}. See {Path(record.log.name).name}.")


def _environment(folder: str) -> dict[str, str]:
    # The package need not be installed, and some children run in other folders.
    paths = [str(ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "TMPDIR": folder,
        "XDG_CACHE_HOME": folder,
    }
