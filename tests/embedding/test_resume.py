"""An interrupted `embed` is continued. What it held in memory is lost, as after a kill."""

import itertools
from contextlib import suppress

import pytest

from tests.embedding.graphs import communities, embed
from wavescale.embedding import smoothing
from wavescale.partitioning import propagation
from wavescale.partitioning.spill import Spill

HOPS = 4 + 6 * 4 + 8 + 4


class Killed(BaseException):
    pass


@pytest.fixture
def hops(monkeypatch):
    """An entry for each hop, in a job that counts as long."""
    taken, step = [], smoothing.step
    monkeypatch.setattr(propagation, "SECONDS_AT_RISK", 0)
    monkeypatch.setattr(smoothing, "step", lambda *arguments: taken.append(step(*arguments)))
    return taken


def stops_at(moment, *arguments, **keys):
    """Whether `embed` made that many changes to its spill, and was stopped before the next."""
    changes = itertools.count()

    def fatal(change):
        def call(*given):
            if next(changes) >= moment:
                raise Killed
            change(*given)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(Spill, "put", fatal(Spill.put))
        patch.setattr(Spill, "drop", fatal(Spill.drop))
        embed(*arguments, **keys)
        return False
    return True


def test_continues_from_any_moment(tmp_path, hops):
    graph, repeated = communities(40, features=2), []
    expected = embed(tmp_path, graph)
    for moment in itertools.count(0, 2):
        hops.clear()
        if not stops_at(moment, tmp_path, graph):
            break
        assert embed(tmp_path, graph).equals(expected)
        assert not list((tmp_path / "scratch").iterdir())
        repeated.append(len(hops) - HOPS)
    assert len(repeated) > 20 and max(repeated) <= 8


def test_a_second_interruption_keeps_what_the_first_left(tmp_path, hops, monkeypatch):
    graph = communities(40)
    assert stops_at(22, tmp_path, graph) and (first := len(hops)) >= 8
    monkeypatch.setattr(propagation, "SECONDS_AT_RISK", 1e9)
    assert stops_at(8, tmp_path, graph)
    hops.clear()
    embed(tmp_path, graph)
    assert len(hops) <= HOPS - first


@pytest.mark.parametrize("change", ["seed", "edges", "features"])
def test_other_work_is_not_continued(tmp_path, hops, change):
    edges, nodes = communities(40, features=2)
    other_edges, other_nodes = communities(40, features=2, seed=1)
    graph = (
        other_edges if change == "edges" else edges,
        other_nodes if change == "features" else nodes,
    )
    expected = embed(tmp_path, (edges, nodes))
    assert stops_at(30, tmp_path, graph, seed=int(change == "seed"))
    assert embed(tmp_path, (edges, nodes)).equals(expected)
    assert not list((tmp_path / "scratch").iterdir())
