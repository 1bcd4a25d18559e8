"""Ray's Jobs API: starting a command on a cluster, following it and stopping it."""

import asyncio
import logging
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import ray
import requests
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from wavescale.common.errors import UserError
from wavescale.distributed import driver, environment

_POLL_SECONDS, _CONNECT_SECONDS = 0.5, 10
_STOPPED, _KILLED_BY_SIGNAL = 143, 128
_SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
"""`worker_process_setup_hook` would not reach the process that launches the command. A Ray that
ignored this variable would take `python` from its PATH."""


class Ending(NamedTuple):
    status: str
    exit_status: int
    reason: str | None
    """Ray's explanation, for a job that failed without its command having ended."""


class JobServer:
    """The dashboard of a cluster, at an HTTP address."""

    def __init__(self, address: str) -> None:
        self._address = address
        for name in ("ray", "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray would prefer these variables to the address that it is given.
        unset = {"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}
        with self._explaining(), environment.variables(unset):
            # Ray would wait for ever, or first complain of a missing token.
            requests.head(address, timeout=_CONNECT_SECONDS)
            self._client = JobSubmissionClient(address)

    def start(self, words: Sequence[str], working_dir: Path | None) -> str:
        """Ship this package and `working_dir`, run `wavescale WORDS`, and return the job's id."""
        shipped = driver.code_environment()
        shipped["env_vars"] = {_SETUP_HOOK: "wavescale.distributed.interpreter.put_on_path"}
        if working_dir:
            shipped["working_dir"] = str(working_dir)
        with self._explaining():
            return self._client.submit_job(
                entrypoint=shlex.join(["python", "-m", "wavescale", *words]),
                runtime_env=shipped,
            )

    def follow(self, job: str, show: Callable[[str], object]) -> Ending:
        """Pass the job's log to `show`, from its start, until the job has ended."""
        shown = 0

        async def stream() -> None:
            nonlocal shown
            received = 0
            async for text in self._client.tail_job_logs(job):
                show(text[max(0, shown - received) :])
                received += len(text)
                shown = max(shown, received)

        while not self._details(job).status.is_terminal():
            with self._explaining(), suppress(RuntimeError):  # A dropped stream is opened again.
                asyncio.run(stream())
            time.sleep(_POLL_SECONDS)
        with self._explaining():
            show(self._client.get_job_logs(job)[shown:])
        return _ending(self._details(job))

    def stop(self, job: str) -> Ending:
        self._details(job)
        with self._explaining():
            self._client.stop_job(job)
        while not (details := self._details(job)).status.is_terminal():
            time.sleep(_POLL_SECONDS)
        return _ending(details)

    def _details(self, job: str) -> JobDetails:
        with self._explaining():
            return self._client.get_job_info(job)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ray.exceptions.AuthenticationError as error:
            raise driver.token_error(self._address) from error
        except OSError as error:
            raise UserError(
                f"No Ray dashboard answers at address={self._address}. Start the head with its "
                "dashboard, or forward its port with `ray dashboard cluster.yaml`."
            ) from error
        except (RuntimeError, ValueError) as error:
            reason = str(error).strip().splitlines()[-1]
            raise UserError(f"The cluster at address={self._address} refused: {reason}") from error


def _ending(details: JobDetails) -> Ending:
    status, code = details.status.value.lower(), details.driver_exit_code
    if details.status == JobStatus.STOPPED:
        return Ending(status, _STOPPED, None)
    if code is None:
        return Ending(status, int(details.status == JobStatus.FAILED), details.message)
    return Ending(status, code if code >= 0 else _KILLED_BY_SIGNAL - code, None)
