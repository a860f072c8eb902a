import pytest

from tests.forges.github import GitHub
from tests.forges.gitlab import GitLab
from tests.support.forge import hosted


@pytest.fixture(params=[GitHub, GitLab], ids=["github", "gitlab"])
def forge(request, repo, monkeypatch):
    with hosted(request.param, repo, monkeypatch) as forge:
        yield forge


@pytest.fixture
def github(repo, monkeypatch):
    with hosted(GitHub, repo, monkeypatch) as forge:
        yield forge


@pytest.fixture
def gitlab(repo, monkeypatch):
    with hosted(GitLab, repo, monkeypatch) as forge:
        yield forge
