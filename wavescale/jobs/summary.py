"""A command's result as text for a person."""

from collections.abc import Iterator, Mapping
from typing import Any

from wavescale.common.options import format_size


class Summary(dict[str, Any]):
    """A result whose text is shorter, or better laid out, than a list of all its keys."""

    def __init__(self, result: Mapping[str, Any], text: str) -> None:
        super().__init__(result)
        self.text = text


def readable(result: Mapping[str, Any]) -> str:
    return result.text if isinstance(result, Summary) else "\n".join(_lines(result, ""))


def _lines(result: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in result.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif value not in (None, [], {}):
            yield f"{indent}{key}: {format_size(value) if key == 'bytes' else shown(value)}"


def shown(value: Any) -> str:
    """A value as it would be typed, with numbers cut to what is worth reading."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)
