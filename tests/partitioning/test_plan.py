"""Plans and refusals, and what the machine is found to have."""

import re
from unittest import mock

import pytest

from benchmarks.harness import WAVESCALE, run_command
from tests.partitioning import graphs
from wavescale.common import memory, resources
from wavescale.common.errors import UserError
from wavescale.common.options import parse_size
from wavescale.datasets import GraphShape
from wavescale.executor import InProcess
from wavescale.partitioning import StoreConfig, plan, plan_store

PAPERS = GraphShape(111_059_956, 1_615_685_872, 128, weighted=False)


@pytest.fixture
def plan_papers(tmp_path, monkeypatch):
    """Plans for a source of papers100M's shape, on a large machine."""
    for module in (memory, plan):
        monkeypatch.setattr(module, "usable_memory", lambda: 10**12)
    monkeypatch.setattr(graphs.ArraySource, "shape", PAPERS)

    def make(disk=10**12, executor=None, **fields):
        source, config = graphs.random_graph(), StoreConfig(**{"memory": "32GB", **fields})
        with mock.patch.object(plan, "free_disk", lambda _: disk):
            result = plan_store(source, config, str(tmp_path / "store"), executor or InProcess())
        assert not source.reads
        assert not list(tmp_path.iterdir())
        return result

    return make


def test_all_rows_are_kept_where_they_fit(plan_papers):
    roomy, tight = plan_papers(), plan_papers(disk=120 * 10**9)
    assert (roomy.keep, tight.keep) == ("all", "labelled")
    assert 256e9 < roomy.store_bytes < 280e9
    assert tight.memory_bytes <= 32e9
    assert re.search(r"Memory .* of 32.0GB.*\nDisk .*GB of store", str(tight))
    with pytest.raises(UserError, match=r"which has 116.4GB free.*keep=labelled"):
        plan_papers(disk=120 * 10**9, keep="all")


def test_buckets_take_the_memory_that_the_hops_need_later(plan_papers):
    planned = plan_papers(memory="20GB", keep="labelled", halo=0)
    assert planned.hold < 2e9 < 14e9 < planned.hold_buckets
    assert planned.memory_bytes <= 20e9


@pytest.mark.parametrize("method", ["locality", "ranges", "metis"])
def test_a_refusal_names_the_memory_that_is_enough(plan_papers, method):
    fields = {"keep": "labelled", "partition": graphs.settings(None, method).partition}
    with pytest.raises(UserError, match=r"only 2.0GB may be used") as refusal:
        plan_papers(memory="2GB", **fields)
    enough = re.search(r"memory=(\w+)", str(refusal.value))[1]
    assert plan_papers(memory=enough, **fields).memory_bytes <= parse_size("memory", enough)


def test_workers_on_one_host_share_its_memory(plan_papers):
    shared = graphs.OtherHosts()
    shared.workers_per_host = 2
    apart, together = (
        plan_papers(executor=e, keep="labelled") for e in (graphs.OtherHosts(), shared)
    )
    assert together.columns.width < apart.columns.width
    assert together.memory_bytes <= 32e9


def test_the_gpu_sets_the_width(plan_papers):
    def on_gpu(free):
        with mock.patch.object(memory, "gpu_room", lambda: free):
            return plan_papers(executor=InProcess("cuda"), keep="labelled").columns

    large, small = on_gpu(70 * 10**9), on_gpu(12 * 10**9)
    assert (large.width, large.resident, small.resident) == (32, True, False)
    assert large.gpu_bytes <= 70e9
    assert small.gpu_bytes <= 12e9
    with pytest.raises(UserError, match="device=cpu"):
        on_gpu(10**9)


def test_a_refused_job_leaves_nothing(build, tmp_path):
    for fields, message in (({"memory": "100MB"}, "memory="), ({"parts": 121}, "120 nodes")):
        with pytest.raises(UserError, match=message):
            build(graphs.random_graph(), **fields)
    with pytest.raises(UserError, match="would store nothing"):
        build(graphs.random_graph().but(classes=None), keep="labelled")
    assert not list(tmp_path.iterdir())


def test_a_command_stays_within_its_memory(tmp_path):
    budget = memory._PROCESS_BYTES + 320 * 10**6
    keys = "data=synthetic data.shape=products data.scale=0.1 data.normalize=standard device=cpu"
    command = [*WAVESCALE, "precompute", *keys.split(), f"store={tmp_path}"]
    assert run_command([*command, f"memory={budget // 10**6}MB"]).peak_bytes < budget
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.arrow")) > 450e6


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {"a/memory.max": "5000", "a/b/memory.max": "max", "a/b/cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/hidden\n1:cpu,cpuacct:/",
            {
                "memory/memory.limit_in_bytes": "5000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_containers_limits(tmp_path, monkeypatch, membership, files):
    for name, content in {"self": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "self")
    assert (resources.memory_budget(None), resources.usable_cores()) == (4000, 1)
