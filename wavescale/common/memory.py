"""The memory that a worker may fill with rows."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from wavescale.common.errors import NoRoomError
from wavescale.common.gpu_memory import gpu_room
from wavescale.common.options import format_size
from wavescale.common.resources import (
    memory_budget,
    resident_memory,
    scratch_folder,
    threads,
    usable_memory,
)
from wavescale.executor import Executor, InProcess

_MOST_READ_BYTES = 64 << 20
_LIBRARY_BYTES = 100_000_000
"""What a worker goes on to load: kernels, their compiler and the allocator's slack."""


@dataclass(frozen=True)
class Allowance:
    """A worker's part of `memory=`, as the driver sends it."""

    device: str
    memory: str | None
    others: int
    """Bytes that the driver and the executor take on a host."""
    workers_per_host: int
    scratch: str | None = None

    @classmethod
    def of(cls, executor: Executor, memory: str | None, scratch: str | None = None) -> "Allowance":
        others = executor.overhead + resident_memory() if executor.overhead else 0
        return cls(executor.device, memory, others, executor.workers_per_host, scratch)


class Budget:
    """Bytes still free in this worker, on the host and on its device, which may be the same."""

    def __init__(self, allowance: Allowance) -> None:
        self.device = torch.empty(0, device=allowance.device).device
        self.scratch: Path = scratch_folder(allowance.scratch)
        self._total = memory_budget(allowance.memory)
        self._workers = allowance.workers_per_host
        own = (self._total - allowance.others) // self._workers
        self._free = {"cpu": own - resident_memory() - _LIBRARY_BYTES}
        if self.device.type == "cuda":
            self._free["cuda"] = gpu_room()
        self._withheld: Counter[str] = Counter()
        self._required: Counter[tuple[str, str]] = Counter()
        self.read_bytes = min(max(self._free["cpu"] // 16, 1 << 20), _MOST_READ_BYTES)
        """The size of one read from the store."""
        self._free["cpu"] -= 3 * self.read_bytes

    def free(self, device: torch.device | str) -> int:
        return self._free[torch.device(device).type]

    def take(self, device: torch.device | str, size: int) -> bool:
        """Set `size` bytes aside for something optional, if they are free."""
        fits = size <= self.free(device) - self._withheld[torch.device(device).type]
        self._free[torch.device(device).type] -= size * fits
        return fits

    @contextmanager
    def withholding_half(self) -> Iterator[None]:
        """Keep optional things from crowding out what is yet to be required."""
        self._withheld.update({kind: free // 2 for kind, free in self._free.items()})
        yield
        self._withheld.clear()

    def require(
        self, device: torch.device | str, size: int, purpose: str, remedy: str, shared: bool = False
    ) -> None:
        """Set `size` bytes aside, or refuse. `shared` needs of one `purpose` use the same bytes."""
        kind = torch.device(device).type
        size = max(size - shared * self._required[kind, purpose], 0)
        if size <= self.free(device):
            self._free[kind] -= size
            self._required[kind, purpose] += size
            return
        lacking = size - self.free(device)
        if kind == "cuda":
            raise NoRoomError(f"The GPU lacks {format_size(lacking)} for {purpose}: {remedy}.")
        raise NoRoomError(
            f"memory={format_size(self._total)} is too little for {purpose}. Raise it to at least "
            f"{format_size(self._total + 1.25 * lacking * self._workers + 1e8)}, or {remedy}."
        )


# Resident size of a process with torch, Arrow and Numba loaded, and what a CUDA context adds.
_PROCESS_BYTES = 480_000_000 if torch.version.cuda is None else 900_000_000
_CUDA_BYTES = 1_200_000_000
_SAFE_SHARE = 0.92
"""Of what the processes leave; the rest is for the allocators' slack."""


def is_in_process(executor: Executor) -> bool:
    return isinstance(executor, InProcess) and executor.workers == 1


class _Host(NamedTuple):
    budget: int
    usable: int
    threads: int
    gpu: int
    """Free bytes that fall to one worker."""


def _probe(request: tuple[str | None, str]) -> _Host:
    memory, device = request
    # What the process holds beyond its libraries, such as a notebook's data, is not the job's.
    usable = usable_memory() - max(0, resident_memory() - _process_bytes(device))
    return _Host(memory_budget(memory), usable, threads(), gpu_room() if device == "cuda" else 0)


def _process_bytes(device: str) -> int:
    return _PROCESS_BYTES + _CUDA_BYTES * (device == "cuda")


@dataclass(frozen=True)
class Capacity:
    budget: int
    fixed: int
    """What the job's processes take on a host before they hold any data."""
    workers: int
    workers_per_host: int
    threads: int
    gpu: int
    """Bytes that a worker may use on its GPU; 0 on the CPU."""
    in_process: bool

    @classmethod
    def measure(cls, executor: Executor, memory: str | None, held: int = 0) -> "Capacity":
        """`held` is what the caller keeps in memory throughout."""
        request = memory, executor.device
        # Asking a worker means waiting for Ray to start.
        same = executor.local and executor.device == "cpu"
        (host,) = [_probe(request)] if same else executor.map(_probe, [request])
        in_process = is_in_process(executor)
        processes = executor.workers_per_host * _process_bytes(executor.device)
        return cls(
            budget=min(host.budget, host.usable),
            fixed=held + executor.overhead + processes + _PROCESS_BYTES * (not in_process),
            workers=executor.workers,
            workers_per_host=executor.workers_per_host,
            threads=host.threads,
            gpu=host.gpu,
            in_process=in_process,
        )

    @property
    def host(self) -> int:
        """Bytes for data on a host."""
        return int((self.budget - self.fixed) * _SAFE_SHARE)

    @property
    def worker(self) -> int:
        return self.host // self.workers_per_host

    def lanes(self, shared: int, each: int) -> int:
        """How many tasks of `each` bytes a worker runs at once, besides `shared` bytes."""
        return max(1, min(self.threads, (self.worker - shared) // max(each, 1)))

    def mapped(self, block: int, adjacency: int) -> int:
        """What a hop holds of a streamed adjacency: a block for each thread, and the next."""
        return min(adjacency, block * (1 + (1 if self.gpu else self.threads)))

    def total(self, data: int) -> int:
        """A host's resident memory with `data` bytes of arrays."""
        return self.fixed + math.ceil(data / _SAFE_SHARE)

    def require(self, data: int, work: str, *remedies: str) -> None:
        """Refuse `work` that needs `data` bytes on one host."""
        if data > self.host:
            enough = math.ceil(self.total(data) / 1e8) * 100
            fewer = ("fewer workers on each host",) * (self.workers_per_host > 1)
            choices = (f"memory={enough}MB on a host that has it free", *fewer, *remedies)
            raise NoRoomError(
                f"{work} needs {format_size(self.total(data))} of memory on a host, but only "
                f"{format_size(self.budget)} may be used. Use {', or '.join(choices)}."
            )
