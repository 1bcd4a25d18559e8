"""What `leaderboard` and `tune` share: a folder of many runs on one store."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from wavescale.common.options import format_size
from wavescale.common.progress import EpochListener, log
from wavescale.common.resources import memory_budget
from wavescale.datasets import Labels
from wavescale.executor import Executor, InProcess
from wavescale.jobs.config.keys import GROUPS, option_fields
from wavescale.jobs.config.schemas import FROM_STORE, TrainCommandConfig
from wavescale.store import Store
from wavescale.training import RunSpec, train_run

_DRIVER_BYTES = 300_000_000


def pick(settings: Mapping[str, Any], groups: Collection[str]) -> dict[str, Any]:
    """The settings that are one of `groups`, or lie below one."""
    return {key: value for key, value in settings.items() if key.partition(".")[0] in groups}


def training_labels(store: Store) -> Labels:
    """For links, those of the ranker's rows."""
    links = store.manifest.get("links", {})
    return (Store(store.folder, links["rows"]) if "rows" in links else store).required_labels()


def repetition(config: TrainCommandConfig, index: int, splits: int) -> TrainCommandConfig:
    """The `train` command `index` seeds on, and as many splits if the dataset has several."""
    keys = {field.name: getattr(config, field.name) for field in option_fields(TrainCommandConfig)}
    keys["seed"] += index
    moved = TrainCommandConfig(**keys)
    if splits > 1 and config.split < splits:
        data = config.data or GROUPS["data"][FROM_STORE]
        moved.data = replace(data, split=(config.split + index) % splits)
    return moved


@dataclass(frozen=True)
class Slot:
    """One worker's part of its host, in which it trains a run of its own."""

    device: str
    overhead: int
    sharers: int

    @classmethod
    def of(cls, executor: Executor) -> Self:
        others = executor.overhead and executor.overhead + _DRIVER_BYTES
        return cls(executor.device, others, executor.workers_per_host)

    def train(self, spec: RunSpec, on_epoch: EpochListener | None = None) -> dict[str, Any]:
        """Train in this worker, without the bars and lines that would mingle with the others'."""
        share, level = max(memory_budget(spec.memory) - self.overhead, 0) / self.sharers, log.level
        log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
        try:
            spec = replace(spec, memory=format_size(share))
            return train_run(spec, InProcess(self.device), on_epoch)
        finally:
            log.setLevel(level)
