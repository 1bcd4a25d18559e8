"""A store's known labels, in the classes and units of a run."""

import numpy as np

from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.labels import label_key
from wavescale.datasets.source import Examples, Labels
from wavescale.runs.run import Run
from wavescale.store import Store


def split_in(run: Run, labels: Labels) -> int:
    """The run's split or, where another graph has fewer, the first."""
    return run.split if run.split < len(labels.splits) else 0


def training_labels(run: Run, store: Store) -> Examples | None:
    """Those of the training nodes. On another graph without a split of its own, all are."""
    labels, objective = store.labels(), run.model.objective
    task = objective.task
    if labels is None or labels.values.ndim != objective.missing(0).ndim:
        return None
    nodes, values = labels.part("train", split_in(run, labels))
    if labels.drawn and not run.has_labels_of(store):
        nodes, values = labels.nodes, labels.values
    if len(labels.task.names) == task.outputs == 1:  # A single target may have been renamed.
        places = np.zeros(1, np.int64)
    else:
        exact = {name: at for at, name in enumerate(task.names)}
        alike = {label_key(name): at for at, name in enumerate(task.names)}
        places = np.array([exact.get(n, alike.get(label_key(n), -1)) for n in labels.task.names])
    if new := [str(name) for name, at in zip(labels.task.names, places, strict=True) if at < 0]:
        log.warning("The run does not know the labels %s, so they are not used.", listing(new))
    if objective.exclusive:
        matched = places[values]
        kept = matched >= 0
    else:
        matched = objective.missing(len(nodes)).astype(values.dtype)
        matched[:, places[places >= 0]] = values[:, places >= 0]
        kept = ~np.isnan(matched).all(1)
    return objective.examples(Examples(nodes[kept], matched[kept])) if kept.any() else None
