import pytest

from tests.training.problems import problem, process_pool, store_of


@pytest.fixture(scope="session")
def source():
    return problem()


@pytest.fixture(scope="session")
def store(source, tmp_path_factory):
    return store_of(source, tmp_path_factory.mktemp("training") / "store")


@pytest.fixture(scope="session")
def pool():
    with process_pool(3) as processes:
        yield processes
