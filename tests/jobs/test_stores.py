"""When `overwrite=true` lets a command that only needs a store replace one."""

from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest

from tests.partitioning.graphs import random_graph
from wavescale import partitioning
from wavescale.common.errors import ClusterError
from wavescale.executor import InProcess
from wavescale.jobs.commands.stores import ensure_store
from wavescale.jobs.config.compose import compose
from wavescale.jobs.config.schemas import TrainCommandConfig
from wavescale.partitioning.feature_pieces import same_encoding


@pytest.mark.parametrize(
    ("state", "overwrites"),
    [("same", [False]), ("other", [True]), ("damaged", [True]), ("workers lost", [False])],
)
def test_only_another_or_a_damaged_store_is_replaced(state, overwrites, tmp_path):
    keys = {"store": str(tmp_path / "store"), "run": str(tmp_path / "run"), "overwrite": True}
    config = compose(TrainCommandConfig, values=keys)
    store = ensure_store(config, random_graph(), InProcess())
    if state == "damaged":
        Path(store.folder.path(store.manifest["order"]["path"])).unlink()
    lost = ClusterError("Workers were lost.") if state == "workers lost" else None
    with (
        mock.patch.object(partitioning, "build_store", side_effect=lost) as build,
        pytest.raises(ClusterError) if lost else nullcontext(),
    ):
        ensure_store(config, random_graph(seed=int(state == "other")), InProcess())
    assert [call.kwargs["overwrite"] for call in build.call_args_list] == overwrites


def test_a_rebuilt_store_is_encoded_alike_despite_rounding():
    def encoding(mean, normalize="standard"):
        return {"normalize": normalize, "moments": {"mean": [mean, 5], "deviation": [1, 2]}}

    assert same_encoding(encoding(1e-17), encoding(-2e-17))
    assert not same_encoding(encoding(0), encoding(1e-9))
    assert not same_encoding(encoding(0), encoding(0, "row"))
