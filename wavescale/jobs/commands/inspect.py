"""`wavescale inspect`."""

from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.jobs.config.schemas import InspectConfig
from wavescale.models.config import OwnModelConfig
from wavescale.runs.run import METRICS_FILE, RUN_FILE, Run, open_run
from wavescale.store import describe_store
from wavescale.store.manifest import MANIFEST, WORK


def run(config: InspectConfig) -> dict[str, Any]:
    folder = Folder(str(config.path))
    if folder.exists(RUN_FILE):
        return _describe_run(open_run(folder.location, finished=False), config.verify)
    if folder.exists(MANIFEST) or folder.exists(WORK):
        return describe_store(folder.location, config.verify)
    if folder.exists(METRICS_FILE):
        scores = folder.read_json(METRICS_FILE)
        return {"kind": "series of runs", "location": folder.location, "metrics": scores}
    raise UserError(f"There is no store or run at {folder}.")


def _describe_run(run: Run, verify: bool) -> dict[str, Any]:
    description = {
        "kind": "run",
        "location": run.folder.location,
        "store": run.store,
        "finished": run.finished,
    }
    if not run.finished:
        return description | {"epochs": len(run.history), "checkpoint": run.has_checkpoint}
    # Loading checks the file's checksum, and building the weights' shapes.
    if verify and not isinstance(run.model.config, OwnModelConfig):
        run.model.build()
    return description | {"verified": verify, **run.metrics}
