"""Calibrating each kind of score that a run can give, on the validation nodes."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from wavescale.inference.calibration import Calibration, with_best_threshold
from wavescale.inference.outputs import model_scores
from wavescale.runs.run import Run
from wavescale.store import Store
from wavescale.training.trainer import Trainer


def calibrate(
    trainer: Trainer, run: Run, store: Store, final: Tensor
) -> tuple[Tensor, dict[str, Any]]:
    """The run's `final` validation scores, calibrated, and the report's entries that say how."""
    objective, (nodes, labels) = trainer.objective, trainer.valid
    scores = {"smoothed" if run.report["smooth"] else "model": final}
    # Training nodes keep the model's own scores, and graphs without labels get those of another.
    for name, model in {"model": run.model, "without_labels": run.model_without_labels}.items():
        if model and name not in scores:
            scores[name] = model_scores(model, store, nodes, trainer.executor, trainer.memory)
    fitted = {name: Calibration.fit(objective, each, labels) for name, each in scores.items()}
    calibrated = next(iter(fitted.values()))(final)
    return calibrated, {
        "calibration": {name: asdict(each) for name, each in fitted.items()},
        "threshold": with_best_threshold(objective, calibrated, labels).threshold,
    }
