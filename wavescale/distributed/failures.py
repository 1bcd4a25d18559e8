"""Failures of workers and of memory, told in terms of what to change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from wavescale.common.errors import ClusterError, NoRoomError, UserError

RETRIES = 3
"""How often work is started again after its worker or host is lost."""

_LESS_MEMORY = "Lower memory=, train.batch_size, the model's width, or the workers on each host."
# torch reports a failed allocation as a RuntimeError, on the CPU and inside NCCL too.
_ALLOCATION = re.compile(
    r"(?m)^.*(can't allocate memory|CUDA (error: )?out of memory"
    r"|Cuda failure (\d+ )?'out of memory'|Failed to (CUDA calloc|CUDA host alloc|malloc) ).*"
)


class LostError(Exception):
    """A worker or its host is gone, so that its work may succeed if it is started again."""

    def __init__(self, cause: str, unexplained: bool = False) -> None:
        super().__init__(cause)
        self.unexplained = unexplained
        """A process ended without a word, as one does that the system kills for memory."""


def one_line(text: object) -> str:
    """Without the C++ stack that torch appends to some errors, or a final full stop."""
    return " ".join(str(text).partition("Exception raised from ")[0].split()).rstrip(".")


def _out_of_memory(detail: str) -> NoRoomError:
    return NoRoomError(f"Out of memory: {one_line(detail)}. {_LESS_MEMORY}")


def killed_for_memory() -> UserError:
    return _out_of_memory("Ray ended a worker to keep its host alive")


def kept_dying(last: LostError) -> ClusterError:
    guess = f"The system may have killed it for want of memory; dmesg would say so. {_LESS_MEMORY} "
    return ClusterError(
        f"Workers were lost {RETRIES + 1} times in the same piece of work. The last time, "
        f"{last}. {guess if last.unexplained else ''}Repeat the command to continue."
    )


def no_hosts_left() -> ClusterError:
    return ClusterError(
        "The cluster has lost every host that could hold a worker. "
        "Add one, and repeat the command to continue."
    )


def ray_failed(error: BaseException) -> ClusterError:
    return ClusterError(f"Ray could not run the workers. {type(error).__name__}: {error}".strip())


def lack_of_memory(error: BaseException | str) -> UserError | None:
    """What to tell the user, if `error` is a failed allocation."""
    line = _ALLOCATION.search(str(error))
    if not line and not isinstance(error, MemoryError):
        return None
    first_sentences = ". ".join((line[0] if line else str(error)).split(". ")[:2])
    return _out_of_memory(first_sentences or "an allocation failed")


@contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if explained := lack_of_memory(error):
            raise explained from error
        raise
