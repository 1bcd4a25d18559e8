"""Settings of the partition and of the store."""

from dataclasses import dataclass, field

from wavescale.common.options import option, parse_size, require, require_choice
from wavescale.filters.config import BankConfig

MAX_PARTS = 1024


@dataclass
class PartitionConfig:
    parts: int | None = option(None, "Shards of the store; by default it follows from the size.")
    method: str = option(
        "locality",
        "locality (clusters, within the memory budget), ranges (the source's order) "
        "or metis (holds the whole graph in memory).",
    )

    def __post_init__(self) -> None:
        within = self.parts is None or 1 <= self.parts <= MAX_PARTS
        require("partition.parts", self.parts, within, f"between 1 and {MAX_PARTS}")
        require_choice("partition.method", self.method, ("locality", "ranges", "metis"))


@dataclass
class StoreConfig:
    bank: BankConfig = option(BankConfig(), "The filter bank.")
    partition: PartitionConfig = option(PartitionConfig(), "How nodes are assigned to shards.")
    keep: str | None = option(
        None, "Rows to store: all, or labelled (the split nodes). By default all, if they fit."
    )
    halo: int | None = option(
        None, "1 also stores the kept nodes' neighbours, which a model with alpha > 0 needs."
    )
    unlabelled: int = option(0, "Nodes outside the splits to sample and store with keep=labelled.")
    memory: str | None = option(
        None, "Resident memory on each host, such as 4GB; by default most of what is free."
    )
    scratch: str | None = option(None, "Folder for temporary files; by default in the cache.")
    rebuilds: bool = field(default=False, kw_only=True, metadata={"omegaconf_ignore": True})
    """Whether a given encoding is the store's own, and so no part of its settings."""

    def __post_init__(self) -> None:
        if self.keep is not None:
            require_choice("keep", self.keep, ("all", "labelled"))
        if self.halo is not None:
            require_choice("halo", self.halo, (0, 1))
        require("unlabelled", self.unlabelled, self.unlabelled >= 0, "a number of nodes")
        if self.memory is not None:
            parse_size("memory", self.memory)

    @property
    def halo_hops(self) -> int:
        """`halo`, which stays unset unless the user or the model asks for one."""
        return 0 if self.halo is None else self.halo
