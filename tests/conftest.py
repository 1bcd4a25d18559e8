import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests import pretend_gpu
from tests.gcs import gcs as gcs
from tests.gcs import gcs_port as gcs_port
from tests.gcs import object_store as object_store
from tests.s3 import s3 as s3
from wavescale.common import compiling

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m gpu` selects all that has something to show on the GPU at hand."""
    real = torch.cuda.is_available() and not pretend_gpu.ACTIVE
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if marks & {"real_gpu", "pretend_gpu"} or ("triton" in marks and real):
            item.add_marker(pytest.mark.gpu)


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_gpu") and pretend_gpu.ACTIVE:
        pytest.skip("needs a real GPU")
    if item.get_closest_marker("pretend_gpu") and not pretend_gpu.ACTIVE:
        pytest.skip("needs the pretend GPU")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("large") and not os.environ.get("WAVESCALE_TEST_LARGE"):
        pytest.skip("set WAVESCALE_TEST_LARGE=1 to run")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps cached stores out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_graphs():
    if "WAVESCALE_TEST_DATA" not in os.environ:
        pytest.skip("set WAVESCALE_TEST_DATA to the folder of real graphs")
    return Path(os.environ["WAVESCALE_TEST_DATA"])


@pytest.fixture(scope="session")
def pyg_root(real_graphs, tmp_path_factory):
    """A writable copy of the PyG datasets, for `data.root`."""
    root = tmp_path_factory.mktemp("pyg")
    for file in (real_graphs / "pyg").rglob("*.*"):
        copy = root / file.relative_to(real_graphs / "pyg")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return root


@pytest.fixture(params=["plain", "numba"])
def either_path(request):
    """Small graphs by their own code, and by that of large ones."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "numba":
            patch.setattr(compiling, "FEWEST_NODES", 0)
        yield


@pytest.fixture(autouse=True)
def seeded():
    """A test's random tensors must not depend on the tests that ran before it."""
    torch.manual_seed(0)
