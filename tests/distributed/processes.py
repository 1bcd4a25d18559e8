"""Real commands and real Ray hosts as child processes, for tests to watch and to kill."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pyarrow import parquet
from safetensors.torch import load_file

import wavescale
from wavescale.runs.model import MODEL_FILE

WAVESCALE = (sys.executable, "-m", "wavescale")
RAY = str(Path(sys.executable).with_name("ray"))
PATIENCE = 300
BUSY = "ray::Worker.begin", "ray::Worker.poll"


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return list(filter(is_alive, processes))


def at_work(processes):
    """Ray names a worker's process after the method that it is in."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * "".join(process.cmdline()).startswith(BUSY)
    return found


class Child:
    """A process in a session of its own, whose output goes to files."""

    def __init__(self, command, env=None, cwd=None):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        out, err = self._files
        self.process = psutil.Popen(
            list(map(str, command)),
            stdout=out,
            stderr=err,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill_all()
        for file in self._files:
            file.close()

    @property
    def out(self):
        return os.pread(self._files[0].fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def err(self):
        return os.pread(self._files[1].fileno(), 1 << 24, 0).decode(errors="replace")

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return self.process.children(recursive=True)
        return []

    def until(self, condition, what):
        """Wait for something that must happen while the process runs."""

        def check():
            assert self.process.poll() is None, f"ended before {what}:\n{self.out}{self.err}"
            return condition()

        return wait_until(check, what)

    def wait(self):
        return self.process.wait(PATIENCE)

    def kill_all(self):
        for process in [self.process, *self.family()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait(PATIENCE)


def finish(command, env=None, cwd=None):
    return subprocess.run(
        list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE
    )


def succeed(command):
    """On one thread: on a busy machine, several spend most of their time waiting for each other."""
    done = finish(command, os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr


@contextmanager
def ray_environment():
    """Variables under which `ray start` stays on this machine, and out of the user's home."""
    home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # Short enough for socket paths.
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or it asks cloud metadata addresses.
    try:
        yield os.environ | {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
    finally:
        shutil.rmtree(home, ignore_errors=True)


@contextmanager
def ray_host(env, *options, prefix=()):
    """`ray start --block`, once it is up."""
    common = ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
    command = [*prefix, RAY, "start", "--block", *common, *options]
    with Child(command, env | {"PYTHONUNBUFFERED": "1"}, cwd=env["HOME"]) as host:
        host.until(lambda: "Ray runtime started" in host.out + host.err, "Ray had started")
        yield host


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def epochs_saved(run):
    history = run / "history.jsonl"
    return history.read_bytes().count(b"\n") if history.exists() else 0


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "history.jsonl").read_text().splitlines()]


def probabilities(run):
    """Adam moves weights that hardly matter by rounding alone, so models are compared by these."""
    wavescale.predict(run=run, out=run.with_suffix(".parquet"), overwrite=True)
    table = parquet.read_table(run.with_suffix(".parquet"))
    return table.to_pandas().filter(like="probability").to_numpy(copy=True)


def weights(run):
    return load_file(run / MODEL_FILE)
