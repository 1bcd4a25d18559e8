"""From a command's `data=` to a link store. Importing this loads Numba."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from wavescale.common.leftovers import temporary_folder
from wavescale.common.resources import memory_budget
from wavescale.datasets import DataConfig, open_parts
from wavescale.datasets.pairs.source import LinkSource
from wavescale.executor import Executor
from wavescale.filters.config import BankConfig
from wavescale.links.pipeline import LinkPipeline
from wavescale.partitioning import PartitionConfig, StoreConfig, build_store

build_links = partial(build_store, pipeline=LinkPipeline)


@contextmanager
def open_links(
    config: StoreConfig, data: DataConfig | None, graph: Any, executor: Executor
) -> Iterator[LinkSource]:
    """With a scratch folder while it is in use."""
    assert data is not None
    with temporary_folder(config.scratch) as scratch:
        parts = open_parts(data, graph, scratch, memory_budget(config.memory), executor)
        yield LinkSource(parts, data, config.memory)


def for_links[Config: StoreConfig](config: Config) -> Config:
    """The heads must stay before the tails, and the keys need one hop of the features."""
    bank, partition = BankConfig(low=1, scales=0), PartitionConfig(method="ranges")
    settings = copy.copy(config)  # `replace` would refuse these keys as the user's.
    settings.bank, settings.partition, settings.keep = bank, partition, "all"
    return settings
