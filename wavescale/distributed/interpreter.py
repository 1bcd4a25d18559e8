"""Run by Ray in the process that launches a job's command."""

import os
import sys
from pathlib import Path


def put_on_path() -> None:
    """Make `python` the interpreter that Ray runs in, even if its environment is not activated."""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
