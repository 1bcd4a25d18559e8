"""How `memory=` and the GPU's memory divide among a job's processes and its blocks of columns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from wavescale.errors import UserError
from wavescale.executor import Executor, InProcess
from wavescale.filters.operators import CPU_BLOCK_WIDTH, in_whole_vectors
from wavescale.gpu_memory import gpu_room
from wavescale.options import format_size
from wavescale.resources import memory_budget, resident_memory, threads, usable_memory

# Resident size of a process with torch, Arrow and Numba loaded, and what a CUDA context adds.
_PROCESS_BYTES = 480_000_000 if torch.version.cuda is None else 900_000_000
_CUDA_BYTES = 1_200_000_000
_SAFE_SHARE = 0.92
"""Of what the processes leave; the rest is for the allocators' slack."""
_HOP_COLUMNS = 8
"""Walking the adjacency costs a hop about as much as this many columns."""
_CACHED_COLUMN_BYTES = 2_000_000


def is_in_process(executor: Executor) -> bool:
    return isinstance(executor, InProcess) and executor.workers == 1


def blocks_a_task(executor: Executor, blocks: int) -> int:
    """A GPU takes its whole share in one task, since each task uploads the adjacency."""
    return max(math.ceil(blocks / executor.workers), 1) if executor.device == "cuda" else 1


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
            raise UserError(
                f"{work} needs {format_size(self.total(data))} of memory on a host, but only "
                f"{format_size(self.budget)} may be used. Use {', or '.join(choices)}."
            )


@dataclass(frozen=True)
class ColumnCosts:
    """Bytes that a worker needs to take a block of columns through the graph."""

    columns: int
    column: int
    """On the device, for each column of the block."""
    fixed: int
    """On the device, whatever the width."""
    host_column: int
    host_fixed: int
    adjacency: int
    carried: int = 0
    """Columns that go through the hops beside every block's own. `fixed` counts their bytes."""

    def host_bytes(self, width: int, on_gpu: bool) -> int:
        device = 0 if on_gpu else self.fixed + width * self.column
        return self.host_fixed + width * self.host_column + device


@dataclass(frozen=True)
class ColumnPlan:
    width: int
    resident: bool
    """Whether the adjacency stays on the device, or is streamed for every hop."""
    host_bytes: int
    gpu_bytes: int


def plan_columns(capacity: Capacity, costs: ColumnCosts) -> ColumnPlan:
    """The quickest blocks that fit."""
    on_gpu = capacity.gpu > 0
    least = costs.host_bytes(1, on_gpu)
    capacity.require(least * capacity.workers_per_host, "Propagating one column at a time")
    each = max(costs.host_bytes(2, on_gpu) - least, 1)
    widest = 1 + (capacity.worker - least) // each
    # Streaming is cheap from the page cache, and dear over the link to a GPU.
    resident = on_gpu and costs.adjacency + costs.fixed + 4 * costs.column <= capacity.gpu
    on_device = costs.fixed + resident * costs.adjacency
    if on_gpu:
        widest = min(widest, (capacity.gpu - on_device) // costs.column)
        if widest < 1:
            raise UserError(
                f"One column needs {format_size(on_device + costs.column)} on the GPU, but only "
                f"{format_size(capacity.gpu)} is free. Use device=cpu, or a larger GPU."
            )
    if not on_gpu and costs.column > _CACHED_COLUMN_BYTES:
        widest = min(widest, CPU_BLOCK_WIDTH - costs.carried)
    width = _quickest_width(costs, widest, capacity.workers)
    host = costs.host_bytes(width, on_gpu)
    if on_gpu:
        return ColumnPlan(width, resident, host, on_device + width * costs.column)
    resident = host + costs.adjacency <= capacity.worker
    return ColumnPlan(width, resident, host + resident * costs.adjacency, 0)


def _quickest_width(costs: ColumnCosts, widest: int, workers: int) -> int:
    """An equal share for each worker, or what makes the hops' width a power of 2."""
    columns, carried = costs.columns, costs.carried
    share = math.ceil(columns / workers) + carried
    hops = [in_whole_vectors(share) if carried else share]
    hops += [1 << bits for bits in range((columns + carried).bit_length())]
    return min(
        (hop - carried for hop in hops if 0 < hop - carried <= widest),
        key=lambda width: math.ceil(columns / width / workers) * (width + carried + _HOP_COLUMNS),
    )
