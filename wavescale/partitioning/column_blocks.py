"""How `memory=` and the GPU's memory divide among a job's processes and its blocks of columns."""

import math
from dataclasses import dataclass

from wavescale.common.errors import NoRoomError
from wavescale.common.memory import (
    Capacity,
)
from wavescale.common.options import format_size
from wavescale.filters.operators import CPU_BLOCK_WIDTH, in_whole_vectors

_HOP_COLUMNS = 8
"""Walking the adjacency costs a hop about as much as this many columns."""
_CACHED_COLUMN_BYTES = 2_000_000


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
            raise NoRoomError(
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
