"""Claiming a run's folder for one command at a time."""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.runs.checkpoint import differences
from wavescale.runs.history import EVENTS_FOLDER, HISTORY_FILE
from wavescale.runs.model import MODEL_FILE
from wavescale.runs.run import CONFIG_FILE, METRICS_FILE, RECIPES, RUN_FILE, STAGES, Run
from wavescale.runs.tensorfiles import FORMAT

_OWNER, _LOCK = ".owner", ".lock"
_OUTPUTS = (METRICS_FILE, MODEL_FILE, HISTORY_FILE, CONFIG_FILE, STAGES, RECIPES, EVENTS_FOLDER)


@dataclass(frozen=True)
class Claim:
    """The right to write a run.

    Object stores have no locks, and workers can outlive their driver for a moment. So the latest
    command leaves its mark in the folder, and an earlier one stops when it finds that.
    """

    folder: Folder
    mark: bytes

    def check(self) -> None:
        if not self.folder.exists(_OWNER):
            raise UserError(f"A worker cannot see {self.folder}: run= must be on shared storage.")
        if self.folder.read_bytes(_OWNER) != self.mark:
            raise UserError(f"Another command has taken over {self.folder}, so this one stops.")


@contextmanager
def claim_run(
    folder: Folder, record: dict[str, Any], config: dict[str, Any], overwrite: bool
) -> Iterator[Claim | None]:
    """Start, continue or extend the run that `record` describes; `None` if it is finished."""
    record = json.loads(json.dumps({"kind": "wavescale run", "format": FORMAT, **record}))
    with ExitStack() as stack:
        if folder.local:
            _lock(folder, stack)
        run = Run(folder)
        if not folder.exists(RUN_FILE):
            _refuse_foreign_files(folder)
        elif run.record and not overwrite and (run.finished or run.has_checkpoint):
            _refuse_changes(run, record)
            if run.finished and record["epochs"] == run.record["epochs"]:
                if record["store"] != run.store:
                    folder.write_json(RUN_FILE, run.record | {"store": record["store"]})
                yield None
                return
        else:
            overwrite = True
        claim = Claim(folder, uuid.uuid4().hex.encode())
        folder.write_bytes(_OWNER, claim.mark)
        drafts = [name for name in folder.names() if name.endswith(".draft")]
        own_drafts = [name for name in drafts if name[1:].startswith((*_OUTPUTS, RUN_FILE))]
        for name in [*(_OUTPUTS if overwrite else [METRICS_FILE]), *own_drafts]:
            folder.remove(name)
        folder.write_json(RUN_FILE, record)
        folder.write_json(CONFIG_FILE, config)
        yield claim


def _lock(folder: Folder, stack: ExitStack) -> None:
    try:
        stack.enter_context(FileLock(folder.path(_LOCK), timeout=0))
    except Timeout:
        raise UserError(
            f"Another command is training in {folder}: wait for it, or choose another run=."
        ) from None
    except OSError as error:
        raise UserError(f"run={folder} must be a folder that can be written: {error}") from error


def _refuse_foreign_files(folder: Folder) -> None:
    if clashes := set(folder.names()) & set(_OUTPUTS):
        raise UserError(
            f"{folder} is not a run, but holds {', '.join(sorted(clashes))}, which a run would "
            "replace. Choose another run=."
        )


def _refuse_changes(run: Run, record: dict[str, Any]) -> None:
    changes = differences(run.record["settings"], record["settings"])
    if not changes and record["epochs"] < run.record["epochs"]:
        changes = [f"train.epochs was {run.record['epochs']} and can only grow"]
    if changes:
        raise UserError(
            f"{run.folder} holds a different run: {'; '.join(changes[:4])}. "
            "Choose another run=, or replace it with overwrite=true."
        )
