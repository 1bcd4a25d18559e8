"""A stage's history, as JSON Lines and as TensorBoard events."""

import json
import struct
from collections.abc import Callable
from typing import Any

from wavescale.common.folders import Folder

HISTORY_FILE, EVENTS_FOLDER = "history.jsonl", "tensorboard"
_SCALARS = {"loss": "train/loss", "lr": "train/lr", "train_seconds": "time/train", "valid": "valid"}
Record = dict[str, Any]


class HistoryWriter:
    """Keeps a run's history files up to date with a growing list of records."""

    def __init__(self, run: Folder, stage: str) -> None:
        self._lines = _GrowingFile(run, HISTORY_FILE, json_line)
        self._events = _GrowingFile(run / EVENTS_FOLDER / stage, "events.out.tfevents", _event)

    def write(self, records: list[Record]) -> None:
        self._lines.write(records)
        self._events.write(records)


class _GrowingFile:
    """Its first write replaces the file, which drops the epochs that a killed run had not saved."""

    def __init__(self, folder: Folder, name: str, encode: Callable[[Record], bytes]) -> None:
        self.folder, self.name, self.encode = folder, name, encode
        self.encoded: list[bytes] = []

    def write(self, records: list[Record]) -> None:
        written = len(self.encoded)
        self.encoded += map(self.encode, records[written:])
        if written and self.folder.local:
            # TensorBoard and `tail -f` follow an open file, so it must grow in place.
            with (self.folder.local / self.name).open("ab") as file:
                file.writelines(self.encoded[written:])
        else:
            self.folder.write_bytes(self.name, b"".join(self.encoded))


def json_line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _event(record: Record) -> bytes:
    """A record in TensorBoard's framing. tensorboardX's own writers cannot go through `Folder`."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=record["time"], step=record["epoch"])
    for key, tag in _SCALARS.items():
        if record[key] is not None:
            event.summary.value.add(tag=tag, simple_value=record[key])
    body = event.SerializeToString()
    parts = struct.pack("<Q", len(body)), body
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
