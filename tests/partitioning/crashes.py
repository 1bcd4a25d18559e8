"""Real failures, each in a fork of one process: `python -m tests.partitioning.crashes DIR`."""

import itertools
import os
import resource
import signal
import sys
import traceback
from functools import partial, partialmethod
from pathlib import Path

import pytest

from tests.partitioning import graphs
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.executor import InProcess
from wavescale.partitioning import build_store
from wavescale.store import describe_store, open_store


def build(root, source=None):
    config = graphs.settings(2, scratch=str(root / "scratch"), keep="labelled", halo=1)
    return build_store(source or graph(), config, str(root / "store"), InProcess())


def graph():
    return graphs.random_graph(edges=250, columns=4, weighted=True, normalize="standard")


def fork(work):
    if child := os.fork():
        return child
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die_at(moment, root):
    """Be killed as a finished draft is about to be renamed, or a file to be deleted."""
    changes = itertools.count()

    def fatal(change, *arguments):
        if next(changes) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
        return change(*arguments)

    Path.replace = partialmethod(partial(fatal, Path.replace))
    Folder.remove = partialmethod(partial(fatal, Folder.remove))
    build(root)


def check_continues(root, expected):
    """Finish the job, and return which parts of the source that had to read."""
    if not (root / "store" / "manifest.json").exists():
        with pytest.raises(UserError, match=r"unfinished|no store"):
            open_store(root / "store")
    source = graph()
    store = build(root, source)
    assert graphs.contents(store) == expected
    assert describe_store(store.location)["verified"]
    assert not graphs.stray_files(store)
    assert not [path for path in root.glob("scratch/**/*") if path.is_file()]
    return set(source.reads)


def kills(root, expected):
    reads = []
    for moment in itertools.count():
        if (outcome := status(fork(partial(die_at, moment, root / str(moment))))) == 0:
            break
        assert outcome == -signal.SIGKILL
        reads.append(check_continues(root / str(moment), expected))
    assert reads[0] == {"edges", "features"}
    assert not any(reads[len(reads) // 2 :])


def full_disk(root, expected):
    def fill(limit):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(UserError, match="disk is full"):
            build(root / str(limit))

    for limit in (500, 2000, 4000, 8000):
        assert status(fork(partial(fill, limit))) == 0
        check_continues(root / str(limit), expected)


def rivals(root, expected):
    assert [*map(status, [fork(partial(build, root)) for _ in range(4)])] == [0] * 4
    assert not check_continues(root, expected)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with graphs.in_pieces():
        whole = graphs.contents(build(folder / "whole"))
        for failure in (rivals, full_disk, kills):
            failure(folder / failure.__name__, whole)
