"""Where a command's work runs."""

import re
from dataclasses import dataclass
from pathlib import Path

from wavescale.common.errors import UserError
from wavescale.common.options import option, require, require_choice


@dataclass
class ClusterConfig:
    workers: int = option(1, "Processes that share the work. More than one runs on Ray.")
    address: str | None = option(
        None, "A running Ray cluster, as HOST:PORT or auto. Default: a private one on this machine."
    )
    device: str = option("auto", "auto, cpu or cuda; auto takes the GPUs where there are any.")
    cpus_per_worker: int | None = option(
        None, "Cores that each Ray worker reserves and uses. Default: an equal share of all."
    )

    def __post_init__(self) -> None:
        require("workers", self.workers, self.workers >= 1, "at least 1")
        require_choice("device", self.device, ("auto", "cpu", "cuda"))
        cpus = self.cpus_per_worker
        require("cpus_per_worker", cpus, cpus is None or cpus >= 1, "at least 1")
        require(
            "address",
            self.address,
            bool(re.fullmatch(r"auto|[^/]+:\d{1,5}", self.address or "auto")),
            "HOST:PORT or auto; to send a command to a URL, use `wavescale submit`",
        )


def require_lasting(key: str, output: str | None) -> None:
    """Refuse an output inside a Ray job's shipped folder, which Ray deletes after the job."""
    if output and "://" not in output:
        parts = Path(output).expanduser().absolute().parts
        if {"runtime_resources", "working_dir_files"} <= set(parts):
            raise UserError(
                f"{key}={output} is in the job's temporary folder, and would be lost. "
                "Give an absolute path on shared storage, or a URI."
            )
