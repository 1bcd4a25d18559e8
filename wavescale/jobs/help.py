"""The text of `--help`, made from the configs' own declarations."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from wavescale.jobs.commands import COMMANDS, Command
from wavescale.jobs.config.keys import Key, declared_keys, is_group, offered, option_fields, presets

_WIDTH, _INDENT = 100, 32
_OWN_MODEL = "Arguments for a torch.nn.Module of your own, beside channels, features and outputs."


def overview() -> str:
    commands = [f"  {command.name:<13}{command.summary}" for command in COMMANDS.values()]
    return "\n".join(
        [
            "Train geometric scattering networks on large graphs.\n",
            "usage: wavescale COMMAND [key=value …] [config=FILE] [--json]\n",
            *commands,
            "\n`wavescale COMMAND --help` lists a command's keys. To start:",
            "  wavescale train data=synthetic data.scale=0.1 run=runs/first",
        ]
    )


def command_help(command: Command) -> str:
    lines = [
        f"{command.summary}\n",
        f"usage: wavescale {command.name} {command.usage} [key=value …]\n",
        _entry("config=FILE", "Take keys from a YAML or JSON file; those typed here win."),
        _entry("--json", "Print the result as JSON."),
        *_entries(declared_keys(command.schema, {})),
    ]
    for field in option_fields(command.schema):
        if is_group(field):
            lines += _group_help(field.name)
        if is_group(field) and field.name == "model":
            lines += ["\nmodel=package.module:Class", _entry("model.KEY=VALUE", _OWN_MODEL)]
        if field.name == "preset":
            lines.append("\npreset=NAME, for each model:")
            lines += [_entry(m, ", ".join(presets(m))) for m in offered("model") if presets(m)]
    return "\n".join([*lines, "\nA key shown as … is unset, or follows from the data."])


def _group_help(group: str) -> Iterator[str]:
    """The group's choices, and each of its keys once, under the choices that take it."""
    choices = offered(group)
    takers: dict[tuple[str, str], list[str]] = defaultdict(list)
    keys: dict[tuple[str, str], Key] = {}
    for name, config in choices.items():
        for key in declared_keys(config, {}, f"{group}."):
            identity = key.name, key.field.metadata["help"]
            takers[identity].append(name)
            same_default = keys.setdefault(identity, key).default == key.default
            keys[identity] = key if same_default else key._replace(default=None)
    sections: dict[tuple[str, ...], list[Key]] = {tuple(choices): []}
    for identity, names in takers.items():
        sections.setdefault(tuple(names), []).append(keys[identity])
    for section, members in sections.items():
        yield "\n" + textwrap.fill(
            f"{group}=" + " | ".join(section), _WIDTH, break_on_hyphens=False
        )
        yield from _entries(members)


def _entries(keys: Iterable[Key]) -> Iterator[str]:
    for name, field, default in keys:
        shown = "…" if default is None else json.dumps(default, separators=(",", ":")).strip('"')
        yield _entry(f"{name}={shown}", field.metadata["help"])


def _entry(setting: str, meaning: str) -> str:
    first = f"  {setting} ".ljust(_INDENT)
    return textwrap.fill(meaning, _WIDTH, initial_indent=first, subsequent_indent=" " * _INDENT)
