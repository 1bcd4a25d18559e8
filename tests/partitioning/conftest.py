import pytest

from tests.partitioning.graphs import settings
from wavescale.executor import InProcess
from wavescale.partitioning import build_store


@pytest.fixture
def build(tmp_path):
    """`build(source, name, **settings)` makes the store `tmp_path / name`."""

    def make(source, name="store", executor=None, overwrite=False, like=None, **fields):
        config = settings(scratch=str(tmp_path / "scratch"), **fields)
        location = name if "://" in name else str(tmp_path / name)
        return build_store(source, config, location, executor or InProcess(), overwrite, like)

    return make
