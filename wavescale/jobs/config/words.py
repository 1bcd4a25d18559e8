"""From a config back to the fewest settings, and the command line, that give it again."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from wavescale.jobs.config.compose import as_dict, flatten
from wavescale.jobs.config.keys import GROUPS, declared_keys


def changed_settings(config: Any, schema: type) -> dict[str, Any]:
    """The dotted keys of `schema` that `config` does not leave at their defaults.

    A preset's values are spelled out, so they hold even if the preset changes.
    """
    names = {group: chosen.name for group in GROUPS if (chosen := getattr(config, group))}
    groups = {group: GROUPS[group][name] for group, name in names.items() if name in GROUPS[group]}
    values = flatten(as_dict(config))
    own = flatten({"model": config.model.saved()}) if "model" not in groups else {}
    return (
        {f"{group}.name": name for group, name in names.items()}
        | own
        | {
            key: values[key]
            for key, _, default in declared_keys(schema, groups)
            if key != "preset" and values[key] != default
        }
    )


def as_words(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key.removesuffix('.name')}={_as_text(value)}" for key, value in settings.items()]


def command_line(command: str, settings: Mapping[str, Any]) -> str:
    return shlex.join(["wavescale", command, *as_words(settings)])


def _as_text(value: Any) -> str:
    if not isinstance(value, str):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if value == "null" or value.startswith(("'", '"')):
        return QuotedString(value, Quote.single).with_quotes()
    return value
