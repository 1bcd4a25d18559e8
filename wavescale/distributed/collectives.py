"""Errors of torch's process group: how to tell them from others, and their remedies."""

import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from wavescale.common.errors import ClusterError
from wavescale.distributed import failures

# gloo raises plain RuntimeErrors, which begin with the place in its source.
_GLOO_SOURCE = re.compile(r"\[[^\]]*\bgloo/[^\]]*:\d+\] ")
_WHERE = "Workers get their variables from the command, or on a running cluster from `ray start`."
_INTERFACE = "Unset {}_SOCKET_IFNAME, or name an interface that the host has. " + _WHERE
# What the other ranks see of one rank's fault.
_ECHO = re.compile(r"Connection (closed|reset)|Socket recv failed|remote process exited")
# The more telling patterns come first.
_REMEDIES = {
    r"Unable to find address for": _INTERFACE.format("GLOO"),
    r"[Nn]o (socket|usable listening) interface found": _INTERFACE.format("NCCL"),
    r"/dev/shm|shared memory segment": (
        "Enlarge /dev/shm (docker run --shm-size=1g; on Kubernetes, mount a volume there), "
        f"or set NCCL_SHM_DISABLE=1. {_WHERE}"
    ),
    r"driver version is insufficient": (
        "Update the NVIDIA driver, install a PyTorch built for its CUDA version, or use device=cpu."
    ),
    r"have NCCL built in|[Mm]ismatched NCCL version": (
        "Install the same CUDA build of PyTorch on every host, or use device=cpu."
    ),
    r"Call to ibv_": f"Raise `ulimit -l`, or set NCCL_IB_DISABLE=1 to use sockets. {_WHERE}",
    r"Connection refused|No route to host|is unreachable|client socket has|connectFullMesh": (
        "The hosts must reach each other on every TCP port. Check the firewall, and name the "
        f"interface between them in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME. {_WHERE}"
    ),
    r"NCCL": f"For details, set NCCL_DEBUG=INFO and NCCL_DEBUG_FILE=/tmp/nccl.%p.log. {_WHERE}",
    r"": "If the network failed only for a moment, repeat the command to continue.",
}


class CollectiveError(Exception):
    """A rank could not join the others or exchange data. Whether one was lost is still open."""


@contextmanager
def marking_errors(place: str) -> Iterator[None]:
    """In a rank: raise the process group's errors as `CollectiveError`, unless memory ran out."""
    try:
        yield
    except Exception as error:
        if not _is_from_group(error):
            raise
        raise failures.lack_of_memory(error) or CollectiveError(
            f"{place}: {failures.one_line(error)}"
        ) from error


def _is_from_group(error: Exception) -> bool:
    """Goes by the error's type and origin, since any error's text may mention a back end."""
    from torch.distributed import DistError

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(frame.f_code.co_name == "init_process_group" for frame in frames):
        return True
    in_torch = frames[-1].f_globals.get("__name__", "").startswith("torch.distributed.")
    return isinstance(error, DistError) or (
        isinstance(error, RuntimeError) and (in_torch or bool(_GLOO_SOURCE.match(str(error))))
    )


def explained(errors: Sequence[CollectiveError]) -> ClusterError:
    """The most telling of the ranks' errors, when no rank was lost."""
    echoes_last = sorted(errors, key=lambda error: bool(_ECHO.search(str(error))))
    error, remedy = next(
        (error, remedy)
        for pattern, remedy in _REMEDIES.items()
        for error in echoes_last
        if re.search(pattern, str(error))
    )
    return ClusterError(f"The workers cannot communicate, though none was lost. {error}. {remedy}")
