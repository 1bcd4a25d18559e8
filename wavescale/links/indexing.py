"""Adding to a stored graph what its pairs' channels are looked up in."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from wavescale.common.memory import Capacity
from wavescale.common.spans import slices, spans
from wavescale.datasets.sparse_rows import normalise_rows
from wavescale.executor import Executor
from wavescale.filters.spectrum import leading_vectors, spectrum_bytes
from wavescale.links import walks
from wavescale.links.index import Index
from wavescale.links.keys import KEY_CHANNELS, KeyLayout, quantised
from wavescale.links.reach import Reach
from wavescale.partitioning.attempt import Attempt
from wavescale.store import Store
from wavescale.store.files import from_matrix, write_table
from wavescale.store.manifest import File

_LISTS_A_FILE, _ROWS_AT_ONCE, _CACHED_ROWS = 1 << 12, 1 << 14, 1 << 9
_CELLS, _HEADS_A_CELL, _SHORTLIST, _ROUNDS = 512, 16, 256, 3
_THREAD_BYTES = 60_000_000


def index_bytes(nodes: int, tails: int, entry_bytes: int, layout: KeyLayout, reach: Reach) -> int:
    """What an open `Index` holds on a host, its stored features included."""
    lookups = tails * (8 * reach.similar + 2 * int(layout.blocks[-1]) + 16)
    return entry_bytes + nodes * (16 + 2 * layout.features) + lookups


def thread_bytes(nodes: int) -> int:
    return _THREAD_BYTES + 20 * nodes


def add_index(
    attempt: Attempt, store: Store, first_tail: int, reach: Reach, executor: Executor, threads: int
) -> None:
    """Give the store's manifest its `index`."""
    files: Any = {"reach": asdict(reach), "first_tail": first_tail, "similar": [], "shortlists": []}
    store.manifest["index"] = files
    with attempt.stage("spectrum"):
        work = partial(_write_keys, executor.device)
        files |= attempt.once("keys", lambda: next(executor.map(work, [Index(store)])))
    index = Index(store)
    pieces = spans(index.tails, _LISTS_A_FILE)
    files["similar"] = attempt.run(
        "similar nodes", executor, partial(_similar_once, attempt, index), pieces, threads
    )


def require_room(
    capacity: Capacity, nodes: int, tails: int, entry_bytes: int, layout: KeyLayout, reach: Reach
) -> int:
    """Refuse a graph whose index cannot be built. Returns the threads that a worker can have."""
    held = index_bytes(nodes, tails, entry_bytes, layout, reach)
    spectrum = entry_bytes + spectrum_bytes(nodes, tails, reach.rank)
    needed = max((held + thread_bytes(nodes)) * capacity.workers_per_host, spectrum)
    capacity.require(needed, "Indexing the links")
    return capacity.threads_for(held, thread_bytes(nodes))


def _write_keys(device: str, index: Index) -> dict[str, Any]:
    """The keys, the shortlists and the `centre`, as in `LinkIndex`."""
    store, first, layout = index.store, index.first_tail, index.layout
    blocks = layout.blocks
    keys = np.empty((index.tails, blocks[-1]), np.int8)
    scales = np.empty((index.tails, len(blocks) - 1), np.float32)
    vectors = leading_vectors(store.graph(device), first, layout.rank).cpu().numpy()
    for rows in slices(index.tails, _CACHED_ROWS):
        keys[rows, : layout.rank], scales[rows, 0] = quantised(vectors[rows])
    del vectors
    scales[:, 0] /= index.roots[first:]
    tails, heads = np.arange(first, store.num_nodes), np.arange(first or store.num_nodes)
    for block, channel in enumerate(KEY_CHANNELS * bool(layout.features), 1):
        centre = _mean(store, channel, tails)
        for rows in slices(index.tails, _ROWS_AT_ONCE):
            values = store.true_values([channel], tails[rows])[:, 0].numpy()
            values -= centre * values.any(1, keepdims=True)
            normalise_rows(values, power=2)
            keys[rows, blocks[block] : blocks[block + 1]], scales[rows, block] = quantised(values)
    centre = _mean(store, "x", heads) if layout.features else np.empty(0, np.float32)
    index.files["centre"] = centre.tolist()
    blank = np.empty((0, 0), np.float32)
    lookups = walks.Lookups(blank.astype(np.int32), blank, keys, scales, index.popular)
    sample = np.random.default_rng(0).permutation(heads)[: _CELLS * _HEADS_A_CELL]
    queries = torch.from_numpy(index.queries(index.stored(sample), lookups)).to(device)
    columns = {"keys": from_matrix(keys), "scales": from_matrix(scales)}
    return {
        "keys": write_table(store.folder, "graph/keys", columns),
        "centre": centre.tolist(),
        "shortlists": [
            write_table(store.folder, "graph/shortlists", _shortlists(queries, lookups, search))
            for search in layout.searches.tolist()
        ],
    }


def _mean(store: Store, channel: str, nodes: np.ndarray) -> np.ndarray:
    """Over an even sample."""
    sample = nodes[:: max(len(nodes) // _ROWS_AT_ONCE, 1)]
    return store.true_values([channel], sample)[:, 0].mean(0).numpy()


def _shortlists(queries: torch.Tensor, lookups: walks.Lookups, search: list[int]) -> dict[str, Any]:
    """Cluster the queries by direction, and list the tails that best match each centre."""
    first, key, count, block = search
    points = torch.nn.functional.normalize(queries[:, first : first + count])
    centres, device = points[:_CELLS], points.device
    for _ in range(_ROUNDS):
        nearest = (points @ centres.T).argmax(1)
        centres = torch.nn.functional.normalize(centres.index_add(0, nearest, points))
    best, tails = points.new_empty(len(centres), 0), nearest.new_empty(len(centres), 0)
    for rows in slices(len(lookups.keys), _ROWS_AT_ONCE):
        keys = lookups.keys[rows, key : key + count] * lookups.scales[rows, block, None]
        products = torch.cat([best, centres @ torch.from_numpy(keys).to(device).T], 1)
        own = torch.arange(rows.start, rows.stop, device=device).expand(len(centres), -1)
        best, places = products.topk(min(_SHORTLIST, products.shape[1]), sorted=False)
        tails = torch.cat([tails, own], 1).gather(1, places)
    return {
        "centre": from_matrix(centres.cpu().numpy()),
        "tails": from_matrix(tails.sort().values.int().cpu().numpy()),
    }


def _similar_once(attempt: Attempt, index: Index, tails: range) -> File:
    return attempt.once(f"similar-{tails.start}", partial(_write_similar, index, tails))


def _write_similar(index: Index, tails: range) -> File:
    shape = len(tails), index.reach.similar
    similar, overlaps = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    first, scan = index.first_tail + tails.start, 2 * index.reach.scan
    walks.list_similar(index.graph, index.roots, first, scan, index.reached()[0], similar, overlaps)
    columns = {"similar": from_matrix(similar), "overlaps": from_matrix(overlaps)}
    return write_table(
        index.store.folder, f"graph/similar-{tails.start // _LISTS_A_FILE:05}", columns
    )
