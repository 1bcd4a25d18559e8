"""`wavescale report`."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.jobs.commands.stores import run_store
from wavescale.jobs.config.schemas import ReportConfig
from wavescale.jobs.report import figures
from wavescale.jobs.report.findings import examine
from wavescale.jobs.summary import shown
from wavescale.runs.run import Run, open_run
from wavescale.store import Store, partition_quality

_METRICS = {"accuracy": "accuracy", "rocauc": "ROC AUC", "rmse": "RMSE"}
_SIGNATURE = b"<!doctype html>\n<!-- wavescale report -->"


def run(config: ReportConfig) -> dict[str, Any]:
    trained = open_run(str(config.run), model=config.model)
    folder, name = Folder.of_file(config.out) if config.out else (trained.folder, "report.html")
    if not config.overwrite and folder.exists(name):
        with folder.filesystem.open_input_file(folder.path(name)) as existing:
            if existing.read(len(_SIGNATURE)) != _SIGNATURE:
                raise UserError(
                    f"{folder / name} exists and is not a report. Choose another out=, or add "
                    "overwrite=true."
                )
    page = _render(trained, run_store(trained, config.store, needs_labels=True))
    folder.write_bytes(name, _SIGNATURE + b"\n" + page.encode())
    return {"out": str(folder / name)}


def _render(run: Run, store: Store) -> str:
    findings, quality, metrics = examine(run, store), partition_quality(store), run.metrics
    metric = _METRICS[metrics["metric"]]
    seconds = {f"precompute: {stage}": time for stage, time in store.manifest["timings"].items()}
    phases = {"load": "loading rows", "train": "training", "eval": "validation"}
    seconds |= {f"train: {name}": metrics["seconds"][phase] for phase, name in phases.items()}
    rest = metrics["seconds"]["command"] - sum(metrics["seconds"][phase] for phase in phases)
    seconds["train: recipes and all else"] = max(rest, 0)
    environment = Environment(
        loader=PackageLoader("wavescale.jobs.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["shown"] = shown
    return environment.get_template("report.html").render(
        run=run,
        store=store,
        metrics=metrics,
        metric=metric,
        findings=findings,
        quality=quality,
        curves=figures.learning_curves(run.history, metric, metrics["best_epoch"]),
        errors=figures.errors(findings),
        attention=figures.attention(findings),
        frequencies=figures.frequency_responses(store.bank),
        loads=figures.partition_loads(quality["loads"]),
        time=figures.time_spent(seconds),
    )
