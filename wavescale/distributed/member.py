"""The driver's handle on one worker, and the calls that it sends there."""

import pickle
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle, exceptions
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from wavescale.distributed import losses, relay, worker
from wavescale.distributed.layout import Layout

_SECONDS_OF_SILENCE, _SECONDS_FOR_A_CAUSE, _SECONDS_TO_END = 600, 10, 5
_Worker: Any = ray.remote(worker.Worker)


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker."""


@dataclass(eq=False)
class Call:
    task: ray.ObjectRef
    """Of the pickled function, which a worker keeps from one call to the next."""
    item: Any
    display: relay.Display
    interest: relay.Interest
    begun: bool = False
    ended: bool = False
    result: Any = None
    error: Exception | None = None
    replies: int = 0
    losses: int = 0
    """Workers that were lost under its earlier attempts."""


class Member:
    def __init__(self, placement: PlacementGroup, rank: int, layout: Layout) -> None:
        self.rank, self.is_dead, self.has_answered = rank, False, False
        self.call: Call | None = None
        self._actor = _Worker.options(
            num_cpus=layout.cpus,
            num_gpus=layout.gpus,
            runtime_env=worker.runtime_env(layout),
            scheduling_strategy=PlacementGroupSchedulingStrategy(placement, rank),
        ).remote()
        self._identity = self.reply = self._actor.identity.remote()
        """What the worker will next say of its `call`."""
        self._task: ray.ObjectRef | None = None
        self._asked = 0.0

    def begin(self, call: Call, layout: Layout) -> None:
        task, item = None if call.task == self._task else call.task, cloudpickle.dumps(call.item)
        self.call, self._task, call.begun = call, call.task, True
        self._ask(self._actor.begin.remote(task, item, layout, call.interest))

    def _ask(self, reply: ray.ObjectRef) -> None:
        self.reply, self._asked = reply, time.monotonic()

    def hear(self) -> None:
        """Take the `reply`, which must be ready, and end the call or ask again."""
        call = self.call
        assert call
        try:
            events, outcome = ray.get(self.reply)
        except exceptions.RayError as error:
            self._explain(self._cause(error))
            return
        self.has_answered, call.replies = True, call.replies + 1
        if outcome is None:
            self._ask(self._actor.poll.remote())
        else:
            value, traceback = pickle.loads(outcome)
            if traceback:
                value.__cause__ = WorkerTraceback(traceback)
            self.end_call(*((None, value) if traceback else (value, None)))
        call.display.show(events)

    def check_silence(self) -> None:
        if self.has_answered and time.monotonic() - self._asked > _SECONDS_OF_SILENCE:
            self._explain(exceptions.ActorUnavailableError("", None))

    def end_call(self, result: Any, error: Exception | None) -> None:
        if call := self.call:
            self.call, call.ended, call.result, call.error = None, True, result, error

    def _cause(self, error: exceptions.RayError) -> exceptions.RayError:
        """Ray calls an actor unavailable until it learns whether and why it died."""
        deadline = time.monotonic() + _SECONDS_FOR_A_CAUSE
        while isinstance(error, exceptions.ActorUnavailableError) and time.monotonic() < deadline:
            time.sleep(relay.SECONDS_BETWEEN_UPDATES)
            try:
                ray.get(self._actor.identity.remote(), timeout=_SECONDS_FOR_A_CAUSE)
            except exceptions.GetTimeoutError:
                break
            except exceptions.RayError as later:
                error = later
        return error

    def _explain(self, error: exceptions.RayError) -> None:
        identity = None
        with suppress(exceptions.RayError):
            identity = ray.get(self._identity, timeout=0)
        explained = losses.explained(error, self.rank, identity)
        explained.__cause__ = error
        self.end_call(None, explained)
        self.kill()

    def forget(self, task: ray.ObjectRef) -> None:
        if self._task == task and not self.is_dead:
            self._task = None
            self._actor.forget.remote()

    def kill(self) -> None:
        """If it is at work, wait until it has ended: its files may be cleared away next."""
        self.is_dead = True
        ray.kill(self._actor)
        if self.call:
            ray.wait([self._actor.poll.remote()], timeout=_SECONDS_TO_END)
