"""Whether there is a GPU that works, asked in another process so that ours holds none of it."""

import json
import subprocess
import sys
from typing import NamedTuple

_SECONDS = 60


class Machine(NamedTuple):
    description: str
    gpu_bytes: int


def find_machine(device: str) -> Machine:
    command = [sys.executable, "-m", "benchmarks.gpu.probe", device]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise SystemExit(f"No usable GPU: it did not answer in {_SECONDS} s.") from None
    if done.returncode:
        raise SystemExit(f"No usable GPU: {done.stderr.strip() or 'asking for it crashed.'}")
    return Machine(*json.loads(done.stdout.splitlines()[-1]))


def _examine(device: str) -> Machine:
    import torch

    from benchmarks.harness import hardware

    if device == "cpu":
        return Machine(hardware(device), 0)
    if not torch.cuda.is_available():
        raise SystemExit(f"torch {torch.__version__} finds no CUDA device.")
    try:
        # A GPU that this build of torch has no code for is "available" until its first kernel.
        torch.ones(2, device=device).sum().item()
    except RuntimeError as error:
        raise SystemExit(str(error)) from None
    return Machine(hardware(device), torch.cuda.mem_get_info()[0])


if __name__ == "__main__":
    print(json.dumps(_examine(sys.argv[1])))
