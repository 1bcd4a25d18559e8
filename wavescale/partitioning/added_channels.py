"""Adding a group of channels to a finished store."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from wavescale.common.errors import NoRoomError, UserError
from wavescale.common.memory import Capacity
from wavescale.executor import Executor
from wavescale.filters.bank import BYTES_PER_NODE
from wavescale.filters.graph import Graph
from wavescale.partitioning.attempt import open_attempt, spill_folder
from wavescale.partitioning.column_blocks import ColumnCosts, plan_columns
from wavescale.partitioning.ownership import STORE
from wavescale.partitioning.plan import disk_shortage
from wavescale.partitioning.propagation import ColumnBlock, Propagation
from wavescale.partitioning.shards import write_shards
from wavescale.store.files import GROUP_NAME
from wavescale.store.manifest import CHANNELS, GROUP_SUFFIX, write_sealed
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
        capacity, value = Capacity.measure(executor, memory), store.dtype.itemsize
        blocks = [
            b["file"]["bytes"] + b["entries"] * directions for b in store.manifest["adjacency"]
        ]
        costs = ColumnCosts(
            columns=width,
            column=bytes_per_column + value * store.num_rows * (executor.device == "cuda"),
            fixed=fixed_bytes
            + BYTES_PER_NODE * store.num_nodes
            + capacity.mapped(max(blocks), sum(blocks)),
            host_column=value * store.num_rows,
            host_fixed=4 * store.num_nodes + 16 * store.num_rows,
            adjacency=sum(blocks),
            carried=carried,
        )
        plan, spills = plan_columns(capacity, costs), spill_folder(store.folder, scratch, executor)
        size = store.num_rows * len(channels) * width * value
        if shortage := disk_shortage(store.folder, size, spills, size):
            raise NoRoomError(f"Cannot add the channels {', '.join(channels)}. {shortage}")
        with open_attempt(store.folder, spills, [name, made_from(store)]) as attempt:
            attempt.spill.limit(capacity.in_process * (capacity.host - plan.host_bytes))
            responses = Propagation(
                attempt, store, name, channels, width, plan, executor.device, directions
            )
            responses.run(executor, partial(_compute_block, compute, responses))
            group = write_shards(responses, executor, capacity)
            content = {"made_from": made_from(store), "group": group, "timings": attempt.timings}
            write_sealed(store.folder / CHANNELS, name + GROUP_SUFFIX, content)
    return Store(store.folder, store.manifest, {**store.added, name: group}, store.base)


def _compute_block(compute: Compute, responses: Propagation, block: ColumnBlock) -> None:
    responses.keep(block.columns, compute(responses.graph, block.columns, responses.rows))
