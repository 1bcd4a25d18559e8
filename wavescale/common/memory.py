"""How `memory=` is shared out: a host's capacity for data, and a worker's account of its part."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

from wavescale.common.errors import NoRoomError
from wavescale.common.gpu_memory import gpu_room
from wavescale.common.options import format_size
from wavescale.common.resources import memory_budget, resident_memory, threads, usable_memory
from wavescale.executor import Executor, InProcess

# Resident size of a process with torch, Arrow and Numba loaded, and what a CUDA context adds.
_PROCESS_BYTES = 480_000_000 if torch.version.cuda is None else 900_000_000
_CUDA_BYTES = 1_200_000_000
_LIBRARY_BYTES = 50_000_000
"""What a running worker goes on to load."""
_SAFE_SHARE = 0.92
"""Of what the processes leave; the rest is for the allocators' slack."""
_MOST_READ_BYTES = 64 << 20


def is_in_process(executor: Executor) -> bool:
    return isinstance(executor, InProcess) and executor.workers == 1


@dataclass(frozen=True)
class Allowance:
    """`memory=` and those who share it, as the driver sends them to a worker."""

    device: str
    memory: str | None
    others: int = 0
    """Bytes that the driver and the executor take on a host."""
    workers: int = 1
    workers_per_host: int = 1
    in_process: bool = True

    @classmethod
    def of(cls, executor: Executor, memory: str | None) -> Self:
        others = executor.overhead + resident_memory() if executor.overhead else 0
        sharers = executor.workers, executor.workers_per_host
        return cls(executor.device, memory, others, *sharers, is_in_process(executor))


@dataclass(frozen=True)
class Capacity:
    limit: int
    fixed: int
    """What the job's processes take on a host before they hold any data."""
    workers: int
    workers_per_host: int
    threads: int
    gpu: int
    """Bytes that a worker may use on its GPU; 0 on the CPU."""
    in_process: bool

    @classmethod
    def of_this_host(cls, allowance: Allowance, process: int) -> Self:
        """Where each worker's process takes `process` bytes."""
        # What this process holds beyond that, such as a notebook's data, is not the job's.
        usable = usable_memory() - max(0, resident_memory() - process)
        return cls(
            limit=min(memory_budget(allowance.memory), usable),
            fixed=allowance.others + allowance.workers_per_host * process,
            workers=allowance.workers,
            workers_per_host=allowance.workers_per_host,
            threads=threads(),
            gpu=gpu_room() if allowance.device == "cuda" else 0,
            in_process=allowance.in_process,
        )

    @classmethod
    def measure(cls, executor: Executor, memory: str | None, held: int = 0) -> Self:
        """For the driver's plans. `held` is what it keeps in memory throughout."""
        others = held + executor.overhead + _PROCESS_BYTES * (not is_in_process(executor))
        allowance = replace(Allowance.of(executor, memory), others=others)
        process = _PROCESS_BYTES + _CUDA_BYTES * (executor.device == "cuda")
        probe = partial(cls.of_this_host, process=process)
        if executor.local and executor.device == "cpu":  # Asking a worker would wait for Ray.
            return probe(allowance)
        (capacity,) = executor.map(probe, [allowance])
        return capacity

    @property
    def host(self) -> int:
        """Bytes for data on a host."""
        return int((self.limit - self.fixed) * _SAFE_SHARE)

    @property
    def worker(self) -> int:
        return self.host // self.workers_per_host

    def threads_for(self, shared: int, each: int) -> int:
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
            fewer = ("put fewer workers on each host",) * (self.workers_per_host > 1)
            choices = (f"Use memory={enough}MB on a host that has it free", *fewer, *remedies)
            raise NoRoomError(
                f"{work} needs {format_size(self.total(data))} of memory on a host, but only "
                f"{format_size(self.limit)} may be used. {', or '.join(choices)}."
            )


class Budget:
    """What a running worker has left of its capacity, on the host and on its device."""

    def __init__(self, allowance: Allowance) -> None:
        self.device = torch.empty(0, device=allowance.device).device
        self._capacity = Capacity.of_this_host(allowance, resident_memory() + _LIBRARY_BYTES)
        self.read_bytes = min(max(self._capacity.worker // 16, 1 << 20), _MOST_READ_BYTES)
        """The size of one read from the store."""
        self._free = {
            "cpu": self._capacity.worker - 3 * self.read_bytes,
            "cuda": self._capacity.gpu,
        }
        self._withheld: Counter[str] = Counter()
        self._required: Counter[tuple[str, str]] = Counter()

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
        self,
        device: torch.device | str,
        size: int,
        purpose: str,
        *remedies: str,
        shared: bool = False,
    ) -> None:
        """Set `size` bytes aside, or refuse. `shared` needs of one `purpose` use the same bytes."""
        kind = torch.device(device).type
        size = max(size - shared * self._required[kind, purpose], 0)
        if (lacking := size - self.free(device)) > 0:
            if kind == "cuda":
                remedy = ", or ".join(remedies)
                raise NoRoomError(f"The GPU lacks {format_size(lacking)} for {purpose}: {remedy}.")
            # More than it lacks, since the size of a read grows with the budget.
            more = int(1.25 * lacking * self._capacity.workers_per_host) + _LIBRARY_BYTES
            self._capacity.require(self._capacity.host + more, f"Holding {purpose}", *remedies)
        self._free[kind] -= size
        self._required[kind, purpose] += size
