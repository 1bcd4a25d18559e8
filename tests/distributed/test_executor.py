"""Everything that can share one private cluster."""

import ctypes
import errno
import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing
from ipaddress import ip_address

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist
from optuna.distributions import FloatDistribution

import wavescale
from benchmarks.datafiles import cached_files
from tests.distributed.processes import PATIENCE, succeed, wait_until, weights
from tests.partitioning.graphs import contents
from wavescale.common.errors import ClusterError, UserError
from wavescale.common.folders import Folder
from wavescale.common.progress import Progress, log, track
from wavescale.distributed import (
    ClusterConfig,
    explaining_memory_errors,
    failures,
    open_executor,
    ray_dataset,
)
from wavescale.distributed.private import PrivateCluster
from wavescale.jobs.commands.trials import Search

GRAPH = ("data=synthetic", "data.scale=0.005")
QUICK = ("model=sign", "model.width=8", "model.hidden=8", "device=cpu")
ON_RAY = ("workers=2", "cpus_per_worker=1")


@pytest.fixture(scope="module")
def cluster():
    """With room for the tests' own commands beside the `executor`."""
    with closing(PrivateCluster(4, 1, 0)) as cluster, cluster.joined():
        yield
    assert not [
        child
        for child in psutil.Process().children()
        if "wavescale.distributed.head" in child.cmdline()
    ]


@pytest.fixture(scope="module")
def executor(cluster):
    with open_executor(ClusterConfig(workers=2, device="cpu", cpus_per_worker=1)) as executor:
        yield executor


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    wavescale.precompute(*GRAPH, "partition.parts=3", store=folder)
    return folder


@pytest.mark.every_ray
def test_map_keeps_order_and_runs_only_a_little_ahead(executor):
    taken = []

    def items():
        for number in range(30):
            taken.append(number)
            yield np.full(3, number)

    def double(array):
        array *= 2  # Ray's own transport would have made it read-only.
        return array, torch.get_num_threads()

    for number, (array, threads) in enumerate(executor.map(double, items())):
        assert (array.tolist(), threads) == ([2 * number] * 3, 1)
        assert len(taken) <= number + 5
    assert len(taken) == 30


@pytest.mark.parametrize("error", [UserError("Row 7 is wrong."), OSError(errno.ENOSPC, "Full")])
def test_a_tasks_error_arrives_as_itself_without_a_retry(executor, tmp_path, error):
    def fail(_):
        with (tmp_path / "attempts").open("a") as file:
            file.write("x")
        raise error

    with pytest.raises(type(error)) as raised:
        list(executor.map(fail, [0]))
    assert (type(raised.value), raised.value.args) == (type(error), error.args)
    assert (tmp_path / "attempts").read_text() == "x"


def test_a_task_that_runs_out_of_memory_says_what_to_change(executor):
    with pytest.raises(UserError, match=r"Out of memory.*memory="), explaining_memory_errors():
        list(executor.map(torch.empty, [2**55]))


def test_workers_lines_and_progress_reach_the_driver_once(executor, caplog, capfd, monkeypatch):
    counted = []
    monkeypatch.setattr(Progress, "__exit__", lambda bar, *_: counted.append((bar.label, bar.done)))

    def talk(number):
        print("noise")
        log.info("Block %d is 100%% done.", number)
        log.warning("A column is constant.")
        list(track(range(5), f"Part {number}", 5))

    with caplog.at_level(logging.INFO, "wavescale"), monkeypatch.context() as patch:
        patch.setattr(log, "propagate", True)
        list(executor.map(talk, range(2)))
    assert sorted(caplog.messages) == [
        "A column is constant.",
        "Block 0 is 100% done.",
        "Block 1 is 100% done.",
    ]
    assert sorted(counted) == [("Part 0", 5), ("Part 1", 5)]
    assert capfd.readouterr().out == ""


