"""From `key=value` words, files and presets to a command's typed config, and back."""

import difflib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from wavescale.common.errors import UserError
from wavescale.datasets.config import LINK
from wavescale.jobs.config.keys import (
    GROUPS,
    PRESETS,
    declared_keys,
    is_group,
    offered,
    option_fields,
    presets,
)
from wavescale.jobs.config.schemas import DEFAULT_MODEL, FROM_STORE, LINK_MODEL
from wavescale.models.config import OwnModelConfig, is_own_model

_PLAIN = re.compile(r"true|false|null|(0|[1-9][0-9]*)(\.[0-9]+)?")
"""What Hydra reads as JSON does. Its parser takes a tenth of a second to load."""


class Typed(NamedTuple):
    """A value as it was typed on the command line, to be read once its key's type is known."""

    text: str


def compose(schema: type, words: Sequence[str] = (), values: Mapping[str, Any] = {}) -> Any:
    """Build a `schema` from its defaults, then `preset=`, `config=FILE`, `words` and `values`."""
    given = flatten(dict(map(_split, words))) | flatten(values)
    names_bank = any(key.startswith("bank.") for key in given)
    if (file := given.pop("config", None)) is not None:
        given = _over(_read_file(Path(_text(file)).expanduser()), given)
    top = {field.name: field for field in option_fields(schema)}
    trains = "model" in top and is_group(top["model"])
    model = _take_own_model(given, trains) if "model" in top else None
    if "preset" in top and (preset := _read("preset", given.get("preset"), str)):
        name = model.name if model else _choose("model", _model_name(given)).name
        given = _over(_read_preset(name, preset), given)

    groups = _take_groups(given, top, default_model=trains and not model)
    known = {key: field for key, field, _ in declared_keys(schema, groups)}
    config = OmegaConf.structured(schema)
    for group, chosen in groups.items():
        config[group] = chosen
    if "search" in top:  # Its keys are the names of other keys, so they are not declared.
        ranges = [key for key in given if key.startswith("search.")]
        config.search = {key.removeprefix("search."): _range(given.pop(key)) for key in ranges}
    for key, value in given.items():
        if key not in known:
            raise _unknown_key(key, known.keys() | (top.keys() & GROUPS.keys()), groups)
        try:
            OmegaConf.update(config, key, _literal(_read(key, value, known[key].type)), merge=False)
            OmegaConf.to_container(config, throw_on_missing=True)
        except OmegaConfBaseException as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"{key}={_text(value)} is not valid: {reason}.") from None
    result: Any = OmegaConf.to_object(config)
    if trains:
        result.names_bank = names_bank
    if model:
        result.model = model
    return result


def _take_own_model(given: dict[str, Any], trains: bool) -> Any:
    """Take out what OmegaConf cannot hold: a class, and keys that only the class declares.

    Returns its config for a command that `trains`, and otherwise just what `model=` was.
    """
    named: Any = given.get("model.name")
    named = named.text if isinstance(named, Typed) else named
    if not isinstance(named, str | type | None):
        raise UserError(f"model= takes a name or a class, not a {type(named).__name__} object.")
    if trains and not is_own_model(named):
        return None
    given.pop("model.name", None)
    if not trains:
        return named
    keys = {key: given.pop(key) for key in list(given) if key.startswith("model.")}
    read = {key.removeprefix("model."): _read(key, value, Any) for key, value in keys.items()}
    assert named is not None
    return OwnModelConfig.of(named, nested(read))


def _model_name(given: dict[str, Any]) -> Any:
    default = LINK_MODEL if _text(given.get("data.task")) == LINK else DEFAULT_MODEL
    return given.get("model.name", default)


def _take_groups(
    given: dict[str, Any], top: Collection[str], default_model: bool
) -> dict[str, Any]:
    """The configs that `data=` and `model=` choose."""
    if any(map(given.get, ("add_nodes", "add_edges", "pairs"))) and given.get("data.name") is None:
        given["data.name"] = "tables"  # Its keys say how those files are read.
    without_source = {"data.split", "data.normalize", "data.components"}
    without_source |= {"data.task"} if _text(given.get("data.task")) == LINK else set()
    if given.keys() & without_source and given.get("data.name") is None:
        given["data.name"] = FROM_STORE
    groups = {
        group: _choose(group, name)
        for group, default in (
            ("data", None),
            ("model", _model_name(given) if default_model else None),
        )
        if (name := given.pop(f"{group}.name", default)) is not None
    }
    if stray := sorted(groups.keys() - set(top)):
        raise _unknown_key(stray[0], top, {})
    return groups


