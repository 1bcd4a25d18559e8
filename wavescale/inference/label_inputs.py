"""What a run's model needs in order to predict on a store."""

from wavescale.channels.plan import ChannelPlan
from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.datasets.source import Examples
from wavescale.executor import Executor
from wavescale.runs.model import MODEL_FILE, TrainedModel
from wavescale.runs.run import RECIPES, Run
from wavescale.store import Store


def prepare(
    run: Run, store: Store, executor: Executor, memory: str | None, scratch: str | None = None
) -> tuple[TrainedModel, Store]:
    """The model to predict with, and the store with the channels that it reads.

    Label channels are made from the store's own training labels. For a graph that has none, the
    run's model from before any recipe stands in.
    """
    plan = ChannelPlan(**run.report.get("channels", {}))
    train = training_labels(run, store) if plan.hops else None
    if plan.hops and train is None:
        lack = f"The run's model reads training labels, and {store.name} has none of that kind"
        if not (run.folder / RECIPES).exists(MODEL_FILE):
            raise UserError(
                f"{lack}: give it labels and a split, or train with recipe.labels=false."
            )
        log.warning("%s: predicting with the model that was trained without them.", lack)
        return TrainedModel.load(run.folder / RECIPES), store
    return run.model, plan.add_to(store, run.model.task, train, executor, memory, scratch)[0]


def training_labels(run: Run, store: Store) -> Examples | None:
    labels, task = store.labels(), run.model.task
    if labels is None or (labels.task.kind, labels.task.names) != (task.kind, task.names):
        return None
    train = labels.part("train", run.split if run.split < len(labels.splits) else 0)
    return train if len(train.nodes) else None