@pytest.mark.every_ray
def test_one_ranks_mistake_ends_the_gang_at_once_and_nothing_listens_outside(executor, tmp_path):
    driver = os.getpid()

    def task():
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            dist.barrier()
        family = psutil.Process(driver).children(recursive=True)
        sockets = [s for p in (psutil.Process(driver), *family) for s in p.net_connections()]
        ends = {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}
        with (tmp_path / "attempts").open("a") as file:
            file.write(json.dumps(sorted(ends)))
        raise UserError(f"The sum is {total}.")

    with pytest.raises(UserError, match=r"^The sum is 3\.$"):
        executor.gang(task)
    ends = json.loads((tmp_path / "attempts").read_text())
    assert ends and all(ip_address(end.removeprefix("::ffff:")).is_loopback for end in ends)


@pytest.mark.large
@pytest.mark.every_ray
def test_a_task_that_always_kills_its_worker_ends_with_advice(executor):
    with pytest.raises(ClusterError, match=r"lost 4 times.*memory="):
        list(executor.map(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))


def is_in_gang():
    from wavescale.executor import in_gang  # A worker has its own, which cannot be pickled.

    return in_gang.get()


@pytest.mark.every_ray
def test_the_same_processes_and_process_group_serve_every_kind_of_work(executor):
    def members():
        pids = [None] * dist.get_world_size()
        dist.all_gather_object(pids, os.getpid())
        return pids, id(dist.group.WORLD), is_in_gang()

    first = executor.gang(members)
    tasks = list(executor.map(lambda _: (os.getpid(), is_in_gang()), range(2)))
    assert tasks == [(pid, False) for pid in first[0]] and first[2]
    assert executor.gang(members) == first


def test_a_worker_keeps_a_task_for_all_items_of_one_map(executor):
    seen = []

    def count(item):
        seen.append(item)
        return len(seen)

    for _ in range(2):
        counts = list(executor.map(count, range(9)))
        assert counts.count(1) == 2 and max(counts) >= 5


def test_an_abandoned_map_ends_its_tasks(executor, tmp_path):
    def work(number):
        (tmp_path / str(number)).write_text(str(os.getpid()))
        wait_until((tmp_path / "1").exists, "both had begun")
        time.sleep(PATIENCE * number + 0.1)

    with closing(executor.map(work, range(2))) as results:
        next(results)
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "1").read_text())), "it had ended")
    assert list(executor.map(abs, [-1, -2, -3])) == [1, 2, 3]


def count_attempt(folder):
    """In a rank: the number of this attempt, from 1."""
    file = folder / f"rank-{dist.get_rank()}"
    with file.open("a") as attempts:
        attempts.write(f"{os.getpid()}\n")
    dist.barrier()
    return len(pids(folder, dist.get_rank()))


def pids(folder, rank):
    return list(map(int, (folder / f"rank-{rank}").read_text().split()))


@pytest.mark.large
def test_a_gang_is_retried_for_each_kind_of_loss_and_ends_with_the_last_cause(
    executor, tmp_path, caplog, monkeypatch
):
    def fall_silent():
        """Rank 0 sees the connection break long before Ray can know of a death."""
        if dist.get_rank() == 1:
            dist.destroy_process_group()
            os.kill(os.getpid(), signal.SIGSTOP)
        peer = psutil.Process(pids(tmp_path, 1)[-1])
        wait_until(lambda: peer.status() == psutil.STATUS_STOPPED, "the peer had stopped")
        threading.Timer(3, peer.kill).start()

    def task():
        attempt = count_attempt(tmp_path)
        if attempt == 1:
            fall_silent()
        elif attempt == 2 and dist.get_rank() == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        elif attempt == 3:
            os._exit(1) if dist.get_rank() else time.sleep(PATIENCE)
        elif attempt == 4 and dist.get_rank() == 1:
            # An uncaught C++ exception, which is how NCCL's watchdog ends a process.
            ctypes.CDLL("libstdc++.so.6")._ZSt21__throw_runtime_errorPKc(b"NCCL timed out")
        dist.all_reduce(torch.ones(1))

    monkeypatch.setattr(log, "propagate", True)
    with pytest.raises(
        ClusterError, match=r"lost 4 times.*rank 1 .*crashed: NCCL timed out"
    ) as end:
        executor.gang(task)
    assert "memory" not in str(end.value)
    first, second, third = (line for line in caplog.messages if "A worker was lost" in line)
    assert f"rank 1 (process {pids(tmp_path, 1)[0]} on 127.0.0.1) was killed" in first
    assert f"rank 0 (process {pids(tmp_path, 0)[1]} on 127.0.0.1) was killed" in second
    assert "rank 1" in third and "\n" not in first + second + third


