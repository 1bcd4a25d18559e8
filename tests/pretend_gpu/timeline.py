"""Streams, events and graphs. Work runs at once, and vector clocks tell what CUDA would order."""

import threading
from collections import Counter
from contextlib import contextmanager

import torch
import xxhash

usage = Counter()
"""Of `pinned bytes` and `pageable bytes` uploaded, `downloaded bytes`, `waits` for a stream,
`event waits`, `kernels`, `captures` and `replays`."""


class PretendError(AssertionError):
    """Something that CUDA would let pass with a wrong result."""


class Stream:
    """`clock` says how many operations of each stream precede this one's next."""

    def __init__(self, device=None):
        self.clock = Counter()
        _streams.append(self)

    def wait_stream(self, other):
        self.clock |= other.clock

    def wait_event(self, event):
        self.clock |= event.clock

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def synchronize(self):
        wait("Stream.synchronize", self.clock)


class Event:
    def __init__(self, **options):
        self.clock = Counter()

    def record(self, stream=None):
        self.clock = (stream or current_stream()).clock.copy()

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    def synchronize(self):
        wait("Event.synchronize", self.clock, "event waits")


class _Thread(threading.local):
    stream = None
    graph = None


_streams, _thread, _lock = [], _Thread(), threading.RLock()
DEFAULT_STREAM = Stream()
_finished = Counter()
"""What the host has waited for."""
_copies = []
"""Uploads from pinned memory that it has not: their stream, number, source and its digest."""


def current_stream(device=None):
    return _thread.stream or DEFAULT_STREAM


@contextmanager
def on_stream(stream):
    before, _thread.stream = _thread.stream, stream or _thread.stream
    try:
        yield
    finally:
        _thread.stream = before


def capturing():
    return _thread.graph


def refuse_in_capture(what):
    if capturing():
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")


def wait(what, clock=None, kind="waits"):
    """The host waits for `clock`, by default for all that its current stream holds."""
    refuse_in_capture(what)
    with _lock:
        usage[kind] += 1
        _finished.update((current_stream().clock if clock is None else clock) - _finished)
        done = [copy for copy in _copies if copy[1] <= _finished[copy[0]]]
        _copies[:] = [copy for copy in _copies if copy[1] > _finished[copy[0]]]
    if any(_digest(source) != digest for *_, source, digest in done):
        raise PretendError("Pinned memory changed before its copy to the GPU was waited for.")


def synchronize(device=None):
    everything = Counter()
    for stream in _streams:
        everything |= stream.clock
    wait("synchronize", everything)


def note_asynchronous_upload(source):
    stream = current_stream()
    with _lock:
        _copies.append((stream, stream.clock[stream], source, _digest(source)))


def _digest(tensor):
    return xxhash.xxh3_64_digest(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy())


def enqueue(name, reads, writes):
    """Put an operation on the current stream; fail if another stream's use of its bytes races."""
    stream = current_stream()
    with _lock:
        usage["kernels"] += 1
        stream.clock[stream] += 1
        for writing, tensors in enumerate((reads, writes)):
            for tensor in tensors:
                uses, (start, stop) = tensor.memory.uses, tensor.span
                for other in uses.keys() - {stream}:
                    ordered = max(stream.clock[other], _finished[other])
                    for (first, last, wrote), number in uses[other].items():
                        if number > ordered and (writing or wrote) and first < stop > start < last:
                            raise PretendError(f"{name} races with another stream's work.")
                uses[stream][start, stop, writing] = stream.clock[stream]


class Graph:
    """A capture records work and leaves no result; a replay runs nothing but that work."""

    def __init__(self):
        self.work = []

    def replay(self):
        usage["replays"] += 1
        with torch.no_grad():
            for name, reads, writes, run in self.work:
                enqueue(name, reads, writes)
                run()


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    synchronize()
    _thread.graph = graph
    try:
        with on_stream(stream):
            yield
    finally:
        _thread.graph = None
    usage["captures"] += 1