def as_dict(config: Any) -> dict[str, Any]:
    """A config in the nested form that `config=FILE` and `compose` take."""
    if isinstance(config, OwnModelConfig):
        return config.saved()
    values = {field.name: getattr(config, field.name) for field in option_fields(config)}
    return {key: as_dict(value) if is_dataclass(value) else value for key, value in values.items()}


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys; `data: cora` becomes `data.name: cora`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{key}.name" if not prefix and key in GROUPS else f"{prefix}{key}"] = value
    return flat


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys in the form of a config file."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, last = key.split(".")
        branch = tree
        for parent in parents:
            if not isinstance(branch := branch.setdefault(parent, {}), dict):
                raise UserError(f"{parent} has a value and keys below it too: give only one.")
        branch[last] = value
    return tree


def _split(word: str) -> tuple[str, Typed]:
    key, equals, text = word.partition("=")
    if not equals:
        raise UserError(f"'{word}' is not a setting: write key=value, with no spaces around =.")
    return key.lstrip("+"), Typed(text)


def _over(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` laid over `base`. Choosing another source or model drops the old one's keys."""
    for group in GROUPS:
        key = f"{group}.name"
        if (
            key in base
            and key in changes
            and _text(base[key]).lower() != _text(changes[key]).lower()
        ):
            base = {k: v for k, v in base.items() if not k.startswith(f"{group}.")}
    return base | changes


def _read_file(path: Path) -> dict[str, Any]:
    try:
        content = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read config={path}: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"config={path} must hold keys and values, as YAML or JSON.")
    return flatten({str(key): value for key, value in content.items()})


def _read_preset(model: str, name: str) -> dict[str, Any]:
    if name not in presets(model):
        choices = ", ".join(presets(model)) or "none"
        raise UserError(f"model={model} has no preset={name}. Its presets: {choices}.")
    return _read_file(PRESETS / model / f"{name}.yaml")


def _choose(group: str, value: Any) -> Any:
    name = _text(value)
    for choice, config in GROUPS[group].items():
        if choice.lower() == name.lower():
            return config
    choices = ", ".join(offered(group)) + ", or package.module:Class" * (group == "model")
    raise UserError(f"{group}={name} is not known. Choose from: {choices}.")


def _text(value: Any) -> str:
    if isinstance(value, type):
        return OwnModelConfig.of(value, {}).name
    return value.text if isinstance(value, Typed) else "" if value is None else str(value)


def _range(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | None) else _text(value)


def _read(key: str, value: Any, kind: Any) -> Any:
    """Hydra's reading of a typed value, but text stays text: paths have commas, ids lead with 0."""
    if not isinstance(value, Typed):
        return value
    text = value.text
    if kind in (str, str | None) and text != "null" and not text.startswith(("'", '"')):
        return text
    if kind not in (list[str], list[str] | None) and _PLAIN.fullmatch(text):
        return json.loads(text)
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        if kind in (list[str], list[str] | None) and text != "null":
            return yaml.load(text if text.startswith("[") else f"[{text}]", yaml.BaseLoader)
        override = OverridesParser.create().parse_override(f"{key}={text}")
    except (HydraException, yaml.YAMLError):
        raise UserError(f"{key}={text} cannot be read: check its quotes and brackets.") from None
    if override.is_sweep_override():
        raise UserError(f"{key}={text} is several values: write a list as [a,b], or use tune.")
    return override.value()


def _literal(value: Any) -> Any:
    """Keep OmegaConf from taking `${…}` in a user's text as an interpolation."""
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    if isinstance(value, str | Path):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
    return value


def _unknown_key(key: str, known: Collection[str], groups: Mapping[str, Any]) -> UserError:
    group = key.partition(".")[0]
    if group == "data" and group in known and group not in groups:
        return UserError(f"{key} needs a source: add data=NAME.")
    where = f" for {group}={groups[group].name}" if group in groups else ""
    close = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    close += difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "--help lists the keys."
    return UserError(f"Unknown key {key}{where}. {hint}")
