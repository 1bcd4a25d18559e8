"""Refusals, crashes, damage and full disks: a finished run stays whole, and the cause is named."""

import errno
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import wavescale
from benchmarks.harness import WAVESCALE, run_command
from tests.gcs import refuse
from tests.jobs.tables import edges_within, graph, predict, thirds, train
from tests.partitioning.graphs import stray_files
from wavescale import UserError
from wavescale.common import folders, leftovers, memory
from wavescale.common.errors import NoRoomError
from wavescale.common.folders import Folder
from wavescale.partitioning import shards

CLASSES = np.arange(300) % 3
X = CLASSES + 2 * np.random.default_rng(0).standard_normal(300)
DATA = graph(edges_within(CLASSES, 6), x=X, label=CLASSES, split=thirds(300))
PLAIN = "recipe.select=false", "train.epochs=3", "train.checkpoint_seconds=0"


def fail_at(epoch):
    def on_epoch(record):
        if record["epoch"] == epoch:
            raise KeyboardInterrupt

    return on_epoch


def retrain(folder, *words, **keys):
    keys |= {"data": DATA, "run": folder / "run", "cache": folder / "cache"}
    return wavescale.train(*PLAIN, *words, **keys)


@pytest.mark.parametrize("change", [["overwrite=true", "seed=1"], ["train.epochs=6"]])
def test_a_finished_run_stays_until_its_replacement_is_finished(tmp_path, change):
    retrain(tmp_path, "recipe.smooth=true")
    before, words = predict(tmp_path), ["recipe.smooth=true", "train.epochs=6", *change]
    wavescale.report(run=tmp_path / "run")
    with pytest.raises(UserError, match="Use memory="):
        retrain(tmp_path, *words, "memory=100MB")
    with pytest.raises(KeyboardInterrupt):
        retrain(tmp_path, *words, on_epoch=fail_at(5))
    np.testing.assert_equal(predict(tmp_path), before)
    assert (tmp_path / "run/report.html").exists()

    records = []
    assert retrain(tmp_path, *words, "overwrite=false", on_epoch=records.append)["epochs"] == 6
    assert [record["epoch"] for record in records] == [6]
    assert not np.array_equal(predict(tmp_path)["probability_0"], before["probability_0"])
    assert not {"report.html", ".next"} & set(Folder(tmp_path / "run").names())


def test_its_store_stays_too(tmp_path):
    keys, words = (
        {"run": tmp_path / "run", "store": tmp_path / "store"},
        (*PLAIN, "recipe.labels=true"),
    )
    wavescale.train(*words, data=DATA, **keys)
    before = predict(tmp_path)
    other = {"data": (DATA[0][10:], DATA[1]), "overwrite": True, **keys}
    with pytest.raises(KeyboardInterrupt):
        wavescale.train(*words, on_epoch=fail_at(2), **other)
    np.testing.assert_equal(predict(tmp_path), before)
    wavescale.train(*words, **other)
    store = wavescale.open_store(keys["store"])
    assert wavescale.open_run(keys["run"]).store == store.location
    assert all(name.endswith(".group.json") for name in stray_files(store))
    assert not np.array_equal(predict(tmp_path)["probability_0"], before["probability_0"])


def test_a_crash_at_any_step_of_the_replacement_leaves_a_whole_run(tmp_path):
    retrain(tmp_path, "seed=1")
    new = predict(tmp_path)["probability_0"].tolist()
    remove, create, seen = Folder.remove, Folder.create, set()
    for last in count():
        retrain(tmp_path, "overwrite=true")
        old, steps = predict(tmp_path)["probability_0"].tolist(), count()

        def crashing(method, steps=steps, last=last):
            def call(folder, *arguments, **options):
                if (tmp_path / "run/.next/metrics.json").exists() and next(steps) == last:
                    raise KeyboardInterrupt
                return method(folder, *arguments, **options)

            return call

        try:
            with mock.patch.multiple(Folder, remove=crashing(remove), create=crashing(create)):
                retrain(tmp_path, "overwrite=true", "seed=1")
            break
        except KeyboardInterrupt:
            seen.add(last)
        assert predict(tmp_path)["probability_0"].tolist() == new != old
    assert len(seen) > 5


def test_a_recipe_without_room_is_recorded_and_tried_again(tmp_path):
    words = "model.focus=all", "recipe.stages=0", "recipe.smooth=false"
    with mock.patch("wavescale.channels.plan.add_channels", side_effect=NoRoomError("No disk.")):
        (left_out,) = train(tmp_path, DATA, *words)["recipes"]["left_out"]
    assert (left_out["name"], left_out["reason"]) == ("labels", "No disk.")
    report = train(tmp_path, DATA, *words)["recipes"]
    assert not report["left_out"] and "labels" in [each["name"] for each in report["tried"]]


@pytest.mark.parametrize("pattern", ["adjacency-*", "order-*", "labels-*", "shard-*"])
def test_a_flipped_bit_is_named_and_overwrite_repairs_it(tmp_path, pattern):
    keys = {"data": DATA, "store": tmp_path / "store", "run": tmp_path / "run"}
    wavescale.precompute(data=DATA, store=keys["store"])
    file = min(keys["store"].rglob(pattern))
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 64
    file.write_bytes(content)
    with pytest.raises(UserError, match=f"{file.name} is damaged.*overwrite=true"):
        wavescale.train(*PLAIN, "recipe.labels=true", **keys)
    assert wavescale.train(*PLAIN, "recipe.labels=true", "overwrite=true", **keys)["test"] > 0


