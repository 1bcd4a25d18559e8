"""What each worker gets of a cluster, and whether the workers fit it at all."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from wavescale.common.errors import UserError
from wavescale.distributed.config import ClusterConfig

if TYPE_CHECKING:
    from wavescale.common.fast_paths import FastPath

# Rows travel through files, so the object store holds only tasks and their results.
OBJECT_STORE_BYTES = 100_000_000
# On a private cluster this many workers may share a core or a GPU, to try a layout out.
_WORKERS_PER_CORE = 2
_WORKERS_PER_GPU = 4


class Hosts(NamedTuple):
    """A number of equal hosts: those running, or the most that an autoscaler may start."""

    number: int
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Layout:
    workers: int
    cpus: int
    """Cores that a worker reserves, and its number of threads."""
    gpus: float
    """A worker's share of a GPU; 0 on the CPU."""
    free_gpu_memory: float = 1.0
    """The share of a GPU's memory that was free when the job began."""
    avoided: "frozenset[FastPath]" = frozenset()

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def backend(self) -> str:
        """NCCL refuses two ranks on one GPU."""
        return "nccl" if self.gpus == 1 else "gloo"

    def room_on(self, host: Hosts) -> int:
        """Workers that one such host holds."""
        by_cpus = host.cpus // self.cpus
        return min(by_cpus, host.gpus * int(1 / self.gpus)) if self.gpus else by_cpus

    def room(self, cluster: Sequence[Hosts]) -> int:
        return sum(hosts.number * self.room_on(hosts) for hosts in cluster)


def cores_per_local_worker(config: ClusterConfig, cores: int) -> int:
    """A worker's share of this machine's cores, within `OMP_NUM_THREADS` where that is set."""
    most = max(4, cores * _WORKERS_PER_CORE) // (config.cpus_per_worker or 1)
    if config.workers > most:
        raise UserError(
            f"workers={config.workers} is more than this machine's {cores} cores can hold. "
            f"Use at most {most}, a smaller cpus_per_worker, or a larger cluster with address=."
        )
    asked = os.environ.get("OMP_NUM_THREADS", "")
    share = min(cores // config.workers, int(asked) if asked.isdecimal() else cores)
    return config.cpus_per_worker or max(1, share)


def gpus_per_local_worker(workers: int, gpus: int) -> float:
    sharing = -(-workers // gpus)
    if sharing > _WORKERS_PER_GPU:
        raise UserError(
            f"workers={workers} is more than this machine's {gpus} GPUs can hold. "
            f"Use workers={gpus}, device=cpu, or a larger cluster with address=."
        )
    return 1 / sharing


def fit_layout(config: ClusterConfig, cluster: Sequence[Hosts]) -> Layout:
    """The layout on an existing cluster: a GPU each if any, and the most cores that fit."""
    has_gpus = any(hosts.gpus for hosts in cluster)
    if config.device == "cuda" and not has_gpus:
        raise UserError("device=cuda, but the cluster has no GPU. Use device=cpu.")
    gpus = int(has_gpus and config.device != "cpu")
    # A worker takes no more than its GPU's share of the cores, so that the other GPUs stay usable.
    shares = [hosts.cpus // (hosts.gpus if gpus else 1) for hosts in cluster if hosts.gpus >= gpus]
    choices = (
        [config.cpus_per_worker] if config.cpus_per_worker else range(max([1, *shares]), 0, -1)
    )
    for cpus in choices:
        layout = Layout(config.workers, cpus, gpus)
        if layout.room(cluster) >= config.workers:
            return layout
    each = f"{layout.cpus} CPU" + (" and 1 GPU" if gpus else "")
    raise UserError(
        f"workers={config.workers} is more than the cluster can hold: it has room for "
        f"{layout.room(cluster)}, at {each} each. Lower workers, or add hosts."
    )
