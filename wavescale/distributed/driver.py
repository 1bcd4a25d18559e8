"""Joining a cluster as its driver."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, utils, worker

import wavescale
from wavescale.common.errors import UserError

_CONNECT_SECONDS = 5


def code_environment() -> dict[str, Any]:
    """The runtime environment in which a cluster runs this very copy of the package."""
    return {"py_modules": [str(Path(wavescale.__file__).parent)], "excludes": ["__pycache__"]}


@contextmanager
def connected(address: str, runtime_env: dict[str, Any] | None = None) -> Iterator[None]:
    """Be a driver of the cluster at `address`, without Ray's own messages."""
    with (
        # The address is used as given; Ray would replace 127.0.0.1 by probing a public one.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray would replace the program's own handler, for good.
        patch.object(utils, "set_sigterm_handler", lambda handler: None),
        # Ray prints the cluster's notices on standard output, where the command's result goes.
        patch.object(worker, "print_to_stdstream", lambda *data, **options: None),
    ):
        try:
            _connect(address, runtime_env)
            yield
        finally:
            ray.shutdown()


def _connect(address: str, runtime_env: dict[str, Any] | None) -> None:
    if address != "auto":
        _require_listening(address)
    try:
        ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise token_error(address) from error
    except (ConnectionError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the cluster at address={address}: {error}\n"
            "Run the command on one of its hosts, or send it there with `wavescale submit`."
        ) from error


def token_error(address: str) -> UserError:
    return UserError(
        f"The cluster at address={address} needs its authentication token. Put it in "
        "RAY_AUTH_TOKEN or ~/.ray/auth_token; `ray get-auth-token` prints it on the head. "
        "If the cluster has no authentication, set RAY_AUTH_MODE=disabled."
    )


def _require_listening(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise UserError(
            f"No Ray cluster answers at address={address} ({error}). "
            "Start one with `ray start --head`, or leave address out."
        ) from error
