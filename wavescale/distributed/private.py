"""A Ray cluster of the command's own, which contacts nothing outside the machine."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from wavescale.common.errors import UserError
from wavescale.distributed import driver


class PrivateCluster:
    """Starts in the background at once, on the loopback interface."""

    def __init__(self, workers: int, cpus_per_worker: int, gpus: int) -> None:
        _ensure_token()
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        sizes = map(str, (workers * cpus_per_worker, gpus, workers))
        self._head = subprocess.Popen(
            [sys.executable, "-m", "wavescale.distributed.head", *sizes],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=_head_environment(),
            # Out of reach of Ctrl-C and of signals to the command's group: it must clean up.
            process_group=0,
        )

    @cached_property
    def address(self) -> str:
        """Waits until the cluster is up."""
        assert self._head.stdout
        if address := self._head.stdout.readline().strip():
            return address
        self._errors.seek(0)
        raise UserError(f"Ray did not start (workers=1 needs none): {self._errors.read()}")

    @contextmanager
    def joined(self) -> Iterator[None]:
        from wavescale.distributed.head import on_loopback

        with ExitStack() as stack:
            with on_loopback():
                stack.enter_context(driver.connected(self.address))
            yield

    def close(self) -> None:
        """Returns when the cluster's last process has ended."""
        self._head.communicate("\n")
        self._errors.close()


def _ensure_token() -> None:
    """Give this process and its children a token, unless Ray will find one of the user's."""
    os.environ.setdefault("RAY_AUTH_MODE", "token")  # Only from 2.61 is that Ray's default.
    named = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    if not named and not Path("~/.ray/auth_token").expanduser().exists():
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


def _head_environment() -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Otherwise Ray learns the machine's address from a route to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
