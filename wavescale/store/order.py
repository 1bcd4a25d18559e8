"""The map between the source's numbering of nodes and the partition's."""

import threading
from typing import Any

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.threads import for_slices
from wavescale.store.files import map_batch
from wavescale.store.manifest import File


class NodeOrder:
    def __init__(self, folder: Folder, file: File) -> None:
        self.folder, self.file = folder, file
        self.key = file["xxh3_128"][:12]
        self._positions: np.ndarray | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeOrder, (self.folder, self.file)

    def sources(self) -> np.ndarray:
        """int32 [n], mapped: each node's index in the source."""
        return np.from_dlpack(map_batch(self.folder, self.file)["source"])

    def positions(self) -> np.ndarray:
        """int32 [n], the inverse of `sources`, kept for as long as this object is."""
        with self._lock:
            if self._positions is None:
                sources = self.sources()
                positions = np.empty(len(sources), np.int32)

                def invert(part: slice) -> None:
                    positions[sources[part]] = np.arange(
                        *part.indices(len(sources)), dtype=np.int32
                    )

                for_slices(invert, len(sources), 1 << 20)
                self._positions = positions
            return self._positions


def locate_ids(ids: Any, known: pa.ChunkedArray | None, count: int) -> np.ndarray:
    """Where each of `ids` is among the `known` ones, or among 0 … count − 1 if there are none."""
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = pa.array(np.asarray(ids) if hasattr(ids, "__array__") else list(ids))
    try:
        wanted = ids.cast(pa.int64() if known is None else known.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UserError(f"These are not ids of the graph's nodes: {error}") from error
    if known is None:
        indices = wanted.fill_null(-1).to_numpy()
    else:
        from wavescale.datasets.tables.ids import IdLookup  # Only here worth the tables' imports.

        indices = IdLookup(known).find_exactly(wanted)
    unknown = np.flatnonzero((indices < 0) | (indices >= count))
    if len(unknown):
        raise unknown_ids(ids, unknown)
    return indices


def unknown_ids(ids: pa.Array, unknown: np.ndarray, remedy: str = "") -> UserError:
    examples = ", ".join(map(repr, ids.take(unknown[:3]).to_pylist()))
    return UserError(
        f"The graph has no node for {len(unknown):,} of the ids, such as {examples}.{remedy}"
    )
