"""One attempt to write into a store: its finished steps and its parallel tasks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from wavescale.common.errors import DISK_FULL, ClusterError, NoRoomError, UnreadableError, UserError
from wavescale.common.folders import Folder
from wavescale.common.memory import is_in_process
from wavescale.common.progress import Progress, log
from wavescale.common.resources import boot_id, release_memory, scratch_folder, threads
from wavescale.common.spans import spans
from wavescale.common.threads import thread_map
from wavescale.datasets.fingerprints import digest
from wavescale.executor import Executor
from wavescale.partitioning.spill import Spill
from wavescale.store.manifest import WORK, listed_files

_BATCHES_PER_WORKER = 4


@dataclass
class Attempt:
    """What every task needs. A finished step leaves a receipt, and is not done again."""

    folder: Folder
    receipts: Folder
    spill: Spill
    timings: dict[str, float] = field(default_factory=dict)

    def receipt(self, step: str) -> Any:
        result = None
        with suppress(UnreadableError):  # Receipts are not synced, so a power failure may cut one.
            result = self.receipts.read_json(step) if self.receipts.exists(step) else None
        whole = all(self.folder.exists(file["path"]) for file in listed_files(result))
        return result if whole else None

    def record[Result](self, step: str, result: Result) -> Result:
        self.receipts.write_json(step, result, indent=None, durable=False)
        return result

    def once[Result](self, step: str, work: Callable[[], Result]) -> Result:
        return self.receipt(step) or self.record(step, work())

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        if total := round(self.timings.get(name, 0.0) + seconds, 2):
            self.timings[name] = total
        if seconds >= 0.25:
            release_memory()
            log.info("%s: %.1f s", name.capitalize(), seconds)

    def run[Item, Result](
        self,
        stage: str,
        executor: Executor,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        threads: int,
        together: int = 1,
    ) -> list[Result]:
        """`task` on each item, on up to `threads` threads in each worker.

        On one thread, each run of `together` items goes to the same copy of `task`.
        """
        with self.stage(stage), Progress(stage.capitalize(), len(items), "block") as progress:
            work = partial(_run_batch, task, threads, self.spill)
            if is_in_process(executor):
                return work(items, progress)
            even = -(-len(items) // (executor.workers * _BATCHES_PER_WORKER))
            size = even if threads > 1 else together
            batches = [items[span.start : span.stop] for span in spans(len(items), max(size, 1))]
            results: list[Result] = []
            for finished in executor.map(work, batches):
                results += finished
                progress.advance(len(finished))
            return results


def _run_batch[Item, Result](
    task: Callable[[Item], Result],
    most: int,
    spill: Spill,
    items: Sequence[Item],
    progress: Progress | None = None,
) -> list[Result]:
    counting = Lock()

    def counted(item: Item) -> Result:
        result = task(item)
        if progress:
            with counting:
                progress.advance()
        return result

    # One thread is the calling one, which has the worker's CUDA device.
    return thread_map(counted, items, min(most, threads()), spill.cancel)


def spill_folder(folder: Folder, scratch: str | Path | None, executor: Executor) -> Folder:
    """Where a store's temporary arrays go. Hosts share nothing but the store's own folder."""
    if executor.local:
        return Folder(scratch_folder(scratch)) / f"spill-{digest(folder.location)[:16]}"
    return folder / WORK / "spill"


@contextmanager
def open_attempt(folder: Folder, spills: Folder, key: Any) -> Iterator[Attempt]:
    """An attempt at the work `key`. Its temporary files stay only if it can be continued."""
    name = digest(key)[:16]
    # Spills are not synced either, so those from before a restart cannot be trusted.
    spilled = f"{name}-{boot_id()}" if spills.local else name
    try:
        yield Attempt(folder, folder / WORK / name, Spill(spills / spilled))
    except UserError as error:
        if not isinstance(error, ClusterError):
            spills.remove(spilled)
        raise
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise NoRoomError(
            f"The disk is full while writing to {folder} or {spills}. "
            "Free some space and repeat the command: it continues from the finished blocks."
        ) from error
    spills.remove(spilled)
    (folder / WORK).remove(name)
    for parent in (spills, folder / WORK):
        if not parent.names():
            parent.remove("")
