"""The stored adjacency as the row blocks that filters take."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import torch

from wavescale.common.folders import Folder
from wavescale.filters.graph import IN, OUT, RowBlock
from wavescale.store.files import map_batch
from wavescale.store.manifest import Block


@dataclass
class MappedBlocks:
    """A block stays in memory only for as long as it is referred to."""

    folder: Folder
    blocks: list[Block]
    directions: bool

    def __iter__(self) -> Iterator[RowBlock]:
        return map(self._map, self.blocks)

    def _map(self, block: Block) -> RowBlock:
        rows = map_batch(self.folder, block["file"])["neighbours"]
        entries = rows.values
        result = RowBlock(
            block["start"],
            torch.from_dlpack(rows.offsets),
            torch.from_dlpack(entries.field("node")),
        )
        if "weight" in entries.type.names:
            result.weights = torch.from_dlpack(entries.field("weight"))
        if self.directions:
            outgoing, incoming = (
                torch.from_dlpack(entries.field(name).cast(pa.uint8()))
                for name in ("outgoing", "incoming")
            )
            result.directions = outgoing * OUT + incoming * IN
        return result
