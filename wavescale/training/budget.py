"""The memory that a worker may fill with rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from wavescale.errors import UserError
from wavescale.executor import Executor
from wavescale.gpu_memory import gpu_room
from wavescale.options import format_size
from wavescale.resources import memory_budget, resident_memory, scratch_folder
from wavescale.training.precision import products_in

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
            raise UserError(f"The GPU lacks {format_size(lacking)} for {purpose}: {remedy}.")
        raise UserError(
            f"memory={format_size(self._total)} is too little for {purpose}. Raise it to at least "
            f"{format_size(self._total + 1.25 * lacking * self._workers + 1e8)}, or {remedy}."
        )


def activation_bytes(model: nn.Module, groups: list[Tensor], dtype: torch.dtype) -> int:
    """An estimate of what a row takes in a step, from what the backward pass keeps of `groups`."""
    rows, saved = len(groups[0]), {}
    weights = {tensor.shape.numel() for tensor in model.parameters()}

    def note(tensor: Tensor) -> None:
        if tensor.numel() % rows == 0 and tensor.numel() not in weights:
            # Attached, it would keep the graph alive, whose stream breaks CUDA graph capture.
            saved[tensor.untyped_storage().data_ptr()] = tensor.detach()

    noting = torch.autograd.graph.saved_tensors_hooks(note, lambda _: _)
    with products_in(dtype, groups[0].device), noting:
        model(*groups)
    # As much again holds the gradients.
    return 2 * sum(tensor.nbytes for tensor in [*saved.values(), *groups]) // rows
