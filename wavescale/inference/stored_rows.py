"""Stored rows as a model's input: read from the store on demand, or held in memory."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wavescale.common.gpu_memory import upload, upload_into
from wavescale.common.memory import Budget
from wavescale.common.spans import slices
from wavescale.models.gather import gather_rows
from wavescale.store import Store

_MOST_CONVERTED = 1 << 29
_CONVERTED_BYTES, _FEWEST_CONVERTED = 1 << 20, 64


class StoredRows:
    """Channels of a store. A batch names its rows by `locate`, and gets them by `take`."""

    place = "disk"

    def __init__(
        self, store: Store, inputs: list[list[str]], device: torch.device, rounded: bool = False
    ) -> None:
        """`rounded` is that of `gather_rows`."""
        self.store, self.inputs, self.device, self.rounded = store, inputs, device, rounded
        self.scales = [store.scales(channels).to(device) for channels in inputs]
        self.prepare: Callable[..., list[Tensor]] = lambda *groups: list(groups)
        """What is done to the rows after they are gathered. It treats each row by itself."""
        self.reread = True
        """Whether rows are taken often enough to repay a copy in their final form."""
        self.row_bytes = sum(scales.numel() for scales in self.scales) * store.dtype.itemsize

    def locate(self, nodes: np.ndarray | Tensor) -> Tensor:
        return nodes.cpu() if isinstance(nodes, Tensor) else torch.tensor(nodes)

    def take(self, index: Tensor) -> list[Tensor]:
        """A `[rows, channels, width]` tensor for each group, in true units, on the device."""
        return self.gather([upload(table, self.device) for table in self.read(index.numpy())], None)

    def gather(self, tables: list[Tensor], index: Tensor | None) -> list[Tensor]:
        pairs = zip(tables, self.scales, strict=True)
        return self.prepare(*(gather_rows(table, index, s, self.rounded) for table, s in pairs))

    def taker(self, tables: list[Tensor], budget: Budget) -> Callable[[Tensor], list[Tensor]]:
        """`gather` from resident tables. A CPU converts small ones once, not in every epoch."""
        size = 4 * sum(table.numel() for table in tables)
        small = size <= min(_MOST_CONVERTED, budget.free("cpu") // 8)
        if self.reread and self.device.type == "cpu" and small and budget.take("cpu", size):
            return partial(_select, self._converted(tables))
        return partial(self.gather, tables)

    def _converted(self, tables: list[Tensor]) -> list[Tensor]:
        """`gather` of all rows, in pieces whose temporaries stay in the cache."""
        count, results = len(tables[0]), list[Tensor]()
        for rows in slices(count, max(_CONVERTED_BYTES // self.row_bytes, _FEWEST_CONVERTED)):
            parts = self.gather([table[rows] for table in tables], None)
            results = results or [part.new_empty(count, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
        return results

    def read(self, nodes: np.ndarray) -> list[Tensor]:
        return [self.store.read(channels, nodes) for channels in self.inputs]

    def allocate(self, rows: int, device: torch.device | str) -> list[Tensor]:
        """Empty tables for `rows` rows as they are stored."""
        dtype = self.store.dtype
        return [torch.empty(rows, *s.shape, dtype=dtype, device=device) for s in self.scales]

    def spans(self, count: int, budget: Budget, rows_each: int = 1) -> list[slice]:
        """Cut `count` items of `rows_each` rows into reads of a bounded size."""
        return slices(count, max(budget.read_bytes // (self.row_bytes * rows_each), 1))


class HeldRows(StoredRows):
    """The rows of the ascending `nodes`, kept on the device or in the host's memory."""

    def __init__(self, source: StoredRows, nodes: np.ndarray, where: str, budget: Budget) -> None:
        super().__init__(source.store, source.inputs, source.device, source.rounded)
        self.prepare = source.prepare
        home = self.device if where == "resident" else "cpu"
        self.nodes, self.place = torch.tensor(nodes, device=home), where
        tables = self.allocate(len(nodes), home)
        for span in self.spans(len(nodes), budget):
            for table, part in zip(tables, self.read(nodes[span]), strict=True):
                upload_into(table[span], part)
        resident = where == "resident"
        self._take = source.taker(tables, budget) if resident else partial(_upload, source, tables)

    def locate(self, nodes: np.ndarray | Tensor) -> Tensor:
        return torch.searchsorted(self.nodes, torch.as_tensor(nodes, device=self.nodes.device))

    def take(self, index: Tensor) -> list[Tensor]:
        return self._take(index)


def _select(tables: list[Tensor], index: Tensor) -> list[Tensor]:
    first = int(index[0])
    if torch.equal(index, torch.arange(first, first + len(index))):
        return [table[first : first + len(index)] for table in tables]
    return [table.index_select(0, index) for table in tables]


def _upload(rows: StoredRows, tables: list[Tensor], index: Tensor) -> list[Tensor]:
    """Torch reuses a pinned buffer only once its copy is done, so the host works ahead."""
    uploads = []
    for table in tables:
        pinned = torch.empty(len(index), *table.shape[1:], dtype=table.dtype, pin_memory=True)
        torch.index_select(table, 0, index, out=pinned)
        uploads.append(pinned.to(rows.device, non_blocking=True))
    return rows.gather(uploads, None)


def choose_place(size: int, feed: str, budget: Budget) -> str:
    """Set aside the fastest place that `size` bytes fit in, or the one that `feed` names."""
    homes = {"resident": budget.device, "host": torch.device("cpu")}
    if feed == "auto":
        return next((place for place, home in homes.items() if budget.take(home, size)), "disk")
    if feed == "disk":
        return feed
    budget.require(homes[feed], size, f"train.feed={feed}", "use train.feed=auto")
    return "resident" if homes[feed] == budget.device else feed


def hold(source: StoredRows, nodes: np.ndarray, feed: str, budget: Budget) -> StoredRows:
    """The fastest way to read the rows of the ascending `nodes` again and again."""
    place = choose_place(len(nodes) * (source.row_bytes + nodes.itemsize), feed, budget)
    return source if place == "disk" else HeldRows(source, nodes, place, budget)
