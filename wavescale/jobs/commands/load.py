"""`wavescale.load`."""

from dataclasses import fields

from wavescale.datasets.config import ColumnsConfig
from wavescale.jobs.commands.run_store import run_store
from wavescale.jobs.commands.stores import as_trained
from wavescale.partitioning import StoreConfig
from wavescale.runs.run import Run, open_run
from wavescale.serving.predictor import Predictor
from wavescale.store import Store, open_store


def load(
    location: str,
    model: type | str | None,
    store: str | None,
    cache: str | None,
    memory: str | None,
) -> Predictor:
    config, run = StoreConfig(memory=memory), open_run(location, model=model)
    run.model.build()  # Before any rebuilding, in case model= is missing or does not fit.
    if store:
        return predictor_of(run, as_trained(run, open_store(store)), memory)
    own = run_store(run, needs_labels=run.reads_labels, cache=cache, config=config)
    return predictor_of(run, own, memory)


def predictor_of(run: Run, store: Store, memory: str | None, many_calls: bool = True) -> Predictor:
    """It reads tables under the column names that the run was given."""
    saved = run.config.get("data") or {}
    keys = {each.name: saved[each.name] for each in fields(ColumnsConfig) if each.name in saved}
    keys["duplicates"] = store.manifest["settings"]["data"]["duplicates"]
    return Predictor(run, store, ColumnsConfig(**keys), memory, many_calls)
