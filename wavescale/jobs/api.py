"""The commands as Python functions.

Each takes the command line's words, keyword settings, or both, and returns what `--json` prints:

    wavescale.train("model=gsan", data="cora", run="runs/cora", train={"epochs": 100})

`data=` may be a graph in memory, `model=` a class, and `train` takes a function as `on_epoch=`.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from wavescale.common.imports import import_quickly
from wavescale.common.options import require
from wavescale.jobs.commands import COMMANDS
from wavescale.jobs.config.compose import compose, flatten
from wavescale.jobs.config.schemas import LoadConfig

if TYPE_CHECKING:
    from wavescale.serving.link_predictor import LinkPredictor
    from wavescale.serving.predictor import Predictor


def _function(name: str) -> Callable[..., dict[str, Any]]:
    command = COMMANDS[name]

    def call(*words: str, **settings: Any) -> dict[str, Any]:
        values = flatten(settings)
        on_epoch = values.pop("on_epoch", None) if name == "train" else None
        require("on_epoch", on_epoch, on_epoch is None or callable(on_epoch), "a function")
        graph = None
        if not isinstance(values.get("data.name"), str | None):
            graph, values["data.name"] = values["data.name"], "memory"
        config = compose(command.schema, words, values)
        if graph is not None:
            config.graph = graph
        if on_epoch is not None:
            config.on_epoch = on_epoch
        return command.run(config)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"{command.summary}\n\n`wavescale {name} --help` lists the keys."
    return call


precompute = _function("precompute")
train = _function("train")
predict = _function("predict")
embed = _function("embed")
leaderboard = _function("leaderboard")
tune = _function("tune")
submit = _function("submit")
report = _function("report")


def inspect(path: str | os.PathLike[str] | None = None, verify: bool = True) -> dict[str, Any]:
    """Describe and verify a store or a run, or list a cache's stores: by default the usual one."""
    return _function("inspect")(path=path and os.fspath(path), verify=verify)


def load(run: str | os.PathLike[str], **settings: Any) -> "Predictor | LinkPredictor":
    """A finished run, ready to predict and explain stored and new nodes, or their links.

    It takes `predict`'s keys `model`, `store`, `cache` and `memory`, and those of `data` that say
    how tables are read, as in `data={"id_column": "account"}`.
    """
    values = flatten({"run": run, **settings}) | {"data.name": "tables"}
    config = compose(LoadConfig, (), values)
    return import_quickly("wavescale.jobs.commands.load").load(config)
