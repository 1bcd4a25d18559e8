"""From a link store to a finished run."""

import time
from typing import Any

import numpy as np
import torch

from wavescale.common.folders import Folder
from wavescale.common.progress import EpochListener, listening, log
from wavescale.common.spans import slices
from wavescale.datasets.source import Examples
from wavescale.executor import Executor
from wavescale.links.evaluation import Scores, baseline_name, baseline_scores, ranker_scores
from wavescale.links.index import Index
from wavescale.links.questions import Questions
from wavescale.links.ranking import Ranking
from wavescale.links.rows import ROWS_A_SHARD, RowStore, ranker_rows
from wavescale.models.objectives import objective_of
from wavescale.models.ranking import list_metrics, rank_metrics, ranks_of_first
from wavescale.runs.claim import claim_run
from wavescale.runs.history import HistoryWriter
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import METRICS_FILE, open_run
from wavescale.store import Store
from wavescale.training.spec import RunSpec, run_record, stage_metrics
from wavescale.training.stage import Stage
from wavescale.training.trainer import Trainer, data_shape


def train_link_run(
    spec: RunSpec, store: Store, executor: Executor, on_epoch: EpochListener | None
) -> dict[str, Any]:
    """As `train_run`."""
    started, links = time.perf_counter(), store.manifest.get("links", {})
    rows, index = ranker_rows(store), Index(store)
    labels = rows.required_labels()
    objective, train, valid = (
        objective_of(labels.task),
        labels.part("train", 0),
        labels.part("valid", 0),
    )
    record = run_record(spec, store, data_shape(rows, labels.task, train, []))
    record |= {
        "links": links["relation"],
        "reach": index.files["reach"],
        "described": index.described,
    }
    with claim_run(Folder(spec.run), record, spec.config, spec.overwrite) as claim:
        if claim is None:
            log.info("The run %s is finished, and is reused.", spec.run)
            return open_run(spec.run).metrics
        resources = executor, spec.memory, spec.scratch
        trainer = Trainer(objective, train, valid, spec.train, spec.seed, claim, *resources)
        with listening(on_epoch):
            fitted = trainer.fit(Stage("base", spec.model, rows, train))
        claim.check()
        fitted.model.save(claim.folder)
        HistoryWriter(claim.folder, fitted.stage.name).write(fitted.history)

        scores = {"valid": _validate(fitted.model, rows, valid)}
        baseline = {"valid": links["baseline"]}
        if spec.test and "test" in links:
            tested = Index(Store(store.folder, links["tested"])) if "tested" in links else index
            edges = Questions.read(store.folder, links["test"])
            ranking = Ranking.on(executor, spec.memory, tested, fitted.model)
            scores["test"], lists = ranker_scores(ranking, edges, executor)
            if lists and tested is index:  # `predict` would make them again.
                lists.save(claim.folder)
            baseline["test"] = baseline_scores(tested, edges)
        metric = labels.task.metric
        metrics = {
            "metric": metric,
            "valid": scores["valid"][metric],
            "test": scores["test"][metric] if "test" in scores else None,
            "scores": scores,
            "baseline": {"name": baseline_name(index), **baseline},
            "task": {"kind": "link", **{key: links[key] for key in ("relation", "split", "edges")}},
            "parameters": fitted.model.parameters,
        }
        metrics |= stage_metrics(trainer, fitted, started)
        claim.folder.write_json(METRICS_FILE, metrics)  # It marks the run as finished.
    return open_run(spec.run).metrics


def _validate(model: TrainedModel, rows: RowStore, valid: Examples) -> Scores:
    """Every metric of the validation rows."""
    module = model.build()
    with torch.inference_mode():
        parts = slices(len(valid.nodes), ROWS_A_SHARD)
        scores = torch.cat([module(rows.read(rows.channels, valid.nodes[own])) for own in parts])
    if model.task.metric == "mrr":
        return rank_metrics(ranks_of_first(scores).numpy())
    shares = np.take_along_axis(valid.values, scores.argsort(descending=True).numpy(), 1)
    counts = np.rint(1 / shares[shares > 0]).astype(np.int64)
    return list_metrics(np.nonzero(shares)[1] + 1, counts, len(shares))
