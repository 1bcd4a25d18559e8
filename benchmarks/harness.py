"""What every benchmark shares: the hardware's name, and the timing of calls and commands."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

WAVESCALE = (sys.executable, "-m", "wavescale")


class CommandCost(NamedTuple):
    seconds: float
    peak_bytes: int
    own_share: float
    """Of the CPU time of the command and its descendants, as last sampled."""


def hardware(device: str) -> str:
    gpu = f", {torch.cuda.get_device_name()}" if device == "cuda" else ""
    cores = len(os.sched_getaffinity(0))
    return f"{cores} {platform.machine()} cores{gpu}, torch {torch.__version__}"


def print_hardware(device: str = "cpu") -> None:
    print(hardware(device), flush=True)


def median_seconds(work: Callable[[], object], repeats: int = 3, warmups: int = 1) -> float:
    """Wall time of `work`, including whatever it queued on the GPU."""
    times = []
    for _ in range(warmups + repeats):
        _wait_for_gpu()
        started = time.perf_counter()
        work()
        _wait_for_gpu()
        times.append(time.perf_counter() - started)
    return statistics.median(times[warmups:])


def run_command(command: Sequence[str], folder: Path | None = None) -> CommandCost:
    """Run a command, sampling the resident memory of it and all its descendants."""
    started, peak, used = time.perf_counter(), 0, dict[int, float]()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=folder)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, _resident_bytes(family))
            used |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        with suppress(psutil.TimeoutExpired):
            process.wait(0.05 if len(family) == 1 else 0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    own_share = used.get(process.pid, 0) / (sum(used.values()) or 1)
    return CommandCost(time.perf_counter() - started, peak, own_share)


def _resident_bytes(family: list[psutil.Process]) -> int:
    if len(family) == 1:
        return family[0].memory_info().rss
    # The proportional size counts a page that several processes share once.
    return sum(process.memory_full_info().pss for process in family)


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
