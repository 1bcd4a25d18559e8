"""What `inspect` and `report` say about a store."""

from typing import Any

import numpy as np

from wavescale.common.errors import UnreadableError
from wavescale.common.folders import Folder
from wavescale.common.progress import track
from wavescale.common.resources import threads
from wavescale.common.threads import ordered_map
from wavescale.datasets import TRAIN
from wavescale.store.copies import copies, own_files
from wavescale.store.files import is_intact
from wavescale.store.manifest import REBUILD, File, version_of
from wavescale.store.reader import Store, open_store


def describe_store(location: str, verify: bool = True) -> dict[str, Any]:
    """A store's contents as JSON. `verify` reads all of it, for checksums and partition quality."""
    store = open_store(location)
    manifest = store.manifest
    partition = dict(manifest["settings"]["partition"])
    if verify:
        require_intact(store)
        partition |= partition_quality(store)
    return {
        "store": store.location,
        "version": version_of(manifest),
        "name": store.name,
        "nodes": store.num_nodes,
        "edges": store.entries // 2,
        "rows": store.num_rows,
        "keep": manifest["rows"]["keep"],
        "halo": int(store.has_halo),
        "features": store.width("x"),
        "compressed_from": store.encoding["features"] if store.compressed else None,
        "compressed_copies": [copy.width("x") for copy in copies(store)],
        "channels": store.channels,
        "bank": manifest["settings"]["bank"],
        "partition": partition,
        "bytes": sum(file["bytes"] for _, file in _files(store)),
        "verified": verify,
        "timings": manifest["timings"],
        **_types_and_relations(store),
        **_links(store),
    }


def _links(store: Store) -> dict[str, Any]:
    if not (links := store.manifest.get("links")):
        return {}
    return {
        "features": store.encoding["features"],
        "relation": "__".join(links["relation"]),
        "types": {end["name"]: end["nodes"] for end in links["ends"]},
        "split": {"by": links["split"], **links["edges"]},
    }


def _types_and_relations(store: Store) -> dict[str, Any]:
    if not (schema := store.schema):
        return {}
    edges = [
        sum(block["entries"] for side in sides for block in side) // 2
        for sides in store.manifest["related"]["sides"]
    ]
    names = ("__".join(relation[:3]) for relation in schema.relations)
    return {
        "target": schema.target,
        "types": store.counts,
        "relations": dict(zip(names, edges, strict=True)),
    }


def require_intact(store: Store) -> None:
    files = _files(store)
    checks = ordered_map(lambda each: is_intact(*each), files, threads())
    verdicts = track(checks, "Verifying", len(files), "file")
    for intact, (folder, file) in zip(verdicts, files, strict=True):
        if not intact:
            raise UnreadableError(f"{folder / file['path']} fails its checksum. {REBUILD}")


def _files(store: Store) -> list[tuple[Folder, File]]:
    return [(each.folder, file) for each in (store, *copies(store)) for file in own_files(each)]


def partition_quality(store: Store) -> dict[str, Any]:
    """The partition's quality, from one pass over the adjacency.

    `cut` is the share of edges between parts. `balance` is the largest part's load over the mean.
    `halo` is the number of outside nodes that the parts have edges to, over the number of nodes.
    """
    bounds = np.array(store.manifest["bounds"])
    entries, halos, cut = np.zeros(store.parts, np.int64), np.zeros(store.parts, np.int64), 0
    reached = np.zeros(store.num_nodes, bool)
    for block in store.graph():
        offsets, columns = block.offsets.numpy(), block.columns.numpy()
        shares = offsets[np.clip(bounds, block.start, block.stop) - block.start]
        for part in np.flatnonzero((bounds[:-1] < block.stop) & (bounds[1:] > block.start)):
            own = columns[shares[part] : shares[part + 1]]
            outside = own[(own < bounds[part]) | (own >= bounds[part + 1])]
            reached[outside] = True
            entries[part] += len(own)
            cut += len(outside)
            if bounds[part + 1] <= block.stop:
                halos[part] = np.count_nonzero(reached)
                reached[:] = False
    loads = {"nodes": np.diff(bounds), "edges": entries}
    if labels := store.labels():
        loads["training"] = np.diff(
            np.searchsorted(labels.nodes[labels.splits[0] == TRAIN], bounds)
        )
    return {
        "cut": cut / max(int(entries.sum()), 1),
        "halo": int(halos.sum()) / store.num_nodes,
        "balance": {
            kind: float(load.max() / load.mean()) if load.any() else 1.0
            for kind, load in loads.items()
        },
        "loads": {kind: load.tolist() for kind, load in {**loads, "halo": halos}.items()},
    }
