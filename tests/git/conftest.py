import pytest

from tests.git.helpers import open_repository, open_worktree


@pytest.fixture
def repository(repo):
    return open_repository(repo)


@pytest.fixture
def worktree(repository):
    return open_worktree(repository)
