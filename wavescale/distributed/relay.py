"""Workers' log lines, progress and epochs, shown by the driver as if they were its own."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from wavescale.common.progress import Progress, epoch_listener, listening, log

SECONDS_BETWEEN_UPDATES = 0.2

Event = tuple[str, tuple[Any, ...]]
"""A kind that `Display.show` knows, and its arguments."""


class Interest(NamedTuple):
    level: int
    """The least level that the driver shows."""
    epochs: bool
    """Whether the driver has a listener for them."""


class Display:
    """The driver's end. Its bars last for as long as it is entered."""

    def __init__(self) -> None:
        self._listener = epoch_listener.get()
        self.interest = Interest(log.getEffectiveLevel(), bool(self._listener))
        self._bars: dict[str, Progress] = {}
        self._warnings: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for bar in self._bars.values():
            bar.__exit__()

    def show(self, events: Iterable[Event]) -> None:
        shows: dict[str, Callable[..., object]]
        shows = {"line": self._line, "bar": self._bar, "epoch": self._listener or dict}
        for kind, arguments in events:
            shows[kind](*arguments)

    def _line(self, level: int, text: str) -> None:
        if text not in self._warnings:
            log.log(level, text)
        if level >= logging.WARNING:  # Every worker tends to warn of the same thing.
            self._warnings.add(text)

    def _bar(self, bar: str, start: tuple[Any, ...], done: int, note: str, closed: bool) -> None:
        if bar not in self._bars:
            label, total, unit = start
            self._bars[bar] = Progress(label, total, unit, done)
        else:
            self._bars[bar].advance(done - self._bars[bar].done, note)
        if closed:
            self._bars.pop(bar).__exit__()


class Outbox(logging.Handler):
    """A worker's end, where events wait until the driver asks."""

    def __init__(self) -> None:
        super().__init__()
        self._events, self._id = deque[Event](), uuid.uuid4().hex
        self._due: dict[int, float] = {}

    def take(self) -> list[Event]:
        return [self._events.popleft() for _ in range(len(self._events))]

    @contextmanager
    def collecting(self, interest: Interest) -> Iterator[None]:
        log.setLevel(interest.level)
        log.addHandler(self)
        Progress.relay = self._update
        try:
            with listening(self._epoch if interest.epochs else None):
                yield
        finally:
            Progress.relay = None
            log.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._events.append(("line", (record.levelno, self.format(record))))

    def _epoch(self, record: dict[str, Any]) -> None:
        self._events.append(("epoch", (record,)))

    def _update(self, progress: Progress) -> None:
        now, key = time.monotonic(), id(progress)
        if log.isEnabledFor(logging.INFO) and (progress.closed or now >= self._due.get(key, 0)):
            self._due[key] = 0 if progress.closed else now + SECONDS_BETWEEN_UPDATES
            start = progress.label, progress.total, progress.unit
            state = progress.done, progress.note, progress.closed
            self._events.append(("bar", (f"{self._id}/{key}", start, *state)))
