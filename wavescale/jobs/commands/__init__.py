"""The table of commands. Each is a module of this package with `run(config) -> dict`."""

from types import ModuleType
from typing import Any, NamedTuple

from wavescale.common.imports import import_quickly
from wavescale.jobs.config import schemas


class Command(NamedTuple):
    name: str
    schema: type
    usage: str
    summary: str

    def run(self, config: Any) -> dict[str, Any]:
        module = self.load()
        from wavescale.jobs.commands.disk_errors import explaining_disk_errors

        with explaining_disk_errors(config):
            return module.run(config)

    def load(self) -> ModuleType:
        """Import the command, and with it torch; left until its keys have been checked."""
        return import_quickly(f"{__name__}.{self.name}")


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "precompute",
            schemas.PrecomputeConfig,
            "data=SOURCE store=DIR",
            "Partition a graph and store its filter responses.",
        ),
        Command(
            "train",
            schemas.TrainCommandConfig,
            "(data=SOURCE | store=DIR) run=DIR",
            "Train a model, precomputing first where needed.",
        ),
        Command(
            "predict",
            schemas.PredictConfig,
            "run=DIR out=FILE",
            "Write a run's predictions under the nodes' own ids.",
        ),
        Command(
            "embed",
            schemas.EmbedConfig,
            "data=SOURCE out=FILE",
            "Write a vector for each node, from the graph and its features, without labels.",
        ),
        Command(
            "leaderboard",
            schemas.LeaderboardConfig,
            "data=SOURCE run=DIR",
            "Average several seeds or splits, and fill in OGB's submission form.",
        ),
        Command(
            "tune",
            schemas.TuneConfig,
            "data=SOURCE run=DIR",
            "Search for hyperparameters on the validation nodes.",
        ),
        Command(
            "submit",
            schemas.SubmitConfig,
            "address=URL [key=value …] -- COMMAND",
            "Run a command as a job on a Ray cluster.",
        ),
        Command(
            "inspect",
            schemas.InspectConfig,
            "[PATH]",
            "Describe and verify a store or a run, or list the cache's stores.",
        ),
        Command("report", schemas.ReportConfig, "run=DIR", "Write one HTML page about a run."),
    )
}
