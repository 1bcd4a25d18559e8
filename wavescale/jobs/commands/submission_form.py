"""The fields of OGB's submission form, and their Markdown page."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.options import format_size
from wavescale.common.resources import threads
from wavescale.jobs.commands import series
from wavescale.jobs.config.schemas import LeaderboardConfig
from wavescale.jobs.config.words import as_words, command_line
from wavescale.store import Store

SEARCH_FILE = "search.json"
_LABELS = {
    "ogb_version": "OGB version",
    "method": "Method",
    "dataset": "Dataset",
    "external_data": "External data",
    "test_performance": "Test performance",
    "validation_performance": "Validation performance",
    "contact": "Contact",
    "code": "Code",
    "command": "Command",
    "paper": "Paper",
    "parameters": "Parameters",
    "tuned_hyperparameters": "Tuned hyperparameters",
    "hardware": "Hardware",
    "official": "Official",
}
# Keys that change no score, and that whoever repeats the command would not want.
_NOT_REPEATED = ("overwrite", "address", "tuning", "method", "contact", "code", "paper")


def describe_hardware(device: str) -> str:
    """The host of the worker that calls this."""
    if device == "cuda":
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        return f"{gpu.name} ({format_size(gpu.total_memory)} GPU)"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = format_size(psutil.virtual_memory().total)
    return f"{next(names, platform.machine())} (CPU, {threads()} threads a worker, {memory} RAM)"


def tuned_ranges(tuning: str | None) -> dict[str, str]:
    if tuning is None:
        return {}
    if not Folder(tuning).exists(SEARCH_FILE):
        raise UserError(f"tuning={tuning} is not the folder of a `wavescale tune` run.")
    return Folder(tuning).read_json(SEARCH_FILE)["ranges"]


def fill(
    config: LeaderboardConfig,
    store: Store,
    summary: Mapping[str, Any],
    settings: Mapping[str, Any],
    ranges: Mapping[str, str],
    hardware: str,
) -> dict[str, Any]:
    """The form; a field that only the submitter knows is None unless its key was given."""
    repeated = {key: value for key, value in settings.items() if key not in _NOT_REPEATED}
    return {
        "ogb_version": version("ogb"),
        "method": config.method or config.model.name,
        "dataset": store.name,
        "external_data": config.external_data,
        "test_performance": _score(summary, "test"),
        "validation_performance": _score(summary, "valid"),
        "contact": config.contact,
        "code": config.code,
        "command": command_line("leaderboard", repeated),
        "paper": config.paper,
        "parameters": summary["parameters"],
        "tuned_hyperparameters": _hyperparameters(settings, ranges),
        "hardware": hardware,
        "official": config.official,
    }


def _score(summary: Mapping[str, Any], part: str) -> str | None:
    mean, deviation = summary[part], summary[f"{part}_std"]
    if mean is None:
        return None
    return f"{mean:.4f}" + ("" if deviation is None else f" ± {deviation:.4f}")


def _hyperparameters(settings: Mapping[str, Any], ranges: Mapping[str, str]) -> str:
    chosen = series.pick(settings, ("model", "train", "recipe", "bank"))
    del chosen["model.name"]
    described = [
        f"{word} from {ranges[key]}" if key in ranges else word
        for key, word in zip(chosen, as_words(chosen), strict=True)
    ]
    described += [
        f"{key} at its default, from {ranges[key]}" for key in ranges if key not in chosen
    ]
    return "; ".join(described) or "none: all at their defaults"


def markdown(submission: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    metric = summary["metric"]
    headline = ("method", "test_performance", "validation_performance", "parameters")
    runs = [
        [run["seed"], run["split"], *(_rounded(run[part]) for part in ("test", "valid"))]
        for run in summary["runs"]
    ]
    fields = [
        [label, f"to be filled in with {key}=" if submission[key] is None else submission[key]]
        for key, label in _LABELS.items()
        if key != "command" and (submission[key] is not None or key != "test_performance")
    ]
    sections = [
        f"# {submission['method']} on {submission['dataset']}",
        _table(
            ["Method", f"Test {metric}", f"Validation {metric}", "Parameters"],
            [[submission[key] for key in headline]],
        ),
        f"The mean and the unbiased standard deviation of {len(runs)} runs, made by:",
        f"    {submission['command']}",
        "## Runs",
        _table(["Seed", "Split", "Test", "Validation"], runs),
        "## Submission form",
        _table(["Field", "Value"], fields),
    ]
    return "\n\n".join(sections) + "\n"


def _rounded(score: float | None) -> str | None:
    return None if score is None else f"{score:.4f}"


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|")
