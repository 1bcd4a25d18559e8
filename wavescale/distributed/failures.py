"""Failures of workers and of memory, told in terms of what to change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from wavescale.errors import UserError

RETRIES = 3
"""How often work is started again after its worker or host is lost."""

_LESS_MEMORY = "Lower memory=, train.batch_size, the model's width, or the workers on each host."
# torch reports a failed allocation on the CPU as a plain RuntimeError.
_ALLOCATION = re.compile(r"can't allocate memory|CUDA (error: )?out of memory")


def _out_of_memory(detail: str) -> UserError:
    return UserError(f"Out of memory: {detail.strip().rstrip('.')}. {_LESS_MEMORY}")


def killed_for_memory() -> UserError:
    return _out_of_memory("Ray ended a worker to keep its host alive")


def kept_dying() -> UserError:
    return UserError(
        f"Workers were lost {RETRIES + 1} times in the same piece of work. Usually the system "
        f"kills them for want of memory. {_LESS_MEMORY} Repeat the command to continue."
    )


def no_hosts_left() -> UserError:
    return UserError(
        "The cluster has lost every host that could hold a worker. "
        "Add one, and repeat the command to continue."
    )


@contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _ALLOCATION.search(str(error)):
            first_sentences = ". ".join(str(error).partition("\n")[0].split(". ")[:2])
            raise _out_of_memory(first_sentences or "an allocation failed") from error
        raise
