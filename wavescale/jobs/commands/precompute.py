"""`wavescale precompute`."""

from dataclasses import asdict
from typing import Any

from wavescale.common.resources import cache_folder
from wavescale.datasets import compressed
from wavescale.distributed import open_executor
from wavescale.jobs.commands.stores import open_graph
from wavescale.jobs.config.schemas import PrecomputeConfig
from wavescale.jobs.summary import Summary
from wavescale.partitioning import build_store, plan_store
from wavescale.partitioning.build import with_enough_precision
from wavescale.store import describe_store


def run(config: PrecomputeConfig) -> dict[str, Any]:
    location = config.store or str(cache_folder())
    with (
        open_executor(config, config.memory, trains=False) as executor,
        open_graph(config, executor=executor) as exact,
    ):
        source = compressed(exact, config.components or 0, config.memory)
        if config.dry_run:
            plan = plan_store(
                source, with_enough_precision(source, config, None), location, executor
            )
            return Summary(asdict(plan), text=str(plan))
        build_store(source, config, location, executor, config.overwrite)
    return describe_store(location, verify=False)
