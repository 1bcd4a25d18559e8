"""The keys that a command's config declares."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wavescale.datasets.config import SOURCES, DataConfig
from wavescale.jobs.config.schemas import FROM_STORE
from wavescale.models.config import BUILT_IN

PRESETS = Path(__file__).parent.with_name("presets")
GROUPS: dict[str, Mapping[str, Any]] = {
    "data": SOURCES | {FROM_STORE: DataConfig(FROM_STORE)},
    "model": BUILT_IN,
}
"""Keys whose value, as in `model=gsan`, chooses the config that holds the keys below them."""


def offered(group: str) -> dict[str, Any]:
    """The choices of a group that a user types; the others follow from how data is given."""
    return {
        name: config for name, config in GROUPS[group].items() if name not in ("memory", FROM_STORE)
    }


class Key(NamedTuple):
    name: str
    field: Field[Any]
    default: Any


def is_group(field: Field[Any]) -> bool:
    """Where a command only names a finished run's model, `model` is a plain key."""
    return field.name in GROUPS and field.type != str | None


def presets(model: str) -> list[str]:
    return sorted(file.stem for file in (PRESETS / model).glob("*.yaml"))


def option_fields(config: Any) -> list[Field[Any]]:
    return [field for field in fields(config) if "help" in field.metadata]


def declared_keys(config: Any, groups: Mapping[str, Any], prefix: str = "") -> Iterator[Key]:
    """The dotted keys of a config or its class, with those of the chosen `groups`."""
    for field in option_fields(config):
        name = prefix + field.name
        default = getattr(config, field.name, MISSING)
        if default is MISSING and field.default_factory is not MISSING:
            default = field.default_factory()
        if not prefix and is_group(field):
            if name in groups:
                yield from declared_keys(groups[name], {}, f"{name}.")
        elif is_dataclass(default):
            yield from declared_keys(default, {}, f"{name}.")
        elif field.name != "name":
            yield Key(name, field, default)
