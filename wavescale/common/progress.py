"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from tqdm import tqdm

log = logging.getLogger("wavescale")

_SECONDS_BETWEEN_LINES = 10.0

EpochListener = Callable[[dict[str, Any]], object]
epoch_listener: ContextVar[EpochListener | None] = ContextVar("epoch_listener", default=None)
"""Gets each epoch's record. In a worker it is what forwards them to the driver's."""


@contextmanager
def listening(listener: EpochListener | None) -> Iterator[None]:
    token = epoch_listener.set(listener)
    try:
        yield
    finally:
        epoch_listener.reset(token)


class Progress:
    """Counts finished work and estimates the rest. Silent unless `log` shows INFO."""

    relay: ClassVar[Callable[["Progress"], None] | None] = None
    """In a worker: where progress goes instead of the screen."""

    def __init__(self, label: str, total: int | None, unit: str = "it", done: int = 0) -> None:
        self.label, self.total, self.unit = label, total, unit
        self._initial = self.done = done
        self.note, self.closed = "", False
        self._started = self._last_line = time.monotonic()
        self._large = total is None or total >= 10_000
        self._bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            unit_scale=self._large,
            leave=False,
            dynamic_ncols=True,
            disable=bool(Progress.relay)
            or not (log.isEnabledFor(logging.INFO) and sys.stderr.isatty()),
        )
        if Progress.relay:
            Progress.relay(self)

    def advance(self, count: int = 1, note: str = "") -> None:
        self.done += count
        self.note = note
        now = time.monotonic()
        if Progress.relay:
            Progress.relay(self)
        elif not self._bar.disable:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            line = tqdm.format_meter(
                self.done,
                self.total,
                now - self._started,
                ncols=0,
                prefix=self.label,
                unit=self.unit,
                unit_scale=self._large,
                postfix=note or None,
                initial=self._initial,
            )
            log.info(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.closed = True
        self._bar.close()
        if Progress.relay:
            Progress.relay(self)


def track[T](items: Iterable[T], label: str, total: int | None, unit: str = "it") -> Iterator[T]:
    """Yield `items`, counting each as one unit of work."""
    with Progress(label, total, unit) as progress:
        for item in items:
            yield item
            progress.advance()
