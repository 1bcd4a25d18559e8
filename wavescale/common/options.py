"""Building blocks of the typed configs. Importing this must stay cheap: `--help` needs it."""

import copy
import re
from collections.abc import Collection, Sequence
from dataclasses import field
from typing import Any

from wavescale.common.errors import UserError


def option(default: Any, help: str) -> Any:
    """Declare a config field with the sentence that `--help` shows for it."""
    if isinstance(default, str | int | float | None):
        return field(default=default, metadata={"help": help})
    return field(default_factory=lambda: copy.deepcopy(default), metadata={"help": help})


def require(key: str, value: object, holds: bool, expected: str) -> None:
    """Refuse `key=value` unless the condition `holds`; `expected` completes "it must be …"."""
    if not holds:
        raise UserError(f"{key}={value} is not valid: it must be {expected}.")


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    require(key, value, value in choices, "one of " + ", ".join(map(str, choices)))


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:40] for name in names[:most]) + more


def parse_size(key: str, text: str) -> int:
    """Bytes in a size such as `4GB` (powers of 1,000) or `512MiB` (powers of 1,024)."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?", text.strip().lower())
    if match is None:
        raise UserError(f"{key}={text} is not a size: write it with a unit, as 1500MB or 4GB.")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1))


def format_size(size: float) -> str:
    """A number of bytes in the form that `parse_size` reads."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= factor:
            return f"{size / factor:.1f}{unit}"
    return f"{size / 1e3:.1f}kB"
