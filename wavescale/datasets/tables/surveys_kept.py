"""What takes a pass over a table to learn, remembered while its files are untouched."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wavescale.common.progress import log
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import File, remembered
from wavescale.datasets.free_text.model_files import pin
from wavescale.datasets.tables.reading import Table

VERSION = 1
"""Part of the fingerprints: raise it whenever the same files and encoding give other features."""
_SURVEY = 6
"""Raise it whenever the same files get another encoding or other labels."""
_IRRELEVANT = ("split", "components", "edges", "nodes", "path", "paths")


def surveyed(
    table: Table,
    files: Sequence[File],
    config: ColumnsConfig,
    question: Any,
    summarise: Callable[[], dict[str, Any]],
) -> dict[str, Any]:
    """`summarise()`, whose `notes` are shown. The table's parts then know their rows."""

    def with_rows() -> dict[str, Any]:
        return summarise() | {"rows": [part.count_rows() for part in table.parts]}

    settings = asdict(config) | dict.fromkeys(_IRRELEVANT)
    if config.text_model and not config.snapshot and Path(config.text_model).expanduser().is_dir():
        settings["text_model"] = pin(config.text_model)  # Its files may have changed.
    summary = remembered(files, [VERSION, _SURVEY, settings, table.columns, question], with_rows)
    for part, rows in zip(table.parts, summary["rows"], strict=True):
        part.rows = rows
    for note in summary["notes"]:
        log.warning(note)
    return summary
