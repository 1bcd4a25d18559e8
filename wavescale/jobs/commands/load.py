"""`wavescale.load`."""

from typing import TYPE_CHECKING

from wavescale.datasets.config import ColumnsConfig, DataConfig, TablesConfig
from wavescale.inference.label_inputs import Inputs
from wavescale.jobs.commands.recorded_source import read_like
from wavescale.jobs.commands.run_store import run_store
from wavescale.jobs.commands.stores import as_trained
from wavescale.jobs.config.schemas import LoadConfig
from wavescale.partitioning import StoreConfig
from wavescale.runs.run import Run, open_run
from wavescale.serving.predictor import Predictor
from wavescale.store import Store, open_store

if TYPE_CHECKING:
    from wavescale.serving.link_predictor import LinkPredictor


def load(config: LoadConfig) -> "Predictor | LinkPredictor":
    budget, run = StoreConfig(memory=config.memory), open_run(str(config.run), model=config.model)
    run.model.build()  # Before any rebuilding, in case model= is missing or does not fit.
    if config.store:
        store = as_trained(run, open_store(config.store))
    else:
        store = run_store(run, needs_labels=run.reads_labels, cache=config.cache, config=budget)
    if run.predicts_links:
        from wavescale.serving.link_predictor import LinkPredictor  # It loads Numba.

        return LinkPredictor(run, store, read_columns(run, config.data), config.memory)
    return predictor_of(run, store, config.memory, data=config.data)


def predictor_of(
    run: Run,
    store: Store | Inputs,
    memory: str | None,
    many_calls: bool = True,
    data: DataConfig | None = None,
) -> Predictor:
    return Predictor(run, store, read_columns(run, data), memory, many_calls)


def read_columns(run: Run, data: DataConfig | None) -> ColumnsConfig:
    """A request's tables are read as a snapshot's are: by `data`, and else by the run's keys."""
    columns = read_like(data or TablesConfig("tables"), run)
    assert isinstance(columns, ColumnsConfig)
    return columns
