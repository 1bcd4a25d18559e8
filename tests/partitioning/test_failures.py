"""Crashes, rival jobs and object stores."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.partitioning import graphs
from tests.partitioning.graphs import random_graph
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.partitioning import build_store, propagation
from wavescale.partitioning.spill import Spill
from wavescale.store import describe_store, files, open_store


def test_rivals_a_full_disk_and_a_kill_at_every_moment(tmp_path):
    # One thread, because the script forks.
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.partitioning.crashes", tmp_path]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def fail_at_block(failing, computed):
    keep = propagation.Propagation.keep

    def counted(self, columns, responses):
        if len(computed) == failing:
            raise KeyboardInterrupt
        computed.append(columns)
        keep(self, columns, responses)

    return mock.patch.object(propagation.Propagation, "keep", counted)


def test_finished_blocks_are_kept_when_the_budget_changes(build):
    source, computed = random_graph(columns=7), []
    with graphs.in_pieces(width=2), fail_at_block(1, []), pytest.raises(KeyboardInterrupt):
        build(source)
    with graphs.in_pieces(width=3), fail_at_block(None, computed):
        store = build(source)
        assert computed == [range(2, 5), range(5, 7)]
        assert source.reads == {"edges": 1, "features": 1}
        assert graphs.contents(store) == graphs.contents(build(source, "whole"))


@pytest.mark.parametrize(("seconds", "blocks"), [(60, 3), (0, 2)])
def test_blocks_in_memory_are_lost_only_if_they_were_quick(build, monkeypatch, seconds, blocks):
    monkeypatch.setattr(propagation, "SECONDS_AT_RISK", seconds)
    source, computed = random_graph(), []
    with graphs.in_pieces(hold=True):
        with fail_at_block(1, []), pytest.raises(KeyboardInterrupt):
            build(source)
        with fail_at_block(None, computed):
            store = build(source)
    assert len(computed) == blocks
    assert source.reads == {"edges": 1, "features": 2}
    graphs.assert_matches_reference(store, source)


def test_an_abandoned_job_gives_its_disk_to_the_next(build, tmp_path):
    def interrupted(source):
        with graphs.in_pieces(), fail_at_block(1, []), pytest.raises(KeyboardInterrupt):
            build(source)
        return {*tmp_path.rglob("*.arrow"), *tmp_path.glob("scratch/*/*/*")}

    first, second = interrupted(random_graph()), interrupted(random_graph(seed=1))
    assert first
    assert not first & second


def test_spilled_values_beyond_two_to_the_31(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(4 * (2**31 + 5))
        file.write(np.float32([1, 2]).tobytes())
    values = Spill(Folder(tmp_path)).get("sparse", np.float32, 2**31 + 4, 2**31 + 7)
    assert values.tolist() == [0, 1, 2]


def test_a_store_on_an_object_store_is_continued_relabelled_and_replaced(build, object_store):
    source, location, hosts = random_graph(), object_store.format("life"), graphs.OtherHosts()
    with graphs.in_pieces(width=3, edges=1000, batch=10**6):
        with fail_at_block(1, []), pytest.raises(KeyboardInterrupt):
            build(source, location, hosts)
        with pytest.raises(UserError, match="unfinished"):
            open_store(location)
        store = build(source, location, hosts)
        assert source.reads == {"edges": 1, "features": 1}
        assert graphs.contents(store) == graphs.contents(build(source, "local"))
    graphs.assert_matches_reference(open_store(location), source)
    assert store.dataset().count_rows() == 120
    assert build(source.but(split=source.split[::-1]), location).groups == store.groups
    with pytest.raises(UserError, match="overwrite=true"):
        build(random_graph(seed=1), location)
    store = build(random_graph(seed=1), location, overwrite=True)
    assert not graphs.stray_files(store)
    shard = store.groups["features"]["shards"][0]
    store.folder.write_bytes(shard["path"], bytes(shard["bytes"]))
    with pytest.raises(UserError, match="fails its checksum"):
        describe_store(location)


def test_local_copies_of_a_remote_store_give_way(build, object_store, monkeypatch, tmp_path):
    source = random_graph()
    store = build(source, object_store.format("staged"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(files, "free_disk", lambda _: 0)
    np.testing.assert_allclose(store.responses("x", range(120)), source.x, rtol=1e-3)
    assert len(list(tmp_path.glob("wavescale/staged/*"))) == 1


@pytest.mark.parametrize("seed", [0, 1])
def test_a_rival_on_another_host_finishes_first(build, object_store, tmp_path, seed):
    """The same job then takes the rival's store, and another job leaves it alone."""
    location, rival = object_store.format(f"rivals{seed}"), random_graph(seed=seed)
    keep, published = propagation.Propagation.keep, []

    def overtaken(self, columns, responses):
        config = graphs.settings(scratch=str(tmp_path / "elsewhere"))
        with mock.patch.object(propagation.Propagation, "keep", keep):
            published.append(build_store(rival, config, location, graphs.OtherHosts()))
        keep(self, columns, responses)

    with (
        graphs.in_pieces(width=3, edges=1000, batch=10**6),
        mock.patch.object(propagation.Propagation, "keep", overtaken),
        pytest.raises(UserError, match="other edges") if seed else nullcontext(),
    ):
        build(random_graph(), location, graphs.OtherHosts())
    assert open_store(location).manifest == published[0].manifest
    assert describe_store(location)["verified"]


@pytest.mark.parametrize("remote", [False, True])
def test_a_failed_write_leaves_the_old_file(request, tmp_path, remote):
    folder = Folder(request.getfixturevalue("s3").format("files") if remote else tmp_path)
    folder.write_json("a/b.json", [1])
    with pytest.raises(ZeroDivisionError), folder.create("a/b.json") as file:
        file.write(b"half")
        file.write(1 / 0)
    assert (folder.read_json("a/b.json"), folder.sizes()) == ([1], {"a/b.json": 8})
