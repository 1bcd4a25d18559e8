import logging

import pytest

from wavescale.common import fast_paths
from wavescale.common.progress import log


@pytest.fixture
def untried(monkeypatch):
    """As in a process that has yet to try its GPU."""
    monkeypatch.setattr(fast_paths, "_avoided", set())
    monkeypatch.setattr(fast_paths, "_faults", {})


@pytest.fixture
def warned(monkeypatch):
    """The warnings that a user would see."""
    lines, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: lines.append(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    return lines


@pytest.fixture
def usage():
    """The pretend GPU's counters, at zero."""
    from tests.pretend_gpu.timeline import usage

    usage.clear()
    return usage


@pytest.fixture
def card():
    from tests.pretend_gpu.tensors import card

    before = card.capability, card.total, card.fraction
    yield card
    card.capability, card.total, card.fraction = before
