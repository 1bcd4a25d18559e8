"""Calibrating each kind of score that a run can give, on the validation nodes."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from wavescale.inference.calibration import Calibration, with_best_threshold
from wavescale.inference.outputs import model_scores
from wavescale.models.objectives import Multiclass
from wavescale.runs.run import Run
from wavescale.store import Store
from wavescale.training.trainer import Trainer

_ENOUGH = 4096
"""Nodes for one temperature."""


def calibrate(
    trainer: Trainer, run: Run, store: Store, final: Tensor
) -> tuple[Tensor, dict[str, Any]]:
    """The run's `final` validation scores, calibrated, and the report's entries that say how."""
    objective, (nodes, labels) = trainer.objective, trainer.valid
    name = "smoothed" if run.report["smooth"] else "model"
    fitted = {name: Calibration.fit(objective, final, labels)}
    calibrated = fitted[name](final)
    # Training nodes keep the model's own scores, and graphs without labels get those of another.
    some = slice(None, None, -(-len(nodes) // _ENOUGH) if type(objective) is Multiclass else 1)
    for name, model in {"model": run.model, "without_labels": run.model_without_labels}.items():
        if model and name not in fitted:
            scores = model_scores(model, store, nodes[some], trainer.executor, trainer.memory)
            fitted[name] = Calibration.fit(objective, scores, labels[some])
    return calibrated, {
        "calibration": {name: asdict(each) for name, each in fitted.items()},
        "threshold": with_best_threshold(objective, calibrated, labels).threshold,
    }
