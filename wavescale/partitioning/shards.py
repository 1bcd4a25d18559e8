"""Writing shards: propagated blocks of columns are regrouped by rows into Arrow files."""

import json
from functools import partial

import numpy as np
import pyarrow as pa

from wavescale.common.memory import Capacity
from wavescale.common.spans import spans
from wavescale.datasets.fingerprints import digest
from wavescale.executor import Executor
from wavescale.partitioning.propagation import Propagation
from wavescale.store.files import from_matrix, from_vector, write_file
from wavescale.store.manifest import CHANNELS, File, Group
from wavescale.store.reader import Store

BATCH_BYTES = 16 << 20
"""Of a record batch: what a reader maps at a time."""
SHARD_TASK_BYTES = 3 * BATCH_BYTES


def write_shards(
    propagation: Propagation, executor: Executor, capacity: Capacity, only: str | None = None
) -> Group:
    """Write all channels of a finished propagation, or `only` one, and free its spill."""
    channels = [only] if only else propagation.channels
    group = write_group(propagation, propagation.store, channels, executor, capacity)
    propagation.discard()
    return group


def write_group(
    propagation: Propagation,
    store: Store,
    channels: list[str],
    executor: Executor,
    capacity: Capacity,
) -> Group:
    """Write those `channels`, whose rows are the ones of `store`."""
    attempt, width = propagation.attempt, propagation.width
    group = Group(
        width=width,
        batch_rows=max(1, BATCH_BYTES // (len(channels) * width * store.dtype.itemsize)),
        exponents={channel: propagation.exponents(channel) for channel in channels},
        shards=[],
    )
    threads = capacity.threads_for(attempt.spill.held + 16 * store.num_rows, SHARD_TASK_BYTES)
    task = partial(_write_once, propagation, store, group)
    group["shards"] = attempt.run("writing", executor, task, range(store.parts), threads)
    return group


def _write_once(propagation: Propagation, store: Store, group: Group, shard: int) -> File:
    step = f"shard-{propagation.key}-{digest(group)[:12]}-{shard}"
    return propagation.attempt.once(step, partial(_write, propagation, store, group, shard))


def _write(propagation: Propagation, store: Store, group: Group, shard: int) -> File:
    kind = pa.list_(pa.from_numpy_dtype(store.bank.dtype), group["width"])
    fields = [("node", pa.int32()), ("id", store.ids([]).type)]
    for channel, exponents in group["exponents"].items():
        fields.append(pa.field(channel, kind, metadata={"exponents": json.dumps(exponents)}))
    schema, rows = pa.schema(fields), store.shard_rows(shard)

    def batch(part: range) -> pa.RecordBatch:
        nodes = store.nodes_at(part)
        values = [from_matrix(propagation.read(channel, part)) for channel in group["exponents"]]
        return pa.record_batch(
            [from_vector(nodes.astype(np.int32)), store.ids(nodes), *values], schema
        )

    parts = (rows[span.start : span.stop] for span in spans(len(rows), group["batch_rows"]))
    stem = f"{CHANNELS}/{propagation.name}/shard-{shard:04}"
    return write_file(store.folder, stem, schema, map(batch, parts))
