import pytest

from tests.sandbox.hosts import Hosts
from tests.sandbox.user import FakeUser
from tests.support import needs


@pytest.fixture
async def user(tmp_path):
    user = FakeUser(tmp_path)
    yield user
    for shell in user.shells:
        await shell.close()


@pytest.fixture
def hosts(monkeypatch):
    hosts = Hosts(monkeypatch)
    yield hosts
    hosts.close()


@pytest.fixture(params=["bubblewrap", "kernel"])
def namespaced(request):
    """The backends that give a sandbox its own network and view of the files."""
    needs.linux("namespaces")
    return request.param


@pytest.fixture(params=["bubblewrap", "kernel", "landlock"])
def confined(request):
    return request.param


@pytest.fixture(params=["bubblewrap", "kernel", "landlock", "none"])
def worker(request):
    return request.param


@pytest.fixture(params=["bubblewrap", "kernel", "landlock", "none", "open"])
def kind(request):
    return request.param