@pytest.mark.large
def test_a_broken_connection_between_living_ranks_is_not_retried(executor, tmp_path):
    def task():
        count_attempt(tmp_path)
        if dist.get_rank() == 1:
            dist.destroy_process_group()
            time.sleep(PATIENCE)
        dist.all_reduce(torch.ones(1))

    with pytest.raises(ClusterError, match=r"none was lost. Rank 0 on 127.0.0.1: .*by peer"):
        executor.gang(task)
    assert len(pids(tmp_path, 0)) == 1


@pytest.mark.large
def test_one_ranks_bad_interface_ends_the_gang_while_the_other_waits(executor):
    executor.group.end()
    list(executor.map(lambda name: os.environ.update(GLOO_SOCKET_IFNAME=name), ["lo", "absent0"]))
    with pytest.raises(ClusterError, match=r"Rank 1 .*absent0\. Unset GLOO_SOCKET_IFNAME"):
        executor.gang(int)


@pytest.mark.large
def test_a_bug_that_mentions_gloo_and_cannot_be_unpickled_is_not_retried(executor, tmp_path):
    class OddError(RuntimeError):
        def __init__(self, first, second):
            super().__init__(f"{first} or {second}: Connection reset")

    def task():
        count_attempt(tmp_path)
        raise OddError("gloo", "NCCL")

    with pytest.raises(RuntimeError, match=r"^OddError: gloo or NCCL: Connection reset$"):
        executor.gang(task)
    assert len(pids(tmp_path, 0)) == 1


@pytest.mark.large
def test_a_failed_trial_keeps_its_cause(executor, caplog, monkeypatch):
    def objective(values, report):
        if not values:
            os.kill(os.getpid(), signal.SIGKILL)
        raise RuntimeError("CUDA error: misaligned address\nCompile with `TORCH_USE_CUDA_DSA`.\n")

    monkeypatch.setattr(log, "propagate", True)
    monkeypatch.setattr(failures, "RETRIES", 1)
    outcomes = []
    search = Search(objective, {"x": FloatDistribution(0, 1)}, True, prune_after=0.5, seed=0)
    search.run(executor, [], 2, outcomes.append)
    killed, raised = (outcome.reason for outcome in sorted(outcomes, key=lambda o: len(o.values)))
    assert "lost 2 times" in killed and "was killed or crashed" in killed
    assert raised.startswith("RuntimeError: CUDA error: misaligned address Compile")
    assert sum("Starting its task again" in line for line in caplog.messages) == 1


def test_a_store_reads_as_a_ray_dataset(executor, store):
    dataset = ray_dataset(store, ["x", "psi1"])
    (rows,) = dataset.iter_batches(batch_size=10**6, batch_format="pyarrow")
    opened = wavescale.open_store(store)
    ids = rows["id"].to_pylist()
    assert rows.column_names == ["node", "id", "x", "psi1"]
    assert sorted(ids) == list(range(opened.num_nodes))
    np.testing.assert_array_equal(rows["psi1"].to_pylist(), opened.responses("psi1", ids))
    with pytest.raises(UserError, match="no channel psi9"):
        ray_dataset(store, ["psi9"])


def test_seeds_side_by_side_equal_seeds_one_after_another(executor, store, tmp_path):
    words = (*QUICK, f"store={store}", "train.epochs=3", "seeds=2")
    together = wavescale.leaderboard(*words, *ON_RAY, run=tmp_path / "together")
    alone = wavescale.leaderboard(*words, run=tmp_path / "alone")
    assert together["test"] == pytest.approx(alone["test"], abs=0.01)
    for seed in ("seed-0", "seed-1"):
        torch.testing.assert_close(
            weights(tmp_path / "together" / seed),
            weights(tmp_path / "alone" / seed),
            atol=1e-3,
            rtol=0,
        )


