"""Adding a group of channels to a finished store."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from wavescale.common.errors import NoRoomError, UserError
from wavescale.common.memory import Capacity
from wavescale.executor import Executor
from wavescale.filters.bank import BYTES_PER_NODE
from wavescale.filters.graph import Graph
from wavescale.partitioning.attempt import Attempt, open_attempt, spill_folder
from wavescale.partitioning.column_blocks import ColumnCosts, plan_columns
from wavescale.partitioning.ownership import STORE
from wavescale.partitioning.plan import disk_shortage
from wavescale.partitioning.propagation import ColumnBlock, Propagation
from wavescale.partitioning.shards import write_shards
from wavescale.store.files import GROUP_NAME
from wavescale.store.manifest import CHANNELS, GROUP_SUFFIX, Group, write_sealed
from wavescale.store.reader import Store, made_from, with_added_groups

Compute = Callable[[Graph, range, Tensor | None], Iterator[tuple[str, Tensor]]]


def add_channels(
    store: Store,
    name: str,
    channels: list[str],
    width: int,
    compute: Compute,
    executor: Executor,
    *,
    bytes_per_column: int,
    fixed_bytes: int = 0,
    carried: int = 0,
    directions: bool = False,
    memory: str | None = None,
    scratch: str | None = None,
) -> Store:
    """The store with the group `name`, which is computed unless it is there.

    The group is dropped when the store's labels change. Its name must identify whatever else it
    depends on, and no other group may have a channel of the same name.

    Args:
        compute: Picklable. `compute(graph, columns, rows)` yields each channel with its float32
            [stored rows, len(columns)]; `rows` are the stored nodes, or None if all are.
        bytes_per_column: What `compute` holds on the graph's device for each column of a block.
        fixed_bytes: What it holds there whatever the block's width.
        carried: Columns that it takes through the hops beside every block's own.
        directions: Whether the graph is to have its edges' directions.
    """
    if not re.fullmatch(GROUP_NAME, name):
        raise UserError(f"{name!r} cannot name a group: use letters, digits and _ - + = @ .")
    if name in (store := with_added_groups(store)).groups:
        return store
    with STORE.locked(store.folder, scratch):
        if name in (store := with_added_groups(store)).groups:
            return store
        if taken := set(channels) & {"node", "id", *store.channels}:
            raise UserError(f"The store already has a column named {min(taken)}.")
        store.folder.remove_drafts(recursive=[CHANNELS])
        costs = bytes_per_column, fixed_bytes, carried, directions
        plan = GroupPlan(store, channels, width, executor, memory, scratch, *costs)
        with plan.attempt([name, made_from(store)]) as attempt:
            group = plan.compute(attempt, name, compute)
            content = {"made_from": made_from(store), "group": group, "timings": attempt.timings}
            write_sealed(store.folder / CHANNELS, name + GROUP_SUFFIX, content)
    return Store(store.folder, store.manifest, {**store.added, name: group}, store.base)


@dataclass
class GroupPlan:
    """Computing a group of channels within `memory`. The fields are as in `add_channels`."""

    store: Store
    channels: list[str]
    width: int
    executor: Executor
    memory: str | None
    scratch: str | None
    bytes_per_column: int
    fixed_bytes: int = 0
    carried: int = 0
    directions: bool = False

    def __post_init__(self) -> None:
        store, executor = self.store, self.executor
        self.capacity = capacity = Capacity.measure(executor, self.memory)
        column = store.dtype.itemsize * store.num_rows
        blocks = [
            block["file"]["bytes"] + block["entries"] * self.directions
            for block in (*store.manifest["adjacency"], *store.relation_blocks)
        ]
        costs = ColumnCosts(
            columns=self.width,
            column=self.bytes_per_column + column * (executor.device == "cuda"),
            fixed=self.fixed_bytes
            + BYTES_PER_NODE * store.num_nodes
            + capacity.mapped(max(blocks), sum(blocks)),
            host_column=column,
            host_fixed=4 * store.num_nodes + 16 * store.num_rows,
            adjacency=sum(blocks),
            carried=self.carried,
        )
        self._columns = plan_columns(capacity, costs)
        self._spills = spill_folder(store.folder, self.scratch, executor)
        size = column * len(self.channels) * self.width
        if shortage := disk_shortage(store.folder, size, self._spills, size):
            raise NoRoomError(f"Cannot add the channels {', '.join(self.channels)}. {shortage}")

    @contextmanager
    def attempt(self, key: Any) -> Iterator[Attempt]:
        capacity = self.capacity
        with open_attempt(self.store.folder, self._spills, key) as attempt:
            attempt.spill.limit(capacity.in_process * (capacity.host - self._columns.host_bytes))
            yield attempt

    def compute(self, attempt: Attempt, name: str, compute: Compute) -> Group:
        """Write the group's shards."""
        responses = self.propagation(attempt, name)
        self.propagate(responses, compute)
        return write_shards(responses, self.executor, self.capacity)

    def propagation(self, attempt: Attempt, name: str, width: int | None = None) -> Propagation:
        """Channels in this plan's blocks, by default of its `width`."""
        where = self._columns, self.executor.device, self.directions
        return Propagation(attempt, self.store, name, self.channels, width or self.width, *where)

    def propagate(
        self, responses: Propagation, compute: Compute, stage: str = "propagation"
    ) -> None:
        """Compute the blocks that are pending, into the spill."""
        responses.run(self.executor, partial(_compute_block, compute, responses), stage)


def _compute_block(compute: Compute, responses: Propagation, block: ColumnBlock) -> None:
    responses.keep(block.columns, compute(responses.graph, block.columns, responses.rows))
