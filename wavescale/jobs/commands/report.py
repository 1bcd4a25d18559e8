"""`wavescale report`."""

from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.datasets.source import PARTS
from wavescale.executor import InProcess
from wavescale.inference.predict import as_encoded
from wavescale.jobs.commands.load import predictor_of
from wavescale.jobs.commands.run_store import run_store
from wavescale.jobs.config.schemas import ReportConfig
from wavescale.jobs.report import figures
from wavescale.jobs.report.columns import column_fates
from wavescale.jobs.report.findings import examine
from wavescale.jobs.report.importance import Importance, column_importance
from wavescale.jobs.report.without_graph import score_without_graph
from wavescale.jobs.summary import shown
from wavescale.runs.run import REPORT_FILE, REPORT_START, Run, is_report, open_run
from wavescale.store import Store, partition_quality
from wavescale.training.task_summary import summarise_task

_METRICS = {
    "rocauc": "ROC AUC",
    "ap": "average precision",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
}


def run(config: ReportConfig) -> dict[str, Any]:
    finished = open_run(str(config.run), model=config.model)
    folder, name = (
        Folder.of_file(config.out) if config.out else (Folder(str(config.run)), REPORT_FILE)
    )
    if not config.overwrite and folder.exists(name) and not is_report(folder, name):
        raise UserError(
            f"{folder / name} exists and is not a report. Choose another out=, or add "
            "overwrite=true."
        )
    store = run_store(finished, config.store, cache=config.cache)
    page = _link_page(finished, store) if finished.predicts_links else _node_page(finished, store)
    folder.remove_drafts()
    folder.write_bytes(name, REPORT_START + b"\n" + page.encode())
    return {"out": str(folder / name)}


def _importance(run: Run, store: Store, nodes: np.ndarray) -> list[Importance]:
    if not run.model.config.from_store:
        return []
    return column_importance(predictor_of(run, store, None, many_calls=False), nodes)


def _render(template: str, run: Run, store: Store, **content: Any) -> str:
    metrics = run.metrics
    metric = _METRICS.get(metrics["metric"], metrics["metric"])
    seconds = {f"precompute: {stage}": time for stage, time in store.manifest["timings"].items()}
    phases = {"load": "loading rows", "train": "training", "eval": "validation"}
    seconds |= {f"train: {name}": metrics["seconds"][phase] for phase, name in phases.items()}
    rest = metrics["seconds"]["command"] - sum(metrics["seconds"][phase] for phase in phases)
    seconds["train: all else"] = max(rest, 0)
    environment = Environment(
        loader=PackageLoader("wavescale.jobs.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["shown"] = shown
    return environment.get_template(template).render(
        run=run,
        store=store,
        metrics=metrics,
        metric=metric,
        curves=figures.learning_curves(run.history, metric, metrics["best_epoch"]),
        time=figures.time_spent(seconds),
        **content,
    )


def _link_page(run: Run, store: Store) -> str:
    from wavescale.jobs.report.links import examine_links  # It loads Numba.

    ends = store.manifest["links"]["ends"]
    return _render("links.html", run, store, ends=ends, findings=examine_links(run, store))


def _node_page(run: Run, store: Store) -> str:
    store = as_encoded(run, store, InProcess(), None, None)
    labels, objective = store.required_labels(), run.model.objective
    parts = {name: objective.examples(labels.part(name, run.split)) for name in PARTS}
    findings, quality = examine(run, store), partition_quality(store)
    return _render(
        "report.html",
        run,
        store,
        findings=findings,
        task=summarise_task(objective, parts, test=True),
        without_graph=score_without_graph(run, store, parts),
        columns=column_fates(run.encoding),
        importance=_importance(run, store, parts[findings.part].nodes),
        decision_curves=figures.decision_curves(findings),
        quality=quality,
        errors=figures.errors(findings),
        attention=figures.attention(findings),
        frequencies=figures.frequency_responses(store.bank),
        loads=figures.partition_loads(quality["loads"]),
    )
