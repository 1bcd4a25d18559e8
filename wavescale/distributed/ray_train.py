"""Ray Train's trainer, without the helper processes that training from a store never uses.

Each of them takes seconds to start and about 150 MB. This module overrides private methods of
Ray, whose version the project therefore pins. Ray's controller imports it, so it stays light.
"""

import time
from functools import partial
from typing import Any

import ray
from ray._private import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.train.v2._internal.constants import DEFAULT_WORKER_HEALTH_CHECK_TIMEOUT_S
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup, remove_placement_group

from wavescale.distributed.collectives import CollectiveError

_SECONDS_FOR_A_CAUSE = 10


class _PlacementOnly(FixedScalingPolicy):
    """An autoscaler sees the workers' placement group, so it needs no separate request."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _RollCall(WorkerGroupCallback):
    """After a broken connection, waits until every rank has answered or is known to be lost.

    Ranks see it before Ray knows of a death, and Ray Train would report only what they saw.
    """

    _group: Any = None

    def after_worker_group_start(self, worker_group: Any) -> None:
        self._group = worker_group

    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        status = worker_group_status
        if not (self._group and status.errors):
            return
        poll = partial(self._group.poll_status, timeout=DEFAULT_WORKER_HEALTH_CHECK_TIMEOUT_S)
        self._group = None  # Polling calls this method again.
        for _ in range(2):  # The first may collect an answer that was given before the death.
            if all(isinstance(error, CollectiveError) for error in status.errors.values()):
                status = poll()
        deadline = time.monotonic() + _SECONDS_FOR_A_CAUSE
        while any(map(_is_unavailable, status.errors.values())) and time.monotonic() < deadline:
            time.sleep(0.25)
            status = poll()
        if status.errors:
            raise status.get_worker_group_error()


def _is_unavailable(error: Exception) -> bool:
    """Ray's word for an actor that it cannot reach, until it learns whether and why it died."""
    failure = getattr(error, "health_check_failure", None)
    return isinstance(failure, ray.exceptions.ActorUnavailableError)


class LeanTrainer(DataParallelTrainer):
    _controller: Any = None

    def fit(self) -> Any:
        try:
            return super().fit()
        finally:
            if self._controller:
                _release(self._controller)
            self._controller = None

    def _create_default_callbacks(self) -> list[Any]:
        return [_RollCall()]

    def _initialize_and_run_controller(self, **options: Any) -> Any:
        options["scaling_policy"] = _PlacementOnly(options["scaling_policy"].scaling_config)
        return super()._initialize_and_run_controller(**options)

    def _register_sigint_handler(self, controller: Any) -> None:
        """Leave Ctrl-C alone: Ray's handler would exit with status 0, and stay installed."""
        self._controller = controller


def _release(controller: Any) -> None:
    """End the ranks and free their places, which an interrupted or killed controller leaves."""
    ray.kill(controller)
    for row in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(row)
        if group.creator_actor_id == controller._actor_id.binary():
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
