"""A run's folder: reading it, and claiming it for one command at a time."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from filelock import FileLock, Timeout

from wavescale.errors import UserError
from wavescale.folders import Folder
from wavescale.training.checkpoints import CHECKPOINT_FILE, differences
from wavescale.training.history import EVENTS_FOLDER, HISTORY_FILE, Record
from wavescale.training.tensorfiles import FORMAT, require_readable
from wavescale.training.trained import MODEL_FILE, TrainedModel

RUN_FILE, CONFIG_FILE, METRICS_FILE = "run.json", "config.json", "metrics.json"
STAGES, RECIPES = "stages", "recipes"
_OWNER, _LOCK = ".owner", ".lock"
_OUTPUTS = (METRICS_FILE, MODEL_FILE, HISTORY_FILE, CONFIG_FILE, STAGES, RECIPES, EVENTS_FOLDER)


class Run:
    """A run's files. `metrics.json` is written last, and marks it as finished."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    @cached_property
    def record(self) -> dict[str, Any]:
        """What the run was made from: its store, with that store's encoding, and its settings."""
        record = self.folder.read_json(RUN_FILE)
        if not isinstance(record, dict) or record.get("kind") != "wavescale run":
            raise UserError(f"{self.folder / RUN_FILE} is not Wavescale's: choose another run=.")
        require_readable(self.folder / RUN_FILE, record["format"])
        return record

    @property
    def store(self) -> str:
        """The location of the store that it trained on."""
        return self.record["store"]

    @property
    def store_fingerprint(self) -> str:
        return self.record["settings"]["store"]["fingerprint"]

    @property
    def label_fingerprint(self) -> str:
        return self.record["settings"]["store"]["labels"]

    @property
    def reads_labels(self) -> bool:
        """Whether its predictions depend on the graph's training labels."""
        return bool(self.report["channels"]["hops"] or self.report["smooth"])

    @property
    def encoding(self) -> dict[str, Any]:
        return self.record["encoding"]

    @property
    def finished(self) -> bool:
        return self.folder.exists(METRICS_FILE)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.folder.read_json(CONFIG_FILE)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self.folder.read_json(METRICS_FILE)

    @cached_property
    def report(self) -> dict[str, Any]:
        """What the recipes tried and kept."""
        return self.metrics["recipes"]

    @property
    def history(self) -> list[Record]:
        lines = self.folder.read_bytes(HISTORY_FILE) if self.folder.exists(HISTORY_FILE) else b""
        # A running job may be in the middle of the last line.
        return [json.loads(line) for line in lines.split(b"\n")[:-1]]

    @cached_property
    def model(self) -> TrainedModel:
        return TrainedModel.load(self.folder)

    @property
    def has_checkpoint(self) -> bool:
        stages = self.folder / STAGES
        return any((stages / name).exists(CHECKPOINT_FILE) for name in stages.names())


def open_run(location: str | os.PathLike[str], finished: bool = True) -> Run:
    """The run at a path or URI; with `finished`, only if its training has ended."""
    run = Run(Folder(location))
    if not run.folder.exists(RUN_FILE):
        raise UserError(f"There is no run at {run.folder}. `wavescale train` makes one.")
    if run.record and finished and not run.finished:
        raise UserError(f"The run {run.folder} is unfinished: repeat its command to continue.")
    return run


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
