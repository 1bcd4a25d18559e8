"""The score of a model that sees each node's own features alone."""

from typing import NamedTuple

import numpy as np

from wavescale.channels.plan import ChannelPlan
from wavescale.common.claims import Claim
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
from wavescale.datasets.source import Examples
from wavescale.executor import InProcess
from wavescale.inference.calibration import Calibration, can_calibrate, with_best_threshold
from wavescale.inference.outputs import model_scores
from wavescale.models.config import GsanPlusConfig
from wavescale.runs.run import Run
from wavescale.store import Store
from wavescale.training.config import TrainConfig
from wavescale.training.stage import Stage
from wavescale.training.trainer import Trainer

MOST_ROWS = 30_000


class WithoutGraph(NamedTuple):
    scores: dict[str, float]
    """By part, where the labels define the metric."""
    train_rows: int


def score_without_graph(run: Run, store: Store, parts: dict[str, Examples]) -> WithoutGraph | None:
    """One plain training of `gsan_plus`. `None` for a graph whose only features are its degrees."""
    if not store.encoding["features"]:
        return None
    objective, executor = run.model.objective, InProcess()
    train, valid = _sample(parts["train"]), _sample(parts["valid"])
    if not objective.is_measurable(valid.values):
        valid = parts["valid"]
    with temporary_folder(None) as folder:
        claim = Claim.take(Folder(folder))
        trainer = Trainer(objective, train, valid, TrainConfig(), 0, claim, executor, None, None)
        plan = ChannelPlan(log_scales=run.model.units.log_scales if run.model.units else None)
        stage = Stage("without-graph", GsanPlusConfig(focus="none"), store, train, [], plan)
        model = trainer.fit(stage).model
    scores = {
        name: model_scores(model, store, part.nodes, executor)
        for name, part in parts.items()
        if name != "train" and objective.is_measurable(part.values)
    }
    if "calibration" in run.report and can_calibrate(objective, labels := parts["valid"].values):
        calibration = Calibration.fit(objective, scores["valid"], labels)
        scores = {name: calibration(each) for name, each in scores.items()}
        objective = with_best_threshold(objective, scores["valid"], labels)
    measured = {name: objective.measure(each, parts[name].values) for name, each in scores.items()}
    return WithoutGraph(measured, len(train.nodes))


def _sample(examples: Examples) -> Examples:
    rows = np.sort(np.random.default_rng(0).permutation(len(examples.nodes))[:MOST_ROWS])
    return Examples(examples.nodes[rows], examples.values[rows])
