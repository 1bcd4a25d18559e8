"""The runner behind `make gpu`. CI also rehearses its real parts on the pretend GPU."""

import os
import pickle
import signal
import subprocess
import sys
import time

import psutil
import pytest

from benchmarks.gpu.parts import HALF_SECONDS, Suite, by_name
from benchmarks.gpu.processes import ENDING_SECONDS
from benchmarks.gpu.pytest_plugin import FIRST
from benchmarks.gpu.runner import ROOT, Part

RUNNER = """
import pathlib, pickle, sys, time
from benchmarks.gpu.__main__ import run_groups
folder = pathlib.Path(sys.argv[1])
groups = {"all": pickle.loads((folder / "parts").read_bytes())}
sys.exit(run_groups(groups, "heading", folder / "out", folder / "scratch", time.monotonic()))
"""
PRELUDE = "import os, signal, tempfile, time; from benchmarks.results import *\n"
ABANDON = """
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        print_result(f"orphan {os.getpid()}")
        time.sleep(60)
    os._exit(0)
os.wait()
time.sleep(0.3)
tempfile.mkstemp()
"""
"""Leaves a file, and a process that has no parent, has a session of its own and ignores SIGTERM."""


def part(name, code, seconds=30, **options):
    return Part(name, seconds, ["-c", PRELUDE + code], **options)


def start(folder, *parts):
    (folder / "parts").write_bytes(pickle.dumps(parts))
    command = [sys.executable, "-c", RUNNER, folder]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def finish(folder, runner):
    """The exit status, each part's status and the table, once nothing is left behind."""
    printed, table = runner.communicate(timeout=120)[0], (folder / "out/all.txt").read_text()
    assert table in printed
    assert sorted(file.name for file in (folder / "out").iterdir()) == ["all.log", "all.txt"]
    assert list((folder / "scratch").iterdir()) == []
    lines = table.splitlines()[1:]
    orphans = [int(line.split()[1]) for line in lines if line.startswith("    orphan")]
    assert not any(map(psutil.pid_exists, orphans))
    return runner.returncode, dict(x.split()[:2] for x in lines if x[0] != " "), table


def test_a_crash_and_an_overrun_lose_nothing_else_and_leave_nothing(tmp_path):
    started = time.monotonic()
    runner = start(
        tmp_path,
        part("overrun", ABANDON + "time.sleep(60)", ENDING_SECONDS + 2),
        part("crash", ABANDON + "os.kill(os.getpid(), signal.SIGKILL)"),
        part("last", "print('an open line', end=''); print_result('still here')"),
    )
    status, parts, table = finish(tmp_path, runner)
    assert (status, parts) == (1, {"overrun": "OVERRAN", "crash": "FAILED", "last": "passed"})
    assert table.count("orphan") == 2 and "Killed" in table and "    still here" in table
    assert time.monotonic() - started < 30


def test_results_are_saved_as_they_come_and_an_interruption_ends_the_part(tmp_path):
    runner = start(tmp_path, part("slow", ABANDON + "time.sleep(60)"), part("never", ""))
    next(line for line in runner.stdout if line.startswith("[result] orphan"))
    assert "    orphan" in (tmp_path / "out/all.txt").read_text()
    runner.terminate()
    assert finish(tmp_path, runner)[:2] == (128 + signal.SIGINT, {"slow": "unfinished"})


def test_time_that_is_left_goes_to_later_parts_and_a_miss_is_no_failure(tmp_path):
    runner = start(
        tmp_path,
        part("quick", "print_ratio('work', 2, 1, target=3)", 20),
        part("borrows", "time.sleep(0.5)", 0),
        part("long", "", 20, spare=True),
        part("short", "print_limit('size', 1, 2)", 10, spare=True),
        part("unfit", "raise SystemExit(1)", obstacle="Too small."),
    )
    status, parts, _ = finish(tmp_path, runner)
    assert status == 0
    assert list(parts.values()) == ["missed", "passed", "skipped", "passed", "skipped"]


def test_the_halves_limits_are_under_nine_minutes():
    halves = Suite("cuda", 80e9, rehearsal=False).halves()
    for half in (*halves, by_name(halves, ["bank", "csv"])):
        kept = sum(part.seconds for part in half if not part.spare)
        assert kept == pytest.approx(HALF_SECONDS)
        assert not any(part.obstacle for part in half)
    assert HALF_SECONDS + 2 * ENDING_SECONDS < 9 * 60


def test_the_tests_of_a_part_that_is_cut_short_have_reported_their_failures(tmp_path):
    assert all((ROOT / path).exists() for path in FIRST)
    (tmp_path / "pytest.ini").touch()
    sources = {
        "datasets/test_late.py": "import os\ndef test_ends_pytest(): os.kill(os.getppid(), 9)",
        "gpu/test_main.py": "def test_wrong(): assert 'seen' == 'wanted'",
        "models/test_waits.py": "import time\ndef test_waits(): time.sleep(1)",
        "jobs/test_tuning.py": "raise ModuleNotFoundError(\"No module named 'optuna'\")",
    }
    for name, source in sources.items():
        file = tmp_path / "tests" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    arguments = [*Suite("cuda", 0, False).halves()[0][0].arguments, "-n1", "-m", "", str(tmp_path)]
    status, _, table = finish(tmp_path, start(tmp_path, Part("tests", 60, arguments)))
    assert status == 1 and "test_main.py::test_wrong" in table and "test_tuning" not in table
    assert "'seen' == 'wanted'" in (tmp_path / "out/all.log").read_text()


def test_without_a_gpu_it_says_so_and_runs_nothing(tmp_path):
    # Without PYTHONPATH there is no pretend GPU either.
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ""}
    command = [sys.executable, "-m", "benchmarks.gpu", "--out", tmp_path / "out"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("No usable GPU")
    assert not (tmp_path / "out").exists()
