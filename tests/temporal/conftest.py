import pytest

from tests.temporal.cluster import Cluster, Temporal


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    server = Temporal(tmp_path_factory.mktemp("temporal"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def cluster(temporal, tmp_path):
    with Cluster(temporal, tmp_path) as made:
        yield made
