"""How the default model's store differs from what `precompute` writes."""

from dataclasses import replace

from wavescale.common.compiling import repays_numba
from wavescale.common.folders import Folder
from wavescale.common.progress import log
from wavescale.datasets import Source
from wavescale.filters.config import BankConfig
from wavescale.jobs.config.schemas import TrainCommandConfig
from wavescale.models.config import GsanPlusConfig
from wavescale.partitioning import PartitionConfig, store_key
from wavescale.runs.run import CONFIG_FILE, RUN_FILE, Run

NODES_FOR_SHALLOW_BANK = 100_000
SHALLOW_BANK = BankConfig(low=2, scales=1)
"""Four hops where the usual bank takes eleven. Label channels reach further."""
BANK_BESIDE_PATHS = BankConfig(low=0, scales=0)
"""One wavelet. With several node types, the paths of relations do the rest."""


def wanted_components(config: TrainCommandConfig) -> int | None:
    """`data.components`; None leaves it to the data, which only the default model does."""
    if config.components is not None or not isinstance(config.model, GsanPlusConfig):
        return config.components or 0
    return 0 if any(_stayed_exact(run, config.model.name) for run in _begun(config)) else None


def without_needless_work(config: TrainCommandConfig, source: Source) -> TrainCommandConfig:
    """For the cache. A `partition` or a `bank` that is not the default one is left alone."""
    if config.store or not isinstance(config.model, GsanPlusConfig):
        return config
    if any(run.store.endswith(store_key(source, config)) for run in _begun(config)):
        return config  # As an earlier release began it.
    shape = source.shape
    if config.partition == PartitionConfig() and not repays_numba(shape.nodes, shape.edges):
        config = replace(config, partition=PartitionConfig(parts=1))
    is_large = shape.nodes >= NODES_FOR_SHALLOW_BANK and not config.recipe.is_thorough
    is_default = config.bank == BankConfig() and not config.names_bank
    if is_default and source.related and source.related.types:
        config = replace(config, bank=BANK_BESIDE_PATHS)
    elif is_default and is_large:
        log.info("Using bank.low=2 bank.scales=1. Any bank.* key or store= keeps the whole bank.")
        config = replace(config, bank=SHALLOW_BANK)
    return config


def _begun(config: TrainCommandConfig) -> list[Run]:
    """The run, or a leaderboard's first, that the command would continue."""
    folder = Folder(str(config.run))
    runs = (Run(folder), Run(folder / f"seed-{config.seed}")) * (not config.overwrite)
    there = (run for run in runs if all(map(run.folder.exists, (RUN_FILE, CONFIG_FILE))))
    return [run for run in there if run.finished or run.has_checkpoint]


def _stayed_exact(run: Run, model: str) -> bool:
    """Whether it is a run of `model` that was left exact unasked, as by an earlier release."""
    unasked = (run.config.get("data") or {}).get("components") is None
    return unasked and run.record["settings"]["model"]["name"] == model and not run.compressed
