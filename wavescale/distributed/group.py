"""A command's workers: actors in one placement group, each replaced when it is lost."""

import tempfile
import time
from collections.abc import Collection
from contextlib import ExitStack

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.distributed import failures, hosts
from wavescale.distributed.collectives import CollectiveError
from wavescale.distributed.layout import Layout
from wavescale.distributed.member import Call, Member

_SECONDS_BETWEEN_CHECKS, _SECONDS_BETWEEN_NOTES = 5, 30


class Group:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.joined: list[Member] = []
        """Those that have formed a process group."""
        self._placement: PlacementGroup | None = None
        self._members: list[Member] = []
        self._checked = self._noted = time.monotonic()
        self._files = ExitStack()

    def members(self) -> list[Member]:
        """By rank. Those that are lacking are started, as far as the cluster has room."""
        layout = self.layout
        if self._placement is None:
            if not (room := hosts.room(layout)):
                raise failures.no_hosts_left()
            if room < layout.workers:
                log.warning(f"The cluster has lost a host. Going on with workers={room}.")
            self._placement = placement_group([{"CPU": layout.cpus, "GPU": layout.gpus}] * room)
            self._members = [Member(self._placement, rank, layout) for rank in range(room)]
            self._noted = time.monotonic()
        self._members = [
            Member(self._placement, each.rank, layout) if each.is_dead else each
            for each in self._members
        ]
        return self._members

    def idle(self) -> Member | None:
        return next((member for member in self.members() if not member.call), None)

    def temporary_folder(self) -> str:
        """On the driver's host, for as long as the workers last."""
        return self._files.enter_context(tempfile.TemporaryDirectory(prefix="wavescale-"))

    def advance(self, block: bool = True) -> None:
        """Hear the workers that have something to say. Calls end only in here."""
        busy = {member.reply: member for member in self._members if member.call}
        if block and busy:
            ray.wait(list(busy), timeout=_SECONDS_BETWEEN_CHECKS)
        ready = ray.wait(list(busy), num_returns=len(busy), timeout=0)[0] if busy else []
        for reply, member in busy.items():
            call = member.call
            member.hear() if reply in ready else member.check_silence()
            if call and call.error and not isinstance(call.error, UserError | CollectiveError):
                member.kill()  # An unforeseen error may have left its GPU unusable.
        if time.monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS:
            self._check_room()

    def _check_room(self) -> None:
        self._checked = now = time.monotonic()
        if hosts.room(self.layout) < len(self._members):
            self.end()
        elif now - self._noted > _SECONDS_BETWEEN_NOTES and not all(
            member.has_answered or not member.call for member in self._members
        ):
            self._noted = now
            log.info(f"Waiting until the cluster has room for {len(self._members)} workers.")

    def abandon(self, calls: Collection[Call], task: ray.ObjectRef) -> None:
        """End the workers that are at one of the `calls`. The others forget the `task`."""
        for member in self._members:
            member.kill() if member.call in calls else member.forget(task)
            if member.is_dead:
                member.end_call(None, None)

    def end(self) -> None:
        """Free the workers' places. The next call starts others."""
        for member in self._members:
            member.kill()
            member.end_call(None, failures.LostError("the cluster lost one of their hosts"))
        if self._placement:
            remove_placement_group(self._placement)
        self._placement, self._members, self.joined = None, [], []
        self._files.close()
