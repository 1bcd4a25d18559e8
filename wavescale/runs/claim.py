"""What a command does with the run that a folder already holds.

A finished run is never changed. Its replacement or extension is trained in `NEXT`, and copied over
it once it is finished too; until that copy is whole, readers open `NEXT`.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wavescale.common.claims import Claim, Output, differences
from wavescale.common.folders import Folder
from wavescale.models.config import is_own_model
from wavescale.runs.history import EVENTS_FOLDER, HISTORY_FILE
from wavescale.runs.model import MODEL_FILE
from wavescale.runs.run import (
    CONFIG_FILE,
    LISTS_FILE,
    METRICS_FILE,
    NEXT,
    PROJECTION_FILE,
    RECIPES,
    REPORT_FILE,
    RUN_FILE,
    STAGES,
    Run,
    is_report,
)
from wavescale.runs.tensorfiles import FORMAT

_RESULTS = (
    METRICS_FILE,
    MODEL_FILE,
    PROJECTION_FILE,
    LISTS_FILE,
    HISTORY_FILE,
    CONFIG_FILE,
    STAGES,
    RECIPES,
    EVENTS_FOLDER,
)


class _RunOutput(Output):
    def forbids(self, name: str) -> bool:
        """A run may lie among any files that it would not replace."""
        return name in _RESULTS


_RUN = _RunOutput("run", RUN_FILE, "|".join(map(re.escape, _RESULTS)))


@contextmanager
def claim_run(
    folder: Folder, record: dict[str, Any], config: dict[str, Any], overwrite: bool
) -> Iterator[Claim | None]:
    """Start, continue or extend the run that `record` describes; `None` if it is finished.

    The claim's folder is where to write it, METRICS_FILE last.
    """
    record = json.loads(json.dumps({"kind": "wavescale run", "format": FORMAT, **record}))
    with _RUN.reserve(folder):
        _publish(folder)
        run, following = Run(folder), Run(folder / NEXT)
        saved = run.record if folder.exists(RUN_FILE) else {}
        continues = bool(saved) and not overwrite and (run.finished or run.has_checkpoint)
        if continues and _has_default_epochs(config) and _has_default_epochs(run.config):
            record["epochs"] = saved["epochs"]  # An earlier release may have had another default.
        changes = _changes(saved, record) if continues else []
        if continues and run.finished and not changes and _is_complete(run, record):
            if record["store"] != run.store:
                folder.write_json(RUN_FILE, saved | {"store": record["store"]})
            yield None
            return
        begun = run.finished and not overwrite and following.folder.exists(RUN_FILE)
        begun = begun and not _changes(following.record, record)
        if not begun:
            _RUN.refuse(folder, changes)
        work = following.folder if run.finished else folder
        if run.finished and not begun:
            folder.remove(NEXT)
        claim = Claim.take(work)
        if not (continues or begun):
            _RUN.clear(work)
        elif run.finished and not begun:
            for name in (STAGES, RECIPES, EVENTS_FOLDER):
                (folder / name).copy_to(work / name)
        work.remove_drafts(recursive=(STAGES, RECIPES, EVENTS_FOLDER))
        work.write_json(RUN_FILE, record)
        work.write_json(CONFIG_FILE, config)
        yield claim
        _publish(folder)


def _has_default_epochs(config: dict[str, Any]) -> bool:
    return "train" in config and config["train"].get("epochs") is None


def _changes(saved: dict[str, Any], record: dict[str, Any]) -> list[str]:
    changes = differences(saved["settings"], record["settings"])
    before, now = saved["settings"]["model"], record["settings"]["model"]
    if is_own_model(now["name"]) and not changes:  # Unlike a later release's, its added keys count.
        changes = differences({"model": before}, {"model": now}, "its default")
    if saved["encoding"].get("projection") != record["encoding"].get("projection"):
        then, asked = (each["settings"]["data"].get("components", 0) for each in (saved, record))
        if then != asked:
            changes = [f"data.components={then}, not {asked}"]
        changes = changes or ["another projection of the features"]
    if record["epochs"] < saved["epochs"] and not changes:
        changes = [f"train.epochs={saved['epochs']}, which can only grow"]
    return changes


def _is_complete(run: Run, record: dict[str, Any]) -> bool:
    """A recipe that had no room is tried again, since this command may have more."""
    again = any(recipe["again"] for recipe in run.report.get("left_out", ()))
    return record["epochs"] == run.record["epochs"] and not again


def _publish(folder: Folder) -> None:
    """Put a finished `NEXT` in the run's place. After a crash at any point, this does it again."""
    following = folder / NEXT
    if not following.exists(METRICS_FILE):
        return
    folder.remove(METRICS_FILE)
    if is_report(folder, REPORT_FILE):
        folder.remove(REPORT_FILE)
    _RUN.clear(folder)
    for name in (RUN_FILE, *reversed(_RESULTS)):
        (following / name).copy_to(folder / name)
    following.remove(METRICS_FILE)
    folder.remove(NEXT)
