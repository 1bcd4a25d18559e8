from pathlib import Path

import pytest
import ray
import yaml

from wavescale.common.errors import UserError
from wavescale.distributed import ClusterConfig, hosts, open_executor
from wavescale.distributed.layout import (
    Hosts,
    Layout,
    cores_per_local_worker,
    fit_layout,
    gpus_per_local_worker,
)

CLUSTER_YAML = Path(__file__).parents[2] / "cluster.yaml"
CPU_HEAD, GPU_HOSTS = Hosts(1, 8, 0), Hosts(2, 32, 4)


@pytest.mark.parametrize(
    ("settings", "cluster", "expected"),
    [
        ({"workers": 2}, [Hosts(1, 8, 0)], Layout(2, 4, 0)),
        ({"workers": 3}, [Hosts(2, 8, 0)], Layout(3, 4, 0)),
        ({"workers": 3}, [Hosts(1, 0, 0), Hosts(1, 2, 0), Hosts(1, 7, 0)], Layout(3, 2, 0)),
        ({"workers": 2, "cpus_per_worker": 1}, [Hosts(1, 8, 0)], Layout(2, 1, 0)),
        ({"workers": 1}, [CPU_HEAD, GPU_HOSTS], Layout(1, 8, 1)),
        ({"workers": 8}, [CPU_HEAD, GPU_HOSTS], Layout(8, 8, 1)),
        ({"workers": 9, "device": "cpu"}, [CPU_HEAD, GPU_HOSTS], Layout(9, 8, 0)),
    ],
)
def test_workers_get_the_most_cores_that_fit(settings, cluster, expected):
    assert fit_layout(ClusterConfig(**settings), cluster) == expected


@pytest.mark.parametrize(
    ("settings", "cluster", "message"),
    [
        ({"workers": 9}, [CPU_HEAD, GPU_HOSTS], "room for 8, at 1 CPU and 1 GPU"),
        ({"workers": 9}, [CPU_HEAD], "room for 8"),
        ({"workers": 3, "cpus_per_worker": 3}, [CPU_HEAD], "room for 2, at 3 CPU"),
        ({"workers": 1}, [Hosts(1, 0, 0)], "room for 0"),
        ({"device": "cuda"}, [CPU_HEAD], "no GPU"),
    ],
)
def test_what_cannot_fit_is_refused(settings, cluster, message):
    with pytest.raises(UserError, match=message):
        fit_layout(ClusterConfig(**settings), cluster)


def test_a_private_cluster_allows_modest_oversubscription(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = [cores_per_local_worker(ClusterConfig(workers=n), 8) for n in (2, 3, 16)]
    assert cores == [4, 2, 1]
    assert cores_per_local_worker(ClusterConfig(workers=3), 1) == 1
    with pytest.raises(UserError, match=r"workers=64 .* at most 4"):
        cores_per_local_worker(ClusterConfig(workers=64), 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert cores_per_local_worker(ClusterConfig(workers=2), 8) == 3


@pytest.mark.parametrize(("workers", "backend"), [(2, "nccl"), (3, "gloo"), (6, "gloo")])
def test_workers_may_share_the_machines_gpus(workers, backend):
    layout = Layout(workers, 1, gpus_per_local_worker(workers, 2))
    assert layout.backend == backend
    assert layout.room([Hosts(1, 64, 2)]) >= workers
    with pytest.raises(UserError, match="2 GPUs"):
        gpus_per_local_worker(9, 2)


@pytest.mark.parametrize(
    ("settings", "memory", "message"),
    [
        ({"workers": 100_000}, None, "more than this machine"),
        ({"workers": 0}, None, "at least 1"),
        ({"workers": 2}, "300MB", "Ray itself takes"),
        ({"address": "127.0.0.1:9"}, None, "No Ray cluster answers"),
        ({"address": "http://127.0.0.1:8265"}, None, "wavescale submit"),
        ({"address": "head"}, None, "HOST:PORT"),
    ],
)
def test_impossible_settings_are_refused_before_ray_starts(settings, memory, message):
    with pytest.raises(UserError, match=message), open_executor(ClusterConfig(**settings), memory):
        pass
    assert not ray.is_initialized()


def test_running_out_of_memory_in_process_says_what_to_change():
    with pytest.raises(UserError, match=r"Out of memory.*memory="), open_executor(ClusterConfig()):
        bytearray(2**60)


@pytest.fixture
def lone_head(monkeypatch, tmp_path):
    """An autoscaling cluster that has scaled down to its head."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_NODE_TYPE_NAME", "head")
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {}}])


def test_a_launched_cluster_holds_what_its_autoscaler_may_start(lone_head, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(CLUSTER_YAML.read_text())
    layout = hosts.choose_layout(ClusterConfig(workers=8))
    assert (layout, hosts.workers_per_host(layout)) == (Layout(8, 16, 1), 1)
    with pytest.raises(UserError, match="room for 8"):
        hosts.choose_layout(ClusterConfig(workers=9))


def test_kuberay_is_given_the_chance_to_grow(lone_head):
    layout = hosts.choose_layout(ClusterConfig(workers=4, device="cuda", cpus_per_worker=8))
    assert (layout, hosts.room(layout)) == (Layout(4, 8, 1), 4)


def test_cluster_yaml_passes_rays_schema_and_keeps_no_unsafe_default():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load(CLUSTER_YAML.read_text()))
    validate_config(config)
    text = yaml.safe_dump(config, width=1000)
    assert config["auth_mode"] == "token"
    assert all(kind["node_config"]["ImageId"] for kind in config["available_node_types"].values())
    assert "0.0.0.0" not in text and "dev0" not in text
    release = ".".join(ray.__version__.split(".")[:2])
    for pinned in (
        *config["setup_commands"],
        *map(config["docker"].get, ("head_image", "worker_image")),
    ):
        assert release in pinned
