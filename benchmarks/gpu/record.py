"""The output folder: for each group of parts a log, and a table that is always up to date."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.results import MARK, MISSED

PASSED, FAILED, OVERRAN, SKIPPED, UNFINISHED = (
    "passed",
    "FAILED",
    "OVERRAN",
    "skipped",
    "unfinished",
)


@dataclass
class Outcome:
    name: str
    status: str = UNFINISHED
    seconds: float = 0.0
    lines: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """A missed speed target is a finding, not a failure."""
        return self.status not in (PASSED, SKIPPED)

    def __str__(self) -> str:
        missed = self.status == PASSED and any(MISSED in line for line in self.lines)
        head = f"{self.name:<14}{'missed' if missed else self.status:<11}{self.seconds:4.0f} s"
        return "\n    ".join([head, *self.lines])


class Record:
    """Parts write straight into `log`, so their output survives even this process's death."""

    def __init__(self, folder: Path, name: str, heading: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.heading, self.outcomes = heading, list[Outcome]()
        self._table, path = folder / f"{name}.txt", folder / f"{name}.log"
        path.write_bytes(b"")
        self.log, self._reader = path.open("ab", buffering=0), path.open("rb")
        self._unfinished_line = b""

    def begin(self, name: str, description: str) -> Outcome:
        self.log.write(f"\n==== {name}: {description}\n".encode())
        self.outcomes.append(Outcome(name))
        self.save()
        return self.outcomes[-1]

    def follow(self) -> None:
        """Show what the log has gained, and copy the results in it to the table."""
        *lines, self._unfinished_line = (self._unfinished_line + self._reader.read()).split(b"\n")
        for line in (raw.decode(errors="replace") for raw in lines):
            # Another process may have left its own line open.
            if result := line.partition(MARK)[2]:
                self.outcomes[-1].lines.append(result)
                self.save()
            print(line)
        sys.stdout.flush()

    def save(self) -> None:
        draft = self._table.with_suffix(".draft")
        draft.write_text(f"{self}\n")
        draft.replace(self._table)

    def close(self) -> None:
        self.log.close()
        self._reader.close()

    def __str__(self) -> str:
        return "\n".join([self.heading, *map(str, self.outcomes)])
