"""Workers' log lines, progress and epochs, shown by the driver as if they were its own.

They travel through the cluster's key-value store, which costs no further process or port.
"""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

from ray.experimental import internal_kv

from wavescale.common.progress import Progress, epoch_listener, listening, log

_NAMESPACE = "wavescale"
_SECONDS_BETWEEN_UPDATES = 0.1


class Mailbox(NamedTuple):
    name: str
    level: int
    """The least level that the driver shows."""
    epochs: bool
    """Whether the driver has a listener for them."""


class Receiver:
    """Shows what is sent to `mailbox` for as long as it is entered."""

    def __init__(self) -> None:
        self._listener, self._failures = epoch_listener.get(), list[Exception]()
        self.mailbox = Mailbox(uuid.uuid4().hex, log.getEffectiveLevel(), bool(self._listener))
        self._bars: dict[str, Progress] = {}
        self._warnings: set[str] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        self._thread.join()
        with suppress(*[Exception] * bool(kind)):  # A lost head must not hide the first error.
            self.show_pending()
        for bar in self._bars.values():
            bar.__exit__()
        if self._failures and kind is not KeyboardInterrupt:
            raise self._failures[0]

    def show_pending(self) -> None:
        shows: dict[str, Callable[..., None]]
        shows = {"line": self._show_line, "bar": self._show_bar, "epoch": self._show_epoch}
        with self._lock:
            for key in sorted(
                internal_kv._internal_kv_list(self.mailbox.name, namespace=_NAMESPACE)
            ):
                event = json.loads(internal_kv._internal_kv_get(key, namespace=_NAMESPACE))
                internal_kv._internal_kv_del(key, namespace=_NAMESPACE)
                shows[event.pop("kind")](**event)

    def _listen(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_UPDATES):
            self.show_pending()

    def _show_epoch(self, record: dict[str, Any]) -> None:
        try:
            if self._listener and not self._failures:
                self._listener(record)
        except Exception as error:  # The caller's own, to be raised on the caller's thread.
            self._failures.append(error)
            internal_kv._internal_kv_put(f"stop/{self.mailbox.name}", "1", namespace=_NAMESPACE)

    def _show_line(self, level: int, text: str) -> None:
        if text not in self._warnings:
            log.log(level, text)
        if level >= logging.WARNING:  # Every worker tends to warn of the same thing.
            self._warnings.add(text)

    def _show_bar(self, bar: str, start: list[Any], done: int, note: str, closed: bool) -> None:
        if bar not in self._bars:
            label, total, unit = start
            self._bars[bar] = Progress(label, total, unit, done)
        else:
            self._bars[bar].advance(done - self._bars[bar].done, note)
        if closed:
            self._bars.pop(bar).__exit__()


class _Sender(logging.Handler):
    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__()
        self._mailbox = mailbox
        self._id = uuid.uuid4().hex
        self._last_sent: dict[int, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.send("line", level=record.levelno, text=self.format(record))

    def update(self, progress: Progress) -> None:
        now, last = time.monotonic(), self._last_sent.get(id(progress))
        if not progress.closed and last is not None and now - last < _SECONDS_BETWEEN_UPDATES:
            return
        self._last_sent[id(progress)] = now
        if progress.closed:
            del self._last_sent[id(progress)]
        self.send(
            "bar",
            bar=f"{self._id}/{id(progress)}",
            start=[progress.label, progress.total and int(progress.total), progress.unit],
            done=int(progress.done),
            note=progress.note,
            closed=progress.closed,
        )

    def send(self, kind: str, **event: Any) -> None:
        key = f"{self._mailbox.name}/{time.time_ns()}/{self._id}"
        internal_kv._internal_kv_put(key, json.dumps(event | {"kind": kind}), namespace=_NAMESPACE)


@contextmanager
def sending(mailbox: Mailbox, warnings_only: bool = False) -> Iterator[None]:
    """In a worker: send the block's log, progress and epochs to the driver."""
    sender = _Sender(mailbox)

    def relay(progress: Progress) -> None:
        if log.isEnabledFor(logging.INFO):
            sender.update(progress)

    def forward(record: dict[str, Any]) -> None:
        if internal_kv._internal_kv_exists(f"stop/{mailbox.name}", namespace=_NAMESPACE):
            raise RuntimeError("The driver's on_epoch has failed.")
        sender.send("epoch", record=record)

    log.setLevel(max(mailbox.level, logging.WARNING if warnings_only else 0))
    log.addHandler(sender)
    Progress.relay = relay
    try:
        with listening(forward if mailbox.epochs else None):
            yield
    finally:
        Progress.relay = None
        log.removeHandler(sender)
