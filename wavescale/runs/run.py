"""Reading a run's folder."""

import json
import os
import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.models.objectives import Objective
from wavescale.partitioning.build import has_key
from wavescale.runs.checkpoint import CHECKPOINT_FILE
from wavescale.runs.history import HISTORY_FILE, Record
from wavescale.runs.model import MODEL_FILE, TrainedModel
from wavescale.runs.tensorfiles import read_tensors, require_readable, write_tensors
from wavescale.store import Store

RUN_FILE, CONFIG_FILE, METRICS_FILE = "run.json", "config.json", "metrics.json"
PROJECTION_FILE, LISTS_FILE = "projection.safetensors", "lists.safetensors"
STAGES, RECIPES, NEXT = "stages", "recipes", ".next"
REPORT_FILE, REPORT_START = "report.html", b"<!doctype html>\n<!-- wavescale report -->"


def is_report(folder: Folder, name: str) -> bool:
    if not folder.exists(name):
        return False
    with folder.filesystem.open_input_file(folder.path(name)) as file:
        return file.read(len(REPORT_START)) == REPORT_START


class Run:
    """A run's files. `metrics.json` is written last, and marks it as finished."""

    def __init__(self, folder: Folder, model: type | str | None = None) -> None:
        self.folder, self._given = folder, model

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

    @cached_property
    def store_key(self) -> str | None:
        """The name of its store in the cache; None if that was a `store=` of the user's."""
        name = Folder.of_file(self.store)[1]
        is_key = re.fullmatch(r"[\w-]*-[0-9a-f]{16}", name)
        return name if is_key and self.config.get("store") != self.store else None

    @property
    def store_fingerprint(self) -> str:
        return self.record["settings"]["store"]["fingerprint"]

    @property
    def label_fingerprint(self) -> str:
        return self.record["settings"]["store"]["labels"]

    @property
    def split(self) -> int:
        return self.record["settings"]["data"]["split"]

    @property
    def predicts_links(self) -> bool:
        return "links" in self.record

    @property
    def reads_labels(self) -> bool:
        """Whether its predictions depend on the graph's training labels."""
        return bool(self.report and (self.report["channels"]["hops"] or self.report["smooth"]))

    @property
    def encoding(self) -> dict[str, Any]:
        return self.record["encoding"]

    @property
    def compressed(self) -> bool:
        return "projection" in self.encoding

    @cached_property
    def projection(self) -> np.ndarray | None:
        """As `Store.projection`, of the store that it trained on."""
        if not self.compressed:
            return None
        return read_tensors(self.folder, PROJECTION_FILE)[0]["projection"].numpy()

    @property
    def type_projections(self) -> dict[str, np.ndarray]:
        """Likewise `Store.type_projections`."""
        kinds = [
            kind for kind, own in self.encoding.get("types", {}).items() if "projection" in own
        ]
        tensors = read_tensors(self.folder, PROJECTION_FILE)[0] if kinds else {}
        return {kind: tensors[f"projection of {kind}"].numpy() for kind in kinds}

    def save_projection(self, store: Store) -> None:
        arrays = {f"projection of {kind}": own for kind, own in store.type_projections.items()}
        if (projection := store.projection) is not None:
            arrays["projection"] = projection
        if tensors := {name: torch.tensor(array) for name, array in arrays.items()}:
            write_tensors(self.folder, PROJECTION_FILE, tensors, {})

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
        """What the recipes tried and kept. A link run has none."""
        return self.metrics.get("recipes", {})

    @property
    def history(self) -> list[Record]:
        lines = self.folder.read_bytes(HISTORY_FILE) if self.folder.exists(HISTORY_FILE) else b""
        # A running job may be in the middle of the last line.
        return [json.loads(line) for line in lines.split(b"\n")[:-1]]

    @cached_property
    def model(self) -> TrainedModel:
        return TrainedModel.load(self.folder, self._given)

    @cached_property
    def model_without_labels(self) -> TrainedModel | None:
        """If `model` reads label channels, the one that was trained before they were added."""
        there = self.report["channels"]["hops"] and (self.folder / RECIPES).exists(MODEL_FILE)
        return TrainedModel.load(self.folder / RECIPES) if there else None

    @property
    def objective(self) -> Objective:
        """The model's, with the threshold that validation chose."""
        return replace(self.model.objective, threshold=self.report.get("threshold", 0.5))

    def adopt(self, model: TrainedModel, report: dict[str, Any]) -> None:
        """Answer from these before they are saved, so that a run is scored as it will predict."""
        self.model, self.report = model, report

    def trained_on(self, store: Store) -> bool:
        """Whether `store` is its own. One that the cache made again may have another order."""
        if store.fingerprint == self.store_fingerprint:
            return True
        is_slice = store.base.location != store.location
        return bool(self.store_key and not is_slice and has_key(store, self.store_key))

    def has_labels_of(self, store: Store) -> bool:
        """Whether `store` is its own, under the labels and splits that it trained on."""
        return store.label_fingerprint == self.label_fingerprint and self.trained_on(store)

    @property
    def has_checkpoint(self) -> bool:
        stages = self.folder / STAGES
        return any((stages / name).exists(CHECKPOINT_FILE) for name in stages.names())


def open_run(
    location: str | os.PathLike[str], finished: bool = True, model: type | str | None = None
) -> Run:
    """The run at a path or URI; with `finished`, only if its training has ended.

    To build a model of the user's own, `model` must be its class, or its `package.module:Class`.
    """
    folder = Folder(location)
    run = Run(folder / NEXT if (folder / NEXT).exists(METRICS_FILE) else folder, model)
    if not run.folder.exists(RUN_FILE):
        raise UserError(f"There is no run at {run.folder}. `wavescale train` makes one.")
    if run.record and finished and not run.finished:
        raise UserError(f"The run {run.folder} is unfinished: repeat its command to continue.")
    return run
