"""Ray Train's trainer, without the helper processes that training from a store never uses.

Each of them takes seconds to start and about 150 MB. This module overrides private methods of
Ray, whose version the project therefore pins. Ray's controller imports it, so it stays light.
"""

from typing import Any

import ray
from ray._private import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup, remove_placement_group


class _PlacementOnly(FixedScalingPolicy):
    """An autoscaler sees the workers' placement group, so it needs no separate request."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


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
        return []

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
