"""`wavescale submit`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.distributed import JobServer
from wavescale.jobs.commands import COMMANDS
from wavescale.jobs.config.schemas import SubmitConfig

_INTERRUPTED = 130


def run(config: SubmitConfig) -> dict[str, Any]:
    words = _checked_command(config.command) if config.command else []
    server = JobServer(config.address)
    if config.job and config.stop:
        return {"job": config.job, "status": server.stop(config.job).status}
    job = config.job
    if job is None:
        with _shipped(words, config.working_dir) as (words, folder):
            job = server.start(words, folder)
        log.info(f"Submitted job {job}.")
    again = f"`wavescale submit address={config.address} job={job}` follows it; stop=true stops it."
    if config.detach:
        log.info(again)
        return {"job": job, "status": "detached"}
    try:
        ending = server.follow(job, _show)
    except KeyboardInterrupt:
        log.warning(f"The job goes on. {again}")
        return {"job": job, "status": "detached", "exit_status": _INTERRUPTED}
    return {"job": job, **ending._asdict()}


def _show(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _checked_command(command: list[str]) -> list[str]:
    words = command[1:] if command[0] == "wavescale" else command
    choices = [name for name in COMMANDS if name != "submit"]
    if not words or words[0] not in choices:
        raise UserError(f"The words after -- must begin with one of: {', '.join(choices)}.")
    return words


@contextmanager
def _shipped(words: list[str], working_dir: str | None) -> Iterator[tuple[list[str], Path | None]]:
    """The folder to ship and the words to run in it. A local `config=FILE` travels by itself."""
    if working_dir:
        folder = Path(working_dir).expanduser().absolute()
        if not folder.is_dir():
            raise UserError(f"working_dir={working_dir} is not a folder.")
        yield words, folder
        return
    for word in words:
        if word.startswith("config=") and (file := Path(word.partition("=")[2])).is_file():
            with tempfile.TemporaryDirectory() as temporary:
                shutil.copy(file, temporary)
                yield [f"config={file.name}" if w == word else w for w in words], Path(temporary)
            return
    yield words, None
