"""What this machine, or the container on it, really has."""

import ctypes
import math
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from wavescale.common.options import parse_size

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
_DEFAULT_SHARE = 0.8


def usable_memory() -> int:
    """Bytes that this process could grow to, given other programs and the container's limit."""
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    free = psutil.virtual_memory().available + resident_memory()
    return min([free, *(int(limit) for limit in limits if limit != "max")])


def resident_memory() -> int:
    return psutil.Process().memory_info().rss


def release_memory() -> None:
    """Hand freed memory back to the system: allocators keep it, and it counts as resident."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def memory_budget(memory: str | None) -> int:
    """The bytes that `memory=` names; by default most of what is usable."""
    return parse_size("memory", memory) if memory else int(usable_memory() * _DEFAULT_SHARE)


def usable_cores() -> int:
    """Cores that this process may run on, within the container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [
        *map(str.split, _cgroup_values("", "cpu.max")),
        *zip(
            _cgroup_values("cpu", "cpu.cfs_quota_us"),
            _cgroup_values("cpu", "cpu.cfs_period_us"),
            strict=True,
        ),
    ]
    shares = (int(quota) / int(period) for quota, period in quotas if quota not in ("max", "-1"))
    return min([cores, *map(math.ceil, shares)])


def set_threads(count: int) -> None:
    """Give torch, Arrow and Wavescale's own kernels `count` threads in this process."""
    import pyarrow as pa
    import torch

    pa.set_cpu_count(count)
    torch.set_num_threads(count)


def threads() -> int:
    """Threads for this process: those of `set_threads`, or else OMP_NUM_THREADS or all cores."""
    import pyarrow as pa

    return min(pa.cpu_count(), _cores_at_start())


_cores_at_start = cache(usable_cores)


def boot_id() -> str:
    """Changes when the host restarts."""
    file = Path("/proc/sys/kernel/random/boot_id")
    return file.read_text()[:8] if file.exists() else f"{psutil.boot_time():.0f}"


def free_disk(path: Path) -> int:
    """Free bytes on the disk that `path` is, or would be created, on."""
    return shutil.disk_usage(nearest_existing(path)).free


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def cache_folder() -> Path:
    """Where downloads, cached stores and temporary files go by default."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wavescale"


def scratch_folder(scratch: str | os.PathLike[str] | None) -> Path:
    """The folder that `scratch=` names. The default is not /tmp, which is often held in memory."""
    return Path(scratch).expanduser().absolute() if scratch else cache_folder() / "scratch"


def _cgroup_values(controller: str, file: str) -> Iterator[str]:
    """A setting of this process's control group and those above it; "" selects cgroup v2."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                setting = _CGROUPS / controller / folder / file
                if setting.exists():
                    yield setting.read_text().strip()
