"""`wavescale.load`."""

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


def load(config: LoadConfig) -> Predictor:
    budget, run = StoreConfig(memory=config.memory), open_run(str(config.run), model=config.model)
    run.model.build()  # Before any rebuilding, in case model= is missing or does not fit.
    if config.store:
        store = as_trained(run, open_store(config.store))
    else:
        store = run_store(run, needs_labels=run.reads_labels, cache=config.cache, config=budget)
    return predictor_of(run, store, config.memory, data=config.data)


def predictor_of(
    run: Run,
    store: Store | Inputs,
    memory: str | None,
    many_calls: bool = True,
    data: DataConfig | None = None,
) -> Predictor:
    """It reads tables as a snapshot's are: by `data`, and else by the run's own keys."""
    columns = read_like(data or TablesConfig("tables"), run)
    assert isinstance(columns, ColumnsConfig)
    return Predictor(run, store, columns, memory, many_calls)
