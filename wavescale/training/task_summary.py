"""What a run states about its task before it trains."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wavescale.common.options import listing
from wavescale.datasets.source import Examples
from wavescale.models.metrics import measure
from wavescale.models.objectives import Binary, Objective

_LISTED_CLASSES = 8


def summarise_task(
    objective: Objective, parts: Mapping[str, Examples], test: bool
) -> dict[str, Any]:
    """The kind, each class's training nodes, the parts' sizes, and a constant guess's scores."""
    task, train = objective.task, parts["train"].values
    summary: dict[str, Any] = {"kind": task.kind, "metric": task.metric, "names": task.names}
    if objective.exclusive:
        summary["counts"] = np.bincount(train[train >= 0], minlength=task.outputs).tolist()
    elif objective.classifies:
        summary["counts"] = (train == 1).sum(0).tolist()
    if isinstance(objective, Binary):
        summary["positive"] = task.names[objective.positive]
    guess, constant = objective.constant(train), {}
    for name in ("valid", "test") if test else ("valid",):
        if objective.is_measurable(labels := parts[name].values):
            verdicts = objective.verdicts(guess).expand(len(labels), -1)
            constant[name] = measure(objective.formula, verdicts, objective.truth(labels)).item()
    return summary | {
        "sizes": {k: len(part.nodes) for k, part in parts.items()},
        "constant": constant,
    }


def in_words(summary: Mapping[str, Any]) -> str:
    names, metric = [str(name)[:24] for name in summary["names"]], summary["metric"]
    outputs = f"Targets: {listing(names, _LISTED_CLASSES)}"
    if counts := summary.get("counts"):
        counted = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)]
        outputs = f"{len(names):,} classes (training nodes): {listing(counted, _LISTED_CLASSES)}"
    if metric in ("ap", "f1") and "positive" in summary:
        metric += f" for the class {summary['positive']}"
    sizes = ", ".join(f"{size:,} {name}" for name, size in summary["sizes"].items())
    return (
        f"Task: {summary['kind']}, by {metric}. {outputs}. Nodes: {sizes}. "
        f"A constant guess scores {summary['constant']['valid']:.4g} on validation."
    )