def test_only_the_batches_that_are_read_are_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "BATCH_BYTES", 1800)
    wavescale.precompute(data=DATA, store=tmp_path)
    store = wavescale.open_store(tmp_path)
    (file,) = store.manifest["features"]["shards"]
    with (tmp_path / file["path"]).open("r+b") as shard:
        shard.seek(file["parts"][1][0] - 50)
        shard.write(bytes(20))
    assert store.read(["x"], [0, 299]).isfinite().all()
    with pytest.raises(UserError, match="is damaged"):
        store.read(["x"], [150])


def test_files_are_synced_before_they_get_their_names(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    retrain(tmp_path)
    kept = [p for p in tmp_path.rglob("*") if p.suffix in (".arrow", ".json", ".safetensors")]
    assert len(kept) > 8 and all({p.stat().st_ino, p.parent.stat().st_ino} <= synced for p in kept)


def test_the_default_commands_on_an_object_store(tmp_path, object_store):
    store, run, foreign = (
        Folder(object_store.format(f"default/{name}")) for name in ("store", "run", "mine")
    )
    (run / "notes").write_bytes("mine.txt", b"kept")
    (foreign / "stages").write_bytes("mine.txt", b"kept")
    keys = {"data": DATA, "store": str(store), "train.epochs": 2, "overwrite": True}
    with pytest.raises(UserError, match="did not write, such as stages"):
        wavescale.train(run=str(foreign), **keys)
    for seed in (0, 1):
        scores = wavescale.train(run=str(run), seed=seed, **keys)
    assert wavescale.predict(run=str(run), out=tmp_path / "out.csv")["rows"] == 300
    assert wavescale.inspect(str(run))["valid"] == scores["valid"] and not run.exists(
        ".next/run.json"
    )
    assert (run / "notes").read_bytes("mine.txt") == (foreign / "stages").read_bytes("mine.txt")


def test_what_gcs_says_to_retry_is_retried(gcs, gcs_port):
    refuse(gcs_port, 2)
    Folder(gcs.format("retried")).write_bytes("a", b"1")
    assert refuse(gcs_port, 1) == 0 and Folder(gcs.format("retried")).read_bytes("a") == b"1"


def test_what_s3_says_to_retry_is_retried(monkeypatch):
    class Busy(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(503 if next(requests) < folders.S3_RETRIES else 200)
            self.send_header("Content-Length", "1")
            self.end_headers()

    monkeypatch.setattr(folders, "S3_RETRIES", 4)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, "true")
    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        query = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        folder, requests = Folder(f"s3://stores/a?{query}"), count()
        assert folder.exists("b")
        requests = count(-1)
        with pytest.raises(OSError):
            folder.exists("b")
        server.shutdown()


HOLDER = """
import sys, time
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
with temporary_folder(sys.argv[1]), Folder(sys.argv[1]).create("out.csv"):
    print(flush=True)
    time.sleep(60)
"""


def test_what_a_killed_command_leaves_goes_with_the_next(tmp_path, monkeypatch):
    def after_cleaning():
        Folder(tmp_path).remove_drafts()
        with leftovers.temporary_folder(tmp_path):
            pass
        return Folder(tmp_path).names()

    monkeypatch.setattr(leftovers, "_SECONDS_TO_LOCK", -1)
    (tmp_path / ".mine.draft").touch()
    (spill := tmp_path / f"spill-{'0' * 16}").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, tmp_path], stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        alive = after_cleaning()
        holder.kill()
    os.utime(spill, (time.time() - 8 * 86_400,) * 2)
    assert len(alive) == 4 and after_cleaning() == [".mine.draft"]


def test_a_full_disk_and_an_unwritable_cache_name_their_keys(tmp_path, monkeypatch):
    retrain(tmp_path)
    with (
        mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")),
        pytest.raises(UserError, match=r"disk is full.*out="),
    ):
        predict(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "run/run.json"))
    with pytest.raises(UserError, match=r"XDG_CACHE_HOME.*scratch="):
        retrain(tmp_path)
    assert retrain(tmp_path, scratch=tmp_path / "scratch")["epochs"] == 3


def test_a_hub_and_predictions_stay_within_their_memory(tmp_path):
    nodes, random = 200_000, np.random.default_rng(0)
    edges = pa.table({"src": np.zeros(nodes - 1, int), "dst": np.arange(1, nodes)})
    star = graph(edges, x=random.standard_normal(nodes), label=random.integers(3, size=nodes))
    wavescale.precompute(data=star, store=tmp_path / "store")
    for spare, words in (
        (620, f"train store={tmp_path}/store model=gsan model.alpha=0.5 train.epochs=1"),
        (220, f"predict out={tmp_path}/out.csv embeddings=true ids=[0,1]"),
    ):
        budget = memory._PROCESS_BYTES // 10**6 + spare
        command = [*WAVESCALE, *words.split(), f"run={tmp_path}/run", f"memory={budget}MB"]
        assert run_command([*command, "device=cpu"]).peak_bytes < budget * 10**6
