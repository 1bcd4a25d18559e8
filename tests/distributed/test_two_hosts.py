"""Precomputing and training across two hosts in network namespaces, losing one in each."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

import wavescale
from tests.distributed.processes import (
    WAVESCALE,
    Child,
    at_work,
    epochs_saved,
    losses,
    probabilities,
    ray_environment,
    ray_host,
    succeed,
)

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and ip"),
]

# The hosts have no route but the link between them.
ADDRESSES = "192.0.2.1", "192.0.2.2"
CLUSTER = (f"address={ADDRESSES[0]}:6379", "workers=2")
GRAPH = ("data=synthetic", "data.scale=0.3", "partition.parts=4")
TRAINING = (
    "model=gsan",
    "model.heads=2",
    "model.alpha=0",
    "model.dropout=0",
    "model.input_dropout=0",
    "train.lr=0.001",
    "train.batch_size=8192",
    "train.epochs=20",
    "train.checkpoint_seconds=0",
)


def ip(*words):
    subprocess.run(["ip", *words], check=True)


class Network:
    def __init__(self, stack):
        self.stack, self.names = stack, [f"wavescale-{os.getpid()}-{host}" for host in "ab"]
        self.env = stack.enter_context(ray_environment())
        self.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        # A loss shows after five missed checks: 11 s of silence, and by default a minute.
        self.env |= {"RAY_health_check_timeout_ms": "2000", "RAY_health_check_period_ms": "200"}
        for name in self.names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        first, second = self.names
        ip("-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second)
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", name, "link", "set", "lo", "up")
        ip("-n", first, "link", "set", "wire", "up")
        self._start(0, "--head", "--include-dashboard=false")

    def _start(self, host, *options):
        options += (f"--node-ip-address={ADDRESSES[host]}", "--num-cpus=1", "--num-gpus=0")
        prefix = ("ip", "netns", "exec", self.names[host])
        return self.stack.enter_context(ray_host(self.env, *options, prefix=prefix))

    def add_second_host(self):
        ip("-n", self.names[1], "link", "set", "wire", "up")
        return self._start(1, f"--address={ADDRESSES[0]}:6379")

    def lose(self, host):
        """As in a power cut, the peer gets no word: the link goes first."""
        ip("-n", self.names[1], "link", "set", "wire", "down")
        host.kill_all()

    def command(self, *words):
        return Child(["ip", "netns", "exec", self.names[0], *WAVESCALE, *words], self.env)


def test_losing_a_host_changes_neither_the_store_nor_the_model(tmp_path):
    store, run = tmp_path / "store", tmp_path / "run"
    with ExitStack() as stack:
        network = Network(stack)
        second = network.add_second_host()
        with network.command("precompute", *GRAPH, f"store={store}", *CLUSTER) as command:
            command.until(lambda: at_work(second.family()), "the second host had a task")
            network.lose(second)
            assert command.wait() == 0, command.err

        second = network.add_second_host()
        with network.command(
            "train", *TRAINING, f"store={store}", f"run={run}", *CLUSTER
        ) as command:
            command.until(lambda: epochs_saved(run) >= 2, "epochs were saved")
            (rank,) = command.until(lambda: at_work(second.family()), "its rank was seen")
            rank.send_signal(signal.SIGSEGV)
            crash = f"on {ADDRESSES[1]}) crashed: Fatal Python error: Segmentation fault"
            command.until(lambda: "A worker was lost" in command.err, "the crash was noticed")
            assert crash in command.err
            before = epochs_saved(run)
            command.until(lambda: epochs_saved(run) > before, "training had continued")
            network.lose(second)
            assert command.wait() == 0, command.err
            assert f"on {ADDRESSES[1]}) left the cluster" in command.err
            assert "Going on with workers=1" in command.err

    alone = f"store={tmp_path / 'alone'}"
    succeed([*WAVESCALE, "precompute", *GRAPH, alone])
    succeed([*WAVESCALE, "train", *TRAINING, alone, f"run={tmp_path / 'alone-run'}"])
    ours, reference = wavescale.open_store(store), wavescale.open_store(tmp_path / "alone")
    ids = range(reference.num_nodes)
    for channel in reference.bank.channels:
        np.testing.assert_array_equal(
            ours.responses(channel, ids), reference.responses(channel, ids)
        )
    runs = run, tmp_path / "alone-run"
    assert losses(runs[0]) == pytest.approx(losses(runs[1]), rel=1e-3)
    assert np.abs(probabilities(runs[0]) - probabilities(runs[1])).mean() < 1e-4
