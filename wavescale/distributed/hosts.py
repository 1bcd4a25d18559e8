"""What the joined cluster can hold, counting the hosts that an autoscaler may still start."""

import ipaddress
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
import yaml

from wavescale.common.errors import UserError
from wavescale.distributed.config import ClusterConfig
from wavescale.distributed.layout import Hosts, Layout, fit_layout

# Ray's cluster launcher leaves its config here on the head, with each node type's resources.
_LAUNCHER_CONFIG = Path("~/ray_bootstrap_config.yaml")


def choose_layout(config: ClusterConfig) -> Layout:
    try:
        return fit_layout(config, _possible_hosts())
    except UserError:
        if not _has_unknown_limits():
            raise
    return Layout(config.workers, config.cpus_per_worker or 1, int(config.device == "cuda"))


def room(layout: Layout) -> int:
    """How many of the layout's workers the cluster can hold now, or after growing."""
    if _has_unknown_limits():
        return layout.workers
    return min(layout.workers, layout.room(_possible_hosts()))


def workers_per_host(layout: Layout) -> int:
    most = max(map(layout.room_on, _possible_hosts()))
    return min(most, layout.workers) or layout.workers


def is_alive(node: str) -> bool:
    return any(each["NodeID"] == node and each["Alive"] for each in ray.nodes())


def is_loopback() -> bool:
    """Whether the cluster is on loopback, so that no other machine can be part of it."""
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


def _launcher_hosts(config: Mapping[str, Any]) -> list[Hosts]:
    """The cluster of a launcher's config at its largest."""
    hosts = []
    for name, kind in config.get("available_node_types", {}).items():
        most = min(kind.get("max_workers", config["max_workers"]), config["max_workers"])
        if number := most + (name == config["head_node_type"]):
            hosts.append(_hosts(number, kind.get("resources", {})))
    return hosts


def _launched_hosts() -> list[Hosts]:
    file = _LAUNCHER_CONFIG.expanduser()
    return _launcher_hosts(yaml.safe_load(file.read_text())) if file.exists() else []


def _possible_hosts() -> list[Hosts]:
    running = [_hosts(1, node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return _launched_hosts() or running


def _has_unknown_limits() -> bool:
    """KubeRay names its nodes' types, but tells only its own autoscaler how many it may add."""
    return "RAY_NODE_TYPE_NAME" in os.environ and not _launched_hosts()


def _hosts(number: int, resources: Mapping[str, float]) -> Hosts:
    return Hosts(number, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
