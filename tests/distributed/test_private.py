"""A private cluster contacts nothing outside the machine."""

import os
import re
import shutil
import subprocess
import sys

import pytest

# Ray is imported first, as in a program that has read its settings before Wavescale starts.
JOB = """
import ray, torch
from wavescale.distributed import ClusterConfig, open_executor
with open_executor(ClusterConfig(workers=2, device="cpu")) as executor:
    assert executor.gang(torch.distributed.get_world_size) == 2
"""


@pytest.mark.every_ray
def test_every_address_that_a_job_tries_is_loopback(tmp_path):
    if os.geteuid() or not all(map(shutil.which, ("ip", "strace", "unshare"))):
        pytest.skip("Needs root, ip and strace.")
    offline = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    calls, trace = "--trace=connect,sendto,sendmsg,sendmmsg", tmp_path / "trace"
    traced = "strace", "-f", "--seccomp-bpf", "--string-limit=0", calls, f"--output={trace}"
    env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    command = [*offline, *traced, sys.executable, "-c", JOB]
    subprocess.run(command, env=env | {"HOME": str(tmp_path)}, check=True, timeout=120)
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?(.*?)"', trace.read_text())
    assert set(addresses) == {"127.0.0.1"}
