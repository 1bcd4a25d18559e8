"""Joining a cluster as its driver."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wavescale
from wavescale.common.errors import UserError
from wavescale.distributed import environment

_CONNECT_SECONDS = 5
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def code_environment() -> dict[str, Any]:
    """The runtime environment in which a cluster runs this very copy of the package."""
    return {"py_modules": [str(Path(wavescale.__file__).parent)], "excludes": ["__pycache__"]}


@contextmanager
def connected(address: str, ships_code: bool = False) -> Iterator[None]:
    """Be a driver of the cluster at `address`."""
    # Ray reads these as it is imported. Under `uv run`, it would build the workers an environment.
    settings = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if address.rpartition(":")[0] in _LOOPBACK:  # It would swap this for an address that it probes.
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with environment.variables(settings):
        import ray

    try:
        _connect(address, code_environment() if ships_code else None)
        yield
    finally:
        ray.shutdown()


def _connect(address: str, runtime_env: dict[str, Any] | None) -> None:
    import ray

    if address != "auto":
        _require_listening(address)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise token_error(address) from error
    except (ConnectionError, RuntimeError) as error:
        if "AuthenticationError" in str(error.__cause__):  # Older Ray keeps only its traceback.
            raise token_error(address) from error
        raise UserError(
            f"Cannot join the cluster at address={address}: {error}\n"
            "Run the command on one of its hosts, or send it there with `wavescale submit`."
        ) from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray has replaced it with its own.


def token_error(address: str) -> UserError:
    return UserError(
        f"The cluster at address={address} needs its authentication token. Put it in "
        "RAY_AUTH_TOKEN or ~/.ray/auth_token; `ray get-auth-token` prints it on the head. "
        "Before Ray 2.61, also set RAY_AUTH_MODE=token. "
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
