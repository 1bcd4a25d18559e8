"""Runs Python with these arguments; it and its children see a pretend GPU."""

import os
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import xxhash

from tests.pretend_gpu import LIBRARY_VARIABLE

HERE = Path(__file__).parent


def built_library():
    source, torch = HERE / "device.cpp", Path(find_spec("torch").origin).parent
    key = xxhash.xxh3_64(source.read_bytes() + f"{torch} {version('torch')}".encode()).hexdigest()
    library = HERE / "__pycache__" / f"device-{key}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        compiler = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{torch / 'include'}"]
        linked = [f"-L{torch / 'lib'}", f"-Wl,-rpath,{torch / 'lib'}", "-lc10", "-ltorch_cpu"]
        subprocess.run([*compiler, source, *linked, "-o", draft], check=True)
        draft.replace(library)
    return library


if __name__ == "__main__":
    paths = HERE / "site", HERE.parent.parent, os.environ.get("PYTHONPATH")
    environment = os.environ | {
        LIBRARY_VARIABLE: str(built_library()),
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "TRITON_INTERPRET": "1",
    }
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment)
