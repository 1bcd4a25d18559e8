"""What a precompute will store and need, worked out from the graph's shape before it starts."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from wavescale.common.errors import NoRoomError, UserError
from wavescale.common.folders import Folder
from wavescale.common.memory import Capacity
from wavescale.common.options import format_size
from wavescale.common.resources import free_disk, nearest_existing, usable_memory
from wavescale.datasets import GraphShape, Labels, RandomAccessSource, Source
from wavescale.executor import Executor
from wavescale.filters.bank import BYTES_PER_NODE, column_bytes
from wavescale.partitioning.attempt import spill_folder
from wavescale.partitioning.column_blocks import ColumnCosts, ColumnPlan, plan_columns
from wavescale.partitioning.config import MAX_PARTS, StoreConfig
from wavescale.partitioning.feature_pieces import AHEAD, feature_count, stored_kinds
from wavescale.partitioning.kept_rows import split_nodes
from wavescale.partitioning.related_sizes import related_sizes
from wavescale.partitioning.shards import SHARD_TASK_BYTES
from wavescale.store.manifest import MANIFEST, WORK

# Pieces follow from the shape alone, never from the machine, so that any attempt can continue.
EDGES_PER_PIECE = (1 << 20, 1 << 23)
ENTRIES_PER_BLOCK = (1 << 21, 1 << 24)
VALUES_PER_PIECE = (1 << 21, 1 << 25)

_PARTITION_BYTES = {"ranges": (32, 0), "locality": (84, 0), "metis": (64, 190)}
"""For each node and each listed edge."""
_SMALL_PARTITION_BYTES = 100_000_000
_LIGHTER = {
    "metis": ["use partition.method=locality"],
    "locality": ["use partition.method=ranges"],
    "ranges": [],
}
_DISK_SHARE = 0.97
_SIDE_BY_SIDE_BYTES = 24
"""For each node of each relation, while their entries are counted and dealt."""


@dataclass(frozen=True)
class Pieces:
    edges: int
    entries: int
    feature_rows: int

    @classmethod
    def of(cls, edges: int, nodes: int, columns: int) -> "Pieces":
        def share(total: int, limits: tuple[int, int]) -> int:
            return max(1, min(total, max(limits[0], total // 128), limits[1]))

        return cls(
            share(edges, EDGES_PER_PIECE),
            share(2 * edges + nodes, ENTRIES_PER_BLOCK),
            max(1, share(nodes * columns, VALUES_PER_PIECE) // columns),
        )


@dataclass(frozen=True)
class Plan:
    name: str
    nodes: int
    edges: int
    features: int
    channels: list[str]
    parts: int
    method: str
    keep: str
    halo: int
    rows: int
    """Stored rows; with a halo, an estimate."""
    device: str
    capacity: Capacity
    pieces: Pieces
    columns: ColumnPlan
    threads: int
    """Blocks of the adjacency that a worker builds at once."""
    workers_read: bool
    """Whether the workers have room to read the files themselves."""
    hold: int
    """Bytes of temporary arrays that stay in memory."""
    hold_buckets: int
    """The same while the adjacency is built, which needs little memory of its own."""
    memory_bytes: int
    store_bytes: int
    scratch_bytes: int

    def __str__(self) -> str:
        blocks, size = -(-self.features // self.columns.width), format_size
        rows = f"{'about ' * self.halo}{self.rows:,} (keep={self.keep} halo={self.halo})"
        lines = {
            "Graph": f"{self.name}: {self.nodes:,} nodes, {self.edges:,} edges",
            "Channels": f"{' '.join(self.channels)}, of {self.features:,} columns each",
            "Rows": rows,
            "Shards": f"{self.parts} ({self.method})",
            "Blocks": f"{blocks} of {self.columns.width:,} columns",
            "Workers": f"{self.capacity.workers} ({self.device})",
            "Memory": f"{size(self.memory_bytes)} of {size(self.capacity.limit)} on each host",
            "GPU memory": self.capacity.gpu
            and f"{size(self.columns.gpu_bytes)} of {size(self.capacity.gpu)}",
            "Disk": f"{size(self.store_bytes)} of store, {size(self.scratch_bytes)} of scratch",
        }
        return "\n".join(f"{name:<12}{text}" for name, text in lines.items() if text)


def default_parts(nodes: int) -> int:
    """One for a graph that fits the cache anyway; else a power of 2, each of up to 1M nodes."""
    return 1 if nodes < 1 << 15 else min(MAX_PARTS, max(8, 1 << (nodes >> 20).bit_length()))


def plan_store(source: Source, config: StoreConfig, location: str, executor: Executor) -> Plan:
    """The plan for a new store, or a refusal that says what would make it fit."""
    return make_plan(source, config, Folder(location), executor, source.labels())


def make_plan(
    source: Source, config: StoreConfig, folder: Folder, executor: Executor, labels: Labels | None
) -> Plan:
    arrays = (labels.nodes, labels.values, labels.splits) if labels else ()
    held = source.working_bytes() + 2 * sum(array.nbytes for array in arrays)
    capacity, shape = Capacity.measure(executor, config.memory, held), source.shape
    spills = spill_folder(folder, config.scratch, executor)
    targets = min(shape.nodes, len(split_nodes(labels)) + config.unlabelled)
    if config.keep == "labelled" and not targets:
        raise UserError(f"keep=labelled would store nothing: {source.name} has no split nodes.")
    if config.keep != "labelled":
        plan = plan_rows(source, config, capacity, executor.device, "all", shape.nodes)
        shortage = disk_shortage(folder, plan.store_bytes, spills, plan.scratch_bytes)
        if not shortage:
            return plan
        if config.keep == "all" or not targets:
            raise NoRoomError(f"{shortage} Free some, or use {_savings(config, bool(targets))}.")
    # A halo is estimated as if edges ended at random.
    reached = -math.expm1(-2 * shape.edges * targets / shape.nodes**2) * config.halo_hops
    rows = targets + math.ceil((shape.nodes - targets) * reached)
    plan = plan_rows(source, config, capacity, executor.device, "labelled", rows)
    if shortage := disk_shortage(folder, plan.store_bytes, spills, plan.scratch_bytes):
        raise NoRoomError(f"{shortage} Free some, or use {_savings(config, False)}.")
    return plan


def _savings(config: StoreConfig, can_keep_fewer: bool) -> str:
    choices = {
        "keep=labelled": can_keep_fewer,
        "halo=0": config.halo,
        "bank.dtype=float16": config.bank.dtype != "float16",
        "another disk for store= or scratch=": True,
    }
    return ", or ".join(choice for choice, helps in choices.items() if helps)


def plan_rows(
    source: Source, config: StoreConfig, capacity: Capacity, device: str, keep: str, rows: int
) -> Plan:
    """The plan for a given number of stored rows, if memory allows one."""
    shape, bank = source.shape, config.bank
    nodes, features = shape.nodes, feature_count(source, bank)
    parts = config.partition.parts or default_parts(nodes)
    if parts > nodes:
        raise UserError(f"partition.parts={parts} is more than the graph's {nodes} nodes.")
    more, channels = related_sizes(source, keep), list(stored_kinds(source, bank))
    pieces = Pieces.of(max(shape.edges, more.edges), max(nodes, more.nodes), features)
    weighted = shape.weighted or more.weighted or source.duplicates == "sum"
    # Pieces in flight, their tiles, and the float64 copies that standardising makes.
    copies = 2 + AHEAD * (4 if source.normalize == "standard" else 2)
    buffers = copies * 4 * pieces.feature_rows * features
    method = config.partition.method if parts > 1 else "ranges"
    # Features are still being read while the nodes are partitioned.
    reading = _partition_bytes(shape, method) + 52 * pieces.edges + buffers
    per_thread = max(pieces.edges * (34 + 14 * weighted), pieces.entries * (16 + 32 * weighted))
    value = 2 if bank.dtype == "float16" else 4
    edges, all_nodes = shape.edges + more.edges, nodes + more.side_by_side
    adjacency = int(2 * edges * (4.25 + 4 * weighted)) + 12 * all_nodes
    directed, widest = bool(bank.directed or more.one_way), max(rows, more.widest_tail)
    block = pieces.entries * (4 + 4 * weighted + 8 * directed)
    costs = ColumnCosts(
        columns=features,
        column=column_bytes(bank, nodes, rows)
        + more.column
        + (4 * nodes + value * widest) * (device == "cuda"),
        fixed=BYTES_PER_NODE * nodes + more.fixed + 12 * rows + capacity.mapped(block, adjacency),
        host_column=value * widest,
        host_fixed=8 * nodes + buffers,
        adjacency=adjacency + 2 * edges * directed,
    )
    numbering = 8 * nodes + _SIDE_BY_SIDE_BYTES * more.side_by_side
    building = max(numbering + per_thread, 16 * rows + SHARD_TASK_BYTES)
    least = max(building, costs.host_bytes(1, device == "cuda")) * capacity.workers_per_host
    remedies = _LIGHTER[method] if reading > least else ()
    capacity.require(max(reading, least), f"Precomputing {source.name}", *remedies)
    if not capacity.in_process and reading > usable_memory():
        raise NoRoomError(
            f"Reading and partitioning need {format_size(reading)} on the host that runs this "
            f"command, which has {format_size(usable_memory())} free. Run it on a larger one."
        )
    columns, threads = plan_columns(capacity, costs), capacity.threads_for(numbering, per_thread)
    bucketing = numbering + threads * per_thread
    busiest = max(columns.host_bytes, bucketing) * capacity.workers_per_host
    shared_reading = reading + capacity.workers_per_host * (source.working_bytes() + buffers)
    workers_read = not capacity.in_process and shared_reading <= capacity.host
    working = max(shared_reading if workers_read else reading, busiest)

    responses = (rows * len(channels) + more.tail_rows) * features * value
    direct = isinstance(source, RandomAccessSource)
    spilled = 0 if direct and source.normalize == "none" else 4 * nodes * features
    spilled += 4 * more.values
    buckets = 2 * max(shape.edges, more.edges) * (8 + 4 * (shape.weighted or more.weighted))
    hold = capacity.in_process * min(capacity.host - working, spilled + max(buckets, responses))
    hold_buckets = capacity.in_process * min(capacity.host - bucketing, hold + buckets)
    durable = responses * (columns.width < features)
    return Plan(
        name=source.name,
        nodes=nodes,
        edges=shape.edges,
        features=features,
        channels=channels,
        parts=parts,
        method=config.partition.method,
        keep=keep,
        halo=config.halo_hops if keep == "labelled" else 0,
        rows=rows,
        device=device,
        capacity=capacity,
        pieces=pieces,
        columns=columns,
        threads=threads,
        workers_read=workers_read,
        hold=hold,
        hold_buckets=hold_buckets,
        memory_bytes=capacity.total(
            max(working + hold, bucketing + min(hold_buckets, spilled + buckets))
        ),
        store_bytes=adjacency + 4 * nodes + responses + 12 * rows,
        scratch_bytes=max(
            spilled + buckets - hold_buckets,
            spilled + responses - hold,
            max(spilled - hold, 0) + durable,
        ),
    )


def _partition_bytes(shape: GraphShape, method: str) -> int:
    per_node, per_edge = _PARTITION_BYTES[method]
    search = min(_SMALL_PARTITION_BYTES, 150 * shape.edges) * (method == "locality")
    return per_node * shape.nodes + per_edge * shape.edges + search


def disk_shortage(folder: Folder, store: int, spills: Folder, scratch: int) -> str | None:
    """What is lacking on the disks at hand. An unfinished attempt's files count as free space."""
    needs: list[tuple[Path, int]] = []
    if spills.local:
        needs.append((spills.local, scratch - sum(spills.sizes().values())))
    if folder.local:
        unfinished = folder.exists(WORK) and not folder.exists(MANIFEST)
        sizes = folder.sizes() if unfinished else {}
        own = sum(size for path, size in sizes.items() if not path.startswith(WORK))
        needs.append((folder.local, store - own))
    totals = Counter[int]()
    for path, size in needs:
        disk = nearest_existing(path).stat().st_dev
        totals[disk] += max(size, 0)
        if totals[disk] > (free := free_disk(path) * _DISK_SHARE):
            return (
                f"The job needs {format_size(totals[disk])} on the disk of {path}, "
                f"which has {format_size(free)} free."
            )
    return None
