"""Jobs and drivers on a real head."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import wavescale
from tests.distributed.processes import (
    RAY,
    WAVESCALE,
    Child,
    alive,
    finish,
    free_port,
    ray_environment,
    ray_host,
    wait_until,
)
from wavescale.common.errors import UserError

SMALL = ("data=synthetic", "data.scale=0.005")
AWKWARD = """it's $HOME; "a,b" `x` é"""


class Head(NamedTuple):
    env: dict
    address: str
    url: str
    host: Child

    def submit(self, *words):
        return [*WAVESCALE, "submit", f"address={self.url}", "--json", *words]


@pytest.fixture(scope="module")
def head():
    port, dashboard = free_port(), free_port()
    options = [f"--port={port}", f"--dashboard-port={dashboard}", "--dashboard-agent-listen-port=0"]
    options += ["--head", "--num-cpus=2", "--num-gpus=0", f"--ray-client-server-port={free_port()}"]
    # The head's PATH has no Python, as when its environment was never activated.
    with ray_environment() as env, ray_host(env | {"PATH": os.defpath}, *options) as host:
        yield Head(env, f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}", host)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    wavescale.precompute(*SMALL, store=folder)
    return folder


@pytest.mark.every_ray
def test_a_job_gets_its_words_and_config_and_trains_on_the_cluster(head, store, tmp_path):
    (tmp_path / "quick.yaml").write_text("model: sign\ntrain: {epochs: 2}")
    run = tmp_path / AWKWARD
    words = ("train", "config=quick.yaml", f"store={store}", f"run={run}", "workers=2")
    done = finish(head.submit("--", *words), head.env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["status"] == "succeeded"
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["workers"], metrics["epochs"]) == (2, 2)
    assert done.stderr.count(f"valid: {metrics['valid']:.4g}\n") == 1


def test_a_failed_job_returns_its_status_and_its_message(head, tmp_path):
    words = ("wavescale", "precompute", *SMALL, f"store={tmp_path}", "workers=3")
    done = finish(head.submit("--", *words), head.env)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (2, "failed")
    assert "workers=3 is more than the cluster can hold: it has room for 2" in done.stderr


def test_an_output_in_the_shipped_folder_is_refused(head, tmp_path):
    (tmp_path / "graph.yaml").write_text("data: synthetic")
    words = ("precompute", "config=graph.yaml", "store=here")
    done = finish(head.submit(f"working_dir={tmp_path}", "--", *words), head.env)
    assert done.returncode == 2 and "store=here is in the job's temporary folder" in done.stderr


def test_a_job_can_be_detached_followed_again_and_stopped(head, store, tmp_path):
    words = ("train", "model=sign", f"store={store}", f"run={tmp_path}", "train.epochs=10000000")
    job = json.loads(finish(head.submit("detach=true", "--", *words), head.env).stdout)["job"]
    with Child(head.submit(f"job={job}"), head.env) as follower:
        follower.until(lambda: "Running entrypoint" in follower.err, "the log was streamed")
        follower.process.send_signal(signal.SIGINT)
        assert follower.wait() == 130
        assert "The job goes on" in follower.err
    wait_until((tmp_path / "run.json").exists, "the run had begun")
    drivers = [p for p in alive(head.host.family()) if f"run={tmp_path}" in p.cmdline()]
    stopped = finish(head.submit(f"job={job}", "stop=true"), head.env)
    assert (stopped.returncode, json.loads(stopped.stdout)["status"]) == (0, "stopped")
    assert drivers
    wait_until(lambda: not alive(drivers), "the job's driver had ended")
    assert finish(head.submit(f"job={job}"), head.env).returncode == 143


def test_plain_ray_job_submit_uses_the_jobs_cluster(head, tmp_path):
    script = Path(sys.executable).with_name("wavescale")
    command = [script, "precompute", *SMALL, f"store={tmp_path}", "workers=2"]
    done = finish([RAY, "job", "submit", f"--address={head.url}", "--", *command], head.env)
    assert done.returncode == 0, done.stdout
    assert wavescale.open_store(tmp_path).num_nodes > 0


@pytest.mark.every_ray
def test_a_driver_ships_its_own_code_to_an_existing_cluster(head, tmp_path):
    program = f"""if True:
        from wavescale.distributed import ClusterConfig, open_executor
        with open_executor(ClusterConfig(address="{head.address}")) as executor:
            print(*executor.map(lambda _: __import__("wavescale").__file__, [0]))
    """
    done = finish([sys.executable, "-c", program], head.env, cwd=tmp_path)
    assert done.stdout.startswith(head.env["HOME"]), done.stderr


@pytest.mark.every_ray
def test_a_wrong_token_and_an_unknown_job_are_explained(head, tmp_path):
    wrong = head.env | {"RAY_AUTH_TOKEN": "wrong"}
    join = [*WAVESCALE, "precompute", *SMALL, f"store={tmp_path}", f"address={head.address}"]
    for command, env, message in [
        (head.submit("job=none"), wrong, "authentication token"),
        (join, wrong, "authentication token"),
        (head.submit("job=none"), head.env, "does not exist"),
    ]:
        done = finish(command, env)
        assert done.returncode == 2 and message in done.stderr, done.stderr
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["train"], "address": "http://127.0.0.1:9"}, "No Ray dashboard answers"),
        ({"command": ["train"], "address": "127.0.0.1:6379"}, "dashboard's URL"),
        ({"command": ["rm", "x"]}, "must begin with one of"),
        ({}, "either a command"),
        ({"stop": True}, "job is missing"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        wavescale.submit(**settings)
