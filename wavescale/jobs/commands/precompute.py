"""`wavescale precompute`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from wavescale.common.resources import cache_folder
from wavescale.datasets import Source, compressed
from wavescale.distributed import open_executor
from wavescale.jobs.commands.stores import open_graph
from wavescale.jobs.config.schemas import PrecomputeConfig
from wavescale.jobs.summary import Summary
from wavescale.partitioning import build_store, plan_store
from wavescale.partitioning.build import with_enough_precision
from wavescale.store import Store, describe_store


def run(config: PrecomputeConfig) -> dict[str, Any]:
    location = config.store or str(cache_folder())
    with open_executor(config, config.memory, trains=False) as executor, ExitStack() as stack:
        source: Source
        build: Callable[..., Store] = build_store
        if config.predicts_links:
            from wavescale.jobs.commands.link_stores import build_links, for_links, open_links

            source = stack.enter_context(open_links(config, config.data, config.graph, executor))
            config, build = for_links(config), build_links
        else:
            exact = stack.enter_context(open_graph(config, executor=executor))
            source = compressed(exact, config.components or 0, config.memory)
        if config.dry_run:
            plan = plan_store(
                source, with_enough_precision(source, config, None), location, executor
            )
            return Summary(asdict(plan), text=str(plan))
        build(source, config, location, executor, config.overwrite)
    return describe_store(location, verify=False)
