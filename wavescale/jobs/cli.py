"""The `wavescale` command line."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from wavescale.common.errors import UserError
from wavescale.jobs.commands import COMMANDS, Command
from wavescale.jobs.help import command_help, overview
from wavescale.jobs.summary import readable
from wavescale.models.config.base import BuiltInConfig

USER_ERROR, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments), arguments is None)
    except (UserError, OSError) as error:
        print(f"wavescale: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        print("wavescale: interrupted. Repeat the command to continue.", file=sys.stderr)
        return INTERRUPTED


def _dispatch(arguments: list[str], owns_process: bool) -> int:
    if arguments == ["--version"]:
        print(version("wavescale"))
        return 0
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(overview())
        return 0
    name, *words = arguments
    if name not in COMMANDS:
        raise UserError(f"Unknown command '{name}'. Choose from: {', '.join(COMMANDS)}.")
    values = {}
    if "--" in words:
        words, values["command"] = words[: words.index("--")], words[words.index("--") + 1 :]
    if {"-h", "--help"} & set(words):
        print(command_help(COMMANDS[name]))
        return 0

    from wavescale.jobs.config.compose import compose

    settings = [word for word in words if word != "--json"]
    if name == "inspect":
        settings = _name_the_path(settings)
    config = compose(COMMANDS[name].schema, settings, values)
    _show_progress()
    # A scheduler's SIGTERM gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results: list[dict[str, Any]] = []
    if owns_process and not _may_run_own_code(config):
        atexit.register(_skip_teardown, results)  # Before the libraries' handlers, to run last.
    _load(COMMANDS[name])
    with redirect_stdout(sys.stderr):  # Such as Ray's notices, which would spoil the result.
        result = COMMANDS[name].run(config)
    print(json.dumps(result, indent=2) if "--json" in words else readable(result))
    results.append(result)
    return result.get("exit_status", 0)


def _may_run_own_code(config: object) -> bool:
    """A user's module may leave files that only a whole teardown closes."""
    return not isinstance(getattr(config, "model", None), BuiltInConfig | None)


def _skip_teardown(results: list[dict[str, Any]]) -> None:
    """Once a command has its result, destroying torch's objects would only take half a second."""
    if results and "ray" not in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(results[0].get("exit_status", 0))


def _load(command: Command) -> None:
    """Import a command. The collector would spend a second rescanning torch's lasting objects."""
    if command.name in ("precompute", "embed"):
        # Between torch's short parallel steps, spinning threads take cores from the kernels.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    command.load()
    gc.freeze()
    # Triton's bindings would list every object that is not collected as a leak.
    atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else gc.freeze())


def _name_the_path(words: list[str]) -> list[str]:
    keys = ("path=", "verify=", "config=")
    return [
        word if index or word.startswith(keys) else f"path={word}"
        for index, word in enumerate(words)
    ]


def _show_progress() -> None:
    from tqdm import tqdm

    from wavescale.common.progress import log

    class AboveBars(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tqdm.write(self.format(record), file=sys.stderr)

    log.handlers = [AboveBars()]
    log.setLevel(logging.INFO)
    log.propagate = False