def test_small_stages_train_side_by_side_into_one_workers_model(executor, store, tmp_path):
    words, records = (f"store={store}", "device=cpu", "train.epochs=8"), []
    together = wavescale.train(*words, *ON_RAY, run=tmp_path / "together", on_epoch=records.append)
    alone = wavescale.train(*words, run=tmp_path / "alone")
    assert together["recipes"]["tried"] == alone["recipes"]["tried"]
    torch.testing.assert_close(weights(tmp_path / "together"), weights(tmp_path / "alone"))
    stages = [record["stage"] for record in records]
    assert {stages.count(stage) for stage in stages} == {8}, "a stage was trained twice"


@pytest.mark.every_ray
def test_workers_read_precompute_and_train_on_s3(s3, tmp_path):
    """A command of its own, whose cluster inherits the server's keys."""
    files = cached_files("parts", "arxiv", 0.005, tmp_path)
    for file in files.rglob("*.parquet"):
        Folder(s3.format(f"ray/{file.parent.name}")).write_bytes(file.name, file.read_bytes())
    keys = {"data.edges": "edges", "data.nodes": "nodes", "store": "store", "run": "run"}
    remote = [f"{key}={s3.format(f'ray/{name}')}" for key, name in keys.items()]
    words = ["train", "data=tables", *QUICK, "train.epochs=2", *remote, *ON_RAY]
    program = f"""if True:
        from wavescale.datasets import sharing
        from wavescale.datasets.tables import reading
        from wavescale.jobs.cli import main
        from wavescale.partitioning import plan
        sharing.FEWEST_VALUES, reading.FRAGMENT_BATCHES = 0, 0
        plan.EDGES_PER_PIECE, plan.VALUES_PER_PIECE = (1000, 1000), (20_000, 20_000)
        raise SystemExit(main({words!r}))"""
    succeed([sys.executable, "-c", program])
    local = [f"data.{name}={files / name}" for name in ("edges", "nodes")]
    wavescale.precompute("data=tables", *local, store=tmp_path / "store")
    ours, theirs = map(wavescale.open_store, (tmp_path / "store", s3.format("ray/store")))
    assert contents(theirs) == contents(ours)
    assert Folder(s3.format("ray/run")).read_json("metrics.json")["workers"] == 2


@pytest.mark.every_ray
def test_tune_prunes_continues_and_writes_a_config_that_others_accept(executor, store, tmp_path):
    run = tmp_path / "search"
    words = (
        *QUICK,
        *ON_RAY,
        f"store={store}",
        f"run={run}",
        "train.epochs=12",
        "default_search=false",
        "search.train.lr=choice(1e-9,0.03,1e30)",
        "search.model.dropout=interval(0,0.2)",
    )
    first = wavescale.tune(*words, trials=5)
    begun = json.loads((run / "trials.json").read_text())
    result = wavescale.tune(*words, trials=12)
    trials = json.loads((run / "trials.json").read_text())

    assert len(trials) == 12 and trials[:5] == begun
    assert [trial["values"] for trial in trials].count({}) == 1
    states = {(trial["values"].get("train.lr"), trial["state"]) for trial in trials}
    assert {("1e-09", "pruned"), ("1e+30", "failed")} <= states
    assert result["best"]["train.lr"] == 0.03 and result["test"] is None
    assert result["valid"] >= first["valid"]
    assert {file.suffix for file in run.glob("[!.]*")} == {".json", ".yaml"}
    with pytest.raises(UserError, match=r"made with train\.epochs=12, not 13"):
        wavescale.tune(*words, "train.epochs=13")

    board = tmp_path / "board"
    scored = wavescale.leaderboard(config=result["config"], tuning=run, run=board, seeds=1)
    trained = wavescale.train(config=result["config"], run=tmp_path / "trained")
    assert scored["valid"] == trained["valid"] == pytest.approx(result["valid"], abs=0.02)
    form = json.loads((board / "submission.json").read_text())
    assert "train.lr=0.03 from choice(1e-9,0.03,1e30)" in form["tuned_hyperparameters"]
