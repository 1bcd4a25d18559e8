"""What a command does with the run that a folder already holds."""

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
from wavescale.runs.run import CONFIG_FILE, METRICS_FILE, RECIPES, RUN_FILE, STAGES, Run
from wavescale.runs.tensorfiles import FORMAT

_RESULTS = (METRICS_FILE, MODEL_FILE, HISTORY_FILE, CONFIG_FILE, STAGES, RECIPES, EVENTS_FOLDER)


class _RunOutput(Output):
    def forbids(self, name: str) -> bool:
        """A run may lie among any files that it would not replace."""
        return name in _RESULTS


_RUN = _RunOutput("run", RUN_FILE, "|".join(map(re.escape, _RESULTS)))


@contextmanager
def claim_run(
    folder: Folder, record: dict[str, Any], config: dict[str, Any], overwrite: bool
) -> Iterator[Claim | None]:
    """Start, continue or extend the run that `record` describes; `None` if it is finished."""
    record = json.loads(json.dumps({"kind": "wavescale run", "format": FORMAT, **record}))
    with _RUN.reserve(folder):
        run = Run(folder)
        saved = run.record if folder.exists(RUN_FILE) else {}
        continues = saved and not overwrite and (run.finished or run.has_checkpoint)
        if continues:
            _RUN.refuse(folder, differences(saved["settings"], record["settings"]))
            before, now = saved["settings"]["model"], record["settings"]["model"]
            if is_own_model(now["name"]):  # Unlike a later release's, its added keys count.
                _RUN.refuse(folder, differences({"model": before}, {"model": now}, "its default"))
            if record["epochs"] < saved["epochs"]:
                _RUN.refuse(folder, [f"train.epochs={saved['epochs']}, which can only grow"])
            if run.finished and record["epochs"] == saved["epochs"]:
                if record["store"] != run.store:
                    folder.write_json(RUN_FILE, saved | {"store": record["store"]})
                yield None
                return
        claim = Claim.take(folder)
        folder.remove(METRICS_FILE)  # First, since it marks the run as finished.
        if not continues:
            _RUN.clear(folder)
        for name in folder.names():
            if name.endswith(".draft") and name[1:].startswith((*_RESULTS, RUN_FILE)):
                folder.remove(name)
        folder.write_json(RUN_FILE, record)
        folder.write_json(CONFIG_FILE, config)
        yield claim
