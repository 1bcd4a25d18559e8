"""A stage's history, as JSON Lines and as TensorBoard events."""

import json
import tempfile
from collections.abc import Callable
from contextlib import closing
from typing import Any

from wavescale.common.folders import Folder

HISTORY_FILE, EVENTS_FOLDER = "history.jsonl", "tensorboard"
_SCALARS = {"loss": "train/loss", "lr": "train/lr", "train_seconds": "time/train", "valid": "valid"}
Record = dict[str, Any]


class HistoryWriter:
    """Keeps a run's history files up to date with a growing list of records."""

    def __init__(self, run: Folder, stage: str) -> None:
        self._lines = _GrowingFile(run, HISTORY_FILE, _json_lines)
        self._events = _GrowingFile(run / EVENTS_FOLDER / stage, "events.out.tfevents", _events)

    def write(self, records: list[Record]) -> None:
        self._lines.write(records)
        self._events.write(records)


class _GrowingFile:
    """Its first write replaces the file, which drops the epochs that a killed run had not saved."""

    def __init__(self, folder: Folder, name: str, encode: Callable[[list[Record]], bytes]) -> None:
        self.folder, self.name, self.encode = folder, name, encode
        self.written, self.content = 0, b""

    def write(self, records: list[Record]) -> None:
        if self.written and self.folder.local:
            # TensorBoard and `tail -f` follow an open file, so it must grow in place.
            with (self.folder.local / self.name).open("ab") as file:
                file.write(self.encode(records[self.written :]))
        else:
            self.content += self.encode(records[self.written :])
            self.folder.write_bytes(self.name, self.content)
        self.written = len(records)


def _json_lines(records: list[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _events(records: list[Record]) -> bytes:
    """By way of a file: tensorboardX can neither append to one nor write through `Folder`."""
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event

    with tempfile.NamedTemporaryFile() as file:
        with closing(RecordWriter(file.name)) as writer:
            for record in records:
                event = Event(wall_time=record["time"], step=record["epoch"])
                for key, tag in _SCALARS.items():
                    if record[key] is not None:
                        event.summary.value.add(tag=tag, simple_value=record[key])
                writer.write(event.SerializeToString())
        return file.read()
